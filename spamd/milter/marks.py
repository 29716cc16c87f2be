"""The text of the headers that we write. Nothing here talks to the MTA."""

from email.header import Header

from spamd.engine import Decision
from spamd.mail.charsets import decode_text
from spamd.mail.encoded_words import decode_words
from spamd.milter.transaction import OWN_PREFIX, VERDICT_PREFIX
from spamd.policy.actions import Action

_MOST_STARS = 50


def figures(decision: Decision) -> tuple[str, str]:
    """Score and probability. Rules that read a score expect a number, so unscored mail has zero."""
    probability = "none" if decision.probability is None else f"{decision.probability:.6f}"
    return f"{decision.log_odds or 0:.3f}", probability


def verdict_headers(decision: Decision, message_id: str, *, own_prefix: bool) -> list[tuple[str, str]]:
    """SpamAssassin's names, or ones that no delivery rule acts on."""
    prefix = OWN_PREFIX if own_prefix else VERDICT_PREFIX
    is_spam = decision.action is not Action.ACCEPT
    score, probability = figures(decision)
    status = (
        f"{'Yes' if is_spam else 'No'}, score={score} required={decision.required:.3f} "
        f"tests={','.join(decision.reasons) or 'none'} probability={probability} "
        f"model={decision.model or 'none'} id={message_id}"
    )
    headers = [(f"{prefix}Flag", "YES")] if is_spam else []
    headers.append((f"{prefix}Status", status))
    headers.append((f"{prefix}Level", "*" * int(min(decision.log_odds or 0, _MOST_STARS))))
    if own_prefix:
        headers.append((f"{prefix}Action", decision.action.value))
    return headers


def tagged_subject(subject: bytes, tag: str, body_charset: str) -> str | None:
    """The new value, or None where the tag is there already."""
    subject = subject.replace(b"\r\n", b"\n").strip()
    try:
        text = subject.decode()
    except UnicodeDecodeError:
        # pymilter can only write UTF-8, so we guess the charset as mail clients do and write encoded words.
        charset = "windows-1252" if body_charset.lower() in ("", "utf-8") else body_charset
        letters = decode_words(decode_text(subject.replace(b"\n", b""), charset))
        text = Header(letters, "utf-8", header_name=f"Subject: {tag}").encode()
    if tag.lower() in decode_words(text).lower():
        return None
    return f"{tag} {text}".rstrip()
