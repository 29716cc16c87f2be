"""Set-up and diagnosis of a mail server."""
