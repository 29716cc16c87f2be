"""One report structure, rendered as terminal text, as JSON or as a self-contained page."""
