"""The parts of a recipient's address."""

USUAL_DELIMITER = "+"


def domain_of(address: str) -> str:
    """Return the domain, or "" for a login."""
    return address.rpartition("@")[2] if "@" in address else ""


def local_part(address: str) -> str:
    return address.rpartition("@")[0] if "@" in address else address


def without_extension(address: str, delimiters: str) -> str:
    """Return the address without its extension.

    As in Postfix, the names that mailing lists and bounces go by are not split at their hyphen.
    """
    local = local_part(address)
    is_special = local.startswith("owner-") or local.endswith("-request") or local == "mailer-daemon"
    cuts = [cut for char in delimiters if (cut := local.find(char)) > 0]
    if not cuts or (is_special and "-" in delimiters):
        return address
    return local[: min(cuts)] + address[len(local) :]


def is_plain_extension(address: str, base: str) -> bool:
    """Return whether `address` is `base` with a +extension. A hyphen may be part of a real name."""
    return base == without_extension(address, USUAL_DELIMITER)
