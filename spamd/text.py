"""Text for a terminal, a log line or a header: made harmless, counted or dated."""

import time


def printable(text: str, limit: int = 200) -> str:
    """Return one line of at most `limit` characters, with no control, direction or escape codes."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)


def counted(number: int, noun: str = "message") -> str:
    """Return a number with its noun, in English, which is the language of all that staff read."""
    plural = "copies" if noun == "copy" else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def local_minute(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
