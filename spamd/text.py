"""Text from mail, made harmless for a terminal, a log line or a header."""


def printable(text: str, limit: int = 200) -> str:
    """Return one line of at most `limit` characters, with no control, direction or escape codes."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)
