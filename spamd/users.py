"""The names that users go by."""

SITE = ""  # The admin's labels are stored under this user, and hold for everyone.
DIGEST_SENDER = "Spam quarantine"  # The display name of our own mail to users.


def user_name(given: str) -> str:
    """Return a login or an address as labels are stored under it: in lower case, with no +extension."""
    local_part, at, domain = given.strip().lower().encode(errors="replace").decode().partition("@")
    return f"{local_part.partition('+')[0] or local_part}{at}{domain}"
