"""A spam filter that learns a mail server's own mail."""

__version__ = "1.0.0"
