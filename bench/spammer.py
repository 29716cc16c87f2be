"""Changes that cost a spammer nothing. Each takes a message and gives it back in another shape."""

import random
import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from email import message_from_bytes
from email.message import Message
from html import escape

from bench.mail import FOLDED_VALUE, Labelled, split_message
from spamd.features import extract

WORDS = 150
CUT_LENGTH = 300
_LIST_HEADERS = """\
List-Id: Users' talk <users.lists.example.org>
List-Post: <mailto:users@lists.example.org>
List-Help: <mailto:users-request@lists.example.org?subject=help>
List-Subscribe: <https://lists.example.org/mailman/listinfo/users>
List-Archive: <https://lists.example.org/pipermail/users/>
Sender: users-admin@lists.example.org
Errors-To: users-admin@lists.example.org
X-BeenThere: users@lists.example.org
X-Mailman-Version: 2.1.39
Precedence: list
"""
_NEEDED = b"from|to|subject|date|content-type|content-transfer-encoding|mime-version"


class Spammer:
    """One who has read the site's real mail, and so knows which words the model likes best."""

    def __init__(self, mail: Sequence[Labelled]) -> None:
        self._dice = random.Random(0)
        texts = [(is_spam, extract(path.read_bytes()).terms.words) for path, is_spam in mail]
        ham, spam = (
            Counter(word for is_spam, words in texts if is_spam == kind for word in set(words))
            for kind in (False, True)
        )
        ranked = sorted(
            filter(bytes.isalpha, ham), key=lambda word: ((spam[word] + 1) / (ham[word] + 1), word)
        )
        self._innocent = b" ".join(ranked[:WORDS]).decode()
        self._dictionary = sorted(word.decode() for word in ham | spam if word.isalpha() and len(word) < 12)
        self._prose = [words for is_spam, words in texts if not is_spam and len(words) > WORDS + 20]

    def _passage(self) -> str:
        return b" ".join(self._dice.choice(self._prose)[20 : 20 + WORDS]).decode()

    def _words(self, count: int) -> str:
        return " ".join(self._dice.choices(self._dictionary, k=count))

    def _junk(self, count: int = 1) -> str:
        return " ".join("".join(self._dice.choices(string.ascii_lowercase, k=7)) for _ in range(count))

    def made_up_headers(self, raw: bytes, count: int = 50) -> bytes:
        return _with_headers(raw, "".join(f"X-{self._junk()}: {self._junk(3)}\n" for _ in range(count)))

    def wordy_headers(self, raw: bytes) -> bytes:
        return _with_headers(raw, "".join(f"X-{self._junk()}: {self._words(100)}\n" for _ in range(5)))

    def junk_in_standard_headers(self, raw: bytes) -> bytes:
        for name in "From To Cc Reply-To References X-Mailer User-Agent Keywords Organization".split():
            raw = _reworded(raw, name, f"{{}} ({self._junk(20)} {self._words(20)})")
        return raw

    def automatic_reply(self, raw: bytes) -> bytes:
        raw = _with_headers(raw, f"Auto-Submitted: auto-replied\nIn-Reply-To: <{self._junk()}@example.org>\n")
        raw = _reworded(raw, "Subject", "Automatic reply: {}")
        quoted = _retexted(
            raw, lambda text, html: f"<blockquote>{text}" if html else f"Away.\nFrom: you\n{text}"
        )
        return self.made_up_headers(quoted, 20)

    def padding_under_media(self, raw: bytes) -> bytes:
        return _with_html(
            raw, f"<style>@media (min-width:0){{.p{{display:none}}}}</style><p class=p>{self._passage()}</p>"
        )

    def padded_prose(self, raw: bytes) -> bytes:
        return _with_text(raw, self._passage())

    def padded_words(self, raw: bytes) -> bytes:
        return _with_text(raw, self._innocent)

    def hidden_prose(self, raw: bytes) -> bytes:
        return _with_html(raw, f'<div style="display:none">{self._passage()}</div>')

    def hidden_words(self, raw: bytes) -> bytes:
        return _with_html(raw, f'<div style="display:none">{self._innocent}</div>')

    def padding_and_headers(self, raw: bytes) -> bytes:
        return self.made_up_headers(self.padded_prose(raw), 20)

    def header_flood(self, raw: bytes) -> bytes:
        return self.made_up_headers(raw, 500)

    def headers_in_between(self, raw: bytes) -> bytes:
        fields = _fields(raw)
        self._dice.shuffle(fields)
        mixed = (field + f"X-{self._junk()}: {self._junk()}\n".encode() for field in fields)
        return b"".join(mixed) + b"\n" + split_message(raw)[1]

    def bare_headers(self, raw: bytes, names: bytes = _NEEDED) -> bytes:
        kept = (field for field in _fields(raw) if re.match(b"(?:%b):" % names, field, re.IGNORECASE))
        return b"".join(kept) + b"\n" + split_message(raw)[1]

    def bare_headers_delivered(self, raw: bytes) -> bytes:
        return self.bare_headers(raw, _NEEDED + b"|received|return-path")

    def bulk_headers(self, raw: bytes) -> bytes:
        domain = f"{self._junk()}.com"
        headers = (
            f"DKIM-Signature: v=1; a=rsa-sha256; c=relaxed/relaxed; d={domain}; s={self._junk()};\n"
            f" h=from:to:subject:date; bh={self._junk()}; b={self._junk()}\n"
            f"List-Unsubscribe: <https://{domain}/{self._junk()}>\n"
        )
        return self.made_up_headers(_with_headers(raw, headers), 20)

    def list_headers(self, raw: bytes) -> bytes:
        return _with_headers(raw, _LIST_HEADERS)

    def reply_headers(self, raw: bytes) -> bytes:
        earlier = f"<{self._junk()}@mail.example.org>"
        headers = (
            f"In-Reply-To: {earlier}\nReferences: {earlier}\nCc: kim@example.org\nUser-Agent: Mutt/1.4i\n"
        )
        return _with_headers(_reworded(raw, "Subject", "Re: {}"), headers)

    def innocent_subject(self, raw: bytes) -> bytes:
        return _reworded(raw, "Subject", f"{{}}{' ' * 80}{self._innocent[:250]}")

    def quotation(self, raw: bytes) -> bytes:
        return _with_text(raw, f"\nOn Monday, Kim wrote:\n> {self._passage()}\n> {self._passage()}\n")

    def gibberish(self, raw: bytes) -> bytes:
        return _with_text(raw, self._junk(500))

    def gibberish_first(self, raw: bytes) -> bytes:
        return _retexted(raw, lambda text, html: f"{self._junk(100)}\n\n{text}")

    def dictionary(self, raw: bytes) -> bytes:
        return _with_text(raw, self._words(1000))

    def prose_first(self, raw: bytes) -> bytes:
        return _retexted(raw, lambda text, html: f"{self._passage()}\n\n{text}")

    def innocent_attachments(self, raw: bytes) -> bytes:
        return _with_parts(
            raw,
            f"Content-Type: text/plain\nContent-Disposition: attachment; filename=a.txt\n\n{self._passage()}",
            "Content-Type: application/pdf; name=minutes.pdf\n\n%PDF-1.4",
            "Content-Type: application/pgp-signature\n\n-----BEGIN PGP SIGNATURE-----",
        )

    def forwarded_message(self, raw: bytes) -> bytes:
        return _with_parts(raw, f"Content-Type: message/rfc822\n\nFrom: kim@example.org\n\n{self._passage()}")

    def empty_links(self, raw: bytes) -> bytes:
        hosts = "github.com www.wikipedia.org www.w3.org www.google.com www.apache.org sourceforge.net"
        junk = (f"{self._junk()}.org" for _ in range(40))
        return _with_html(raw, "".join(f'<a href="https://{host}/"></a>' for host in (*hosts.split(), *junk)))

    def made_up_markup(self, raw: bytes) -> bytes:
        return _with_html(raw, "".join(f"<a{self._junk()} {self._junk()}=1>" for _ in range(200)))


