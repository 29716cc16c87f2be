"""How much of a page Lexbor may be given, and the text of the rest.

It builds the tree that the HTML standard asks for, and several steps of that take quadratic time or memory:
100,000 nested `<div>` took 24 s. Each limit here bounds one such step from above. We cannot know whether a
`<` stands in a comment or a script, so every one is priced as if it began a tag.
"""

import re

import cython

_MOST_TAGS = 4000  # each may search all open elements
_MOST_ATTRIBUTES = 16_000  # their names share a hash table that never grows
_CROWD = cython.declare(cython.Py_ssize_t, 30)
_MOST_IN_CROWDS = 3000  # an attribute is compared with all others of its element
_MOST_TAG_BYTES = 1_500_000  # our own work: where tags begin inside tags, we pass them many times
_MOST_CLONED_BYTES = 30e6  # each tag may make copies of all unclosed formatting elements
_MOST_MOVED_BYTES = 250e6  # each tag that is ignored may make a copy of the text before it

_ELEMENT_BYTES, _ATTRIBUTE_BYTES = 200, 150
_MOST_IDENTICAL = 3  # of formatting elements, by the standard
_WITHIN_LINES = "b big code em font i nobr s small strike strong tt u".split()
_FORMATTING = frozenset(("a", *_WITHIN_LINES))
_INDENTATION = re.compile(rb">[ \t\r\n\f]{2,}+")
_FOREIGN = frozenset(("svg", "math"))
_FRAMESET = re.compile(b"<frameset", re.IGNORECASE)

_NOT_TEXT = re.compile(
    r"<(?:!--.*?(?:-->|\Z)|(style|script)\b.*?(?:</\1[^<>]*+>?|\Z))", re.DOTALL | re.IGNORECASE
)
_WITHIN_WORDS = re.compile(rf"</?(?:{'|'.join(_WITHIN_LINES)}|span|wbr)\b[^<>]*+>", re.IGNORECASE)
_ANY_TAG = re.compile(r"<[a-zA-Z/!?][^<>]*+>?")
_TARGET = re.compile(r"""(?i:href)\s{0,9}=\s{0,9}["']?([^\s"'<>]{1,2000})""")


def split_affordable(html: bytes, share: float) -> tuple[bytes, bytes, set[str]]:
    """Return the start of a page that fits this share of the limits, the rest, and its tags' names."""
    tags = _Tags(html, share, _MOST_TAGS * share)
    if "frameset" in tags.names:
        # Mail clients drop the tag, where a browser would drop the page.
        html = _FRAMESET.sub(b"<x-frameset", html)
        tags = _Tags(html, share, _MOST_TAGS * share)
    if tags.count * tags.text_bytes > _MOST_MOVED_BYTES * share:
        html = _INDENTATION.sub(b"> ", html)
        tags = _Tags(html, share, _MOST_TAGS * share)
    # In SVG and MathML, a CDATA section makes text of anything.
    text_bytes = len(html) if tags.names & _FOREIGN and b"<![CDATA[" in html else tags.text_bytes
    affordable = share * min(
        _MOST_CLONED_BYTES / (1 + _open_bytes(tags.unclosed)), _MOST_MOVED_BYTES / (1 + text_bytes)
    )
    if tags.count > affordable:
        tags = _Tags(html, share, affordable)
    return html[: tags.end], html[tags.end :], tags.names


def without_markup(html: str) -> tuple[str, list[str]]:
    """Return all text, hidden or not and still escaped, and the links, of what is past the limits."""
    html = _NOT_TEXT.sub("", html)
    return _ANY_TAG.sub(" ", _WITHIN_WORDS.sub("", html)).replace("<", " "), _TARGET.findall(html)