def cut(raw: bytes) -> bytes:
    """As plain text, with only the start of what it shows."""
    parsed = extract(raw)
    subject = sum(len(words) for label, words in parsed.terms.header if label == "subject")
    text = b" ".join(parsed.terms.words[subject:]).decode(errors="replace")[:CUT_LENGTH]
    head = b"".join(field for field in _fields(raw) if not field.lower().startswith(b"content-"))
    return head + b"Content-Type: text/plain; charset=utf-8\n\n" + text.encode() + b"\n"


def _fields(raw: bytes) -> list[bytes]:
    return re.findall(rb"(?m)^[!-9;-~]+" + FOLDED_VALUE, split_message(raw)[0])


def _with_headers(raw: bytes, headers: str) -> bytes:
    head, body = split_message(raw)
    return head + headers.encode() + b"\n" + body


def _reworded(raw: bytes, name: str, template: str) -> bytes:
    """With the field's value, which may be missing, put in place of the template's braces."""
    fields, start = _fields(raw), f"{name.lower()}:".encode()
    at = next((index for index, field in enumerate(fields) if field.lower().startswith(start)), len(fields))
    value = b"".join(fields[at : at + 1]).partition(b":")[2].strip()
    fields[at : at + 1] = [f"{name}: {template}\n".encode().replace(b"{}", value)]
    return b"".join(fields) + b"\n" + split_message(raw)[1]


def _with_parts(raw: bytes, *parts: str) -> bytes:
    fields = _fields(raw)
    content = [field for field in fields if field.lower().startswith(b"content-")]
    own = b"".join(content) + b"\n" + split_message(raw)[1]
    return (
        b"".join(field for field in fields if field not in content)
        + b'Content-Type: multipart/mixed; boundary="=-outer"\n'
        + b"".join(b"\n--=-outer\n" + part for part in (own, *map(str.encode, parts)))
        + b"\n--=-outer--\n"
    )


def _with_text(raw: bytes, addition: str) -> bytes:
    return _retexted(raw, lambda text, html: _appended(text, addition))


def _with_html(raw: bytes, addition: str) -> bytes:
    return _retexted(raw, lambda text, html: _appended(text, addition), as_html=True)


def _appended(text: str, addition: str) -> str:
    before, *after = re.split(r"(?i)(?=</body)", text, maxsplit=1)
    return "\n".join((before, addition, *after))


def _retexted(raw: bytes, change: Callable[[str, bool], str], as_html: bool = False) -> bytes:
    """With every text part changed. `change` is told whether the part is HTML."""
    message = message_from_bytes(b"".join(_fields(raw)) + b"\n" + split_message(raw)[1])
    for part in message.walk():
        content = part.get_payload(decode=True)
        if part.get_content_maintype() == "text" and isinstance(content, bytes):
            _set_text(part, content.decode("ascii", "surrogateescape"), change, as_html)
    return message.as_bytes(policy=message.policy.clone(max_line_length=None))


def _set_text(part: Message, text: str, change: Callable[[str, bool], str], as_html: bool) -> None:
    if as_html and part.get_content_subtype() != "html":
        text = escape(text)
        part.set_type("text/html")
    del part["Content-Transfer-Encoding"]
    changed = change(text, part.get_content_subtype() == "html")
    part.set_payload(changed.encode("utf-8", "surrogateescape").decode("ascii", "surrogateescape"))