@cython.final
@cython.cclass
class _Tags:
    """A page's tags, up to the one at `end` that would pass a limit."""

    count: cython.Py_ssize_t
    names: set[str]
    unclosed: list[tuple[bytes, int]]  # formatting tags that may be copied, with their numbers of attributes
    end: cython.Py_ssize_t
    text_bytes: cython.Py_ssize_t  # all that may be text
    _html: bytes
    _searched: str  # the same, since a search of text costs the compiled code a third of one of bytes
    _length: cython.Py_ssize_t
    _attributes: cython.Py_ssize_t  # of the tag that was last followed

    def __init__(self, html: bytes, share: float, most_tags: float) -> None:
        self.count, self.names, self.unclosed, self.text_bytes = 0, set(), [], len(html)
        self._html, self._searched, self._length = html, html.decode("latin-1"), len(html)
        attributes_left: float = _MOST_ATTRIBUTES * share
        crowded_left: float = _MOST_IN_CROWDS * share
        bytes_left: float = _MOST_TAG_BYTES * share
        self.end = self._find("<", 0)
        while self.end < self._length and self.count + 1 <= most_tags:
            following = self._find("<", self.end + 1)
            is_start: cython.bint = self._at(self.end + 1) != ord("/")
            start: cython.Py_ssize_t = self.end + (1 if is_start else 2)
            if ord("a") <= self._at(start) | 0x20 <= ord("z"):
                name_end: cython.Py_ssize_t = self._end_of_name(start, ord("/"))
                end: cython.Py_ssize_t = self._follow(name_end)
                if is_start:
                    name = self._searched[start:name_end].lower()
                    self.names.add(name)
                    if name in _FORMATTING and not self._is_closed(
                        start, name_end, following if following > end else end
                    ):
                        self.unclosed.append((html[start:end], self._attributes))
                    # All <body> tags give their attributes to one element, as do all <html> tags.
                    if self._attributes > _CROWD or name in ("body", "html"):
                        crowded_left -= self._attributes
                attributes_left -= self._attributes
                bytes_left -= end - start
                if min(attributes_left, crowded_left, bytes_left) < 0:
                    return
                # With an angle bracket inside, it may not be a tag but begin within one.
                if end < following and (end == name_end or self._find(">", name_end) == end):
                    self.text_bytes -= end + 1 - self.end
            self.count, self.end = self.count + 1, following

    @cython.cfunc
    def _is_closed(
        self, start: cython.Py_ssize_t, name_end: cython.Py_ssize_t, at: cython.Py_ssize_t
    ) -> cython.bint:
        """Tell whether the tag at `at` closes the element. If that is the next tag, it is never copied."""
        closing: cython.Py_ssize_t = at + 2
        place: cython.Py_ssize_t
        for place in range(name_end - start):
            if self._at(closing + place) != self._at(start + place):
                return False
        return (self._at(closing - 1), self._at(closing + name_end - start)) == (ord("/"), ord(">"))

    @cython.cfunc
    def _follow(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Count a tag's attributes as a browser would, and return the place of its `>`."""
        self._attributes = 0
        while True:
            while self._at(at) in b" \t\r\n\f/":
                at += 1
            if self._at(at) == ord(">"):
                return at
            self._attributes += 1
            at = self._past_spaces(self._end_of_name(at + 1, ord("=")))
            if self._at(at) == ord("="):
                at = self._end_of_value(self._past_spaces(at + 1))

    @cython.cfunc
    def _end_of_name(self, at: cython.Py_ssize_t, stop: cython.int) -> cython.Py_ssize_t:
        while self._at(at) not in b" \t\r\n\f/>" and self._at(at) != stop:
            at += 1
        return at

    @cython.cfunc
    def _end_of_value(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        if self._at(at) in b"\"'":
            return self._find('"' if self._at(at) == ord('"') else "'", at + 1) + 1
        while self._at(at) not in b" \t\r\n\f>":
            at += 1
        return at

    @cython.cfunc
    def _past_spaces(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while self._at(at) in b" \t\r\n\f":
            at += 1
        return at

    @cython.cfunc
    def _find(self, sign: str, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        found: cython.Py_ssize_t = self._searched.find(sign, at)
        return found if found >= 0 else self._length

    @cython.cfunc
    @cython.inline
    def _at(self, place: cython.Py_ssize_t) -> cython.int:
        """Return the byte at a place, or `>` past the end of the page, which ends any tag."""
        return self._html[place] if place < self._length else ord(">")


def _open_bytes(unclosed: list[tuple[bytes, int]]) -> int:
    """Return the most memory that the formatting elements that are open at one time can take."""
    total = largest_link = 0
    counts: dict[bytes, int] = {}
    for tag, attributes in unclosed:
        size = _ELEMENT_BYTES + len(tag) + _ATTRIBUTE_BYTES * attributes
        if tag[0] in b"aA":
            largest_link = max(largest_link, size)  # Each link closes the one before.
        else:
            counts[tag] = counts.get(tag, 0) + 1
            total += size * (counts[tag] <= _MOST_IDENTICAL)
    return total + largest_link
