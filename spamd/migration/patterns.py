"""Turns other filters' regular expressions and globs into conditions of ours that match no more.

Whatever cannot be turned into one is a ValueError that says why.
"""

import re
from itertools import pairwise
from typing import NamedTuple, Self

_TOKEN = re.compile(r"\\x\{\w+\}|\\x\w\w|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\{\d+,?\d*\}|.")
_DELIMITED = re.compile(r"m?(?:\{(.+)\}|\((.+)\)|\[(.+)\]|<(.+)>|([^\w\s])(.+)\5)([a-zA-Z]*)")
_LONGEST_PIECE = 900
_ANCHORS = {r"\A": "^", r"\z": "$", r"\Z": "$"}
_BYTE = re.compile(r"\\x\{?[89a-f][\da-f](?![\da-f]+\})|\\[23][0-7]{2}", re.IGNORECASE)
_LENGTH_IN_BYTES = re.compile(r"\^.*(?:(?<!\\)\.|\\S)\{.*\$")
_LITERAL = re.compile(r"\\[^\w*?]|[^\\^$*+?()|\[{]")
_REPEAT = re.compile(r"[*+]|\{\d+,\}")
_OUTSIDE_AN_ADDRESS = re.compile(r"\\?[ <>]|\\[sWD]|\[(?!\^).*(?:[ <>]|\\[sSWD]).*")
_SCHEME = re.compile(r"^\^?https?\??\\?:(?:\\?/){2}")
_END_OF_HOST = re.compile(r"(?:\\?/|\((?:\?:)?(?:\\?/\|\$|\$\|\\?/)\))$")
# For each part of an address header: what stands before it, what it is made of, and what follows it.
_PARTS = {
    "addr": ("(?:^|<)", "[^<> ]", ">?$"),
    "domain": ("@", "[^<>@ ]", ">?$"),
    "name": ('^"?', '[^<"]', '"? ?<[^<]*$'),
}

# A key of a rule, and its text.
Condition = tuple[str, str]


class Pattern(NamedTuple):
    """A regular expression in Perl's syntax."""

    text: str
    ignores_case: bool = True

    @classmethod
    def from_perl(cls, written: str) -> Self:
        """Read `/text/flags` or `m{text}flags`."""
        if not (found := _DELIMITED.fullmatch(written)):
            raise ValueError("its pattern cannot be read")
        text, flags = next(filter(None, found.group(1, 2, 3, 4, 6))), found[7]
        if unknown := set(flags) - set("imsuaL"):
            raise ValueError(f"our patterns have no flag {min(unknown)}")
        if _BYTE.search(text) or _LENGTH_IN_BYTES.fullmatch(text):
            raise ValueError("its pattern finds or counts bytes, and ours look at decoded text")
        return cls("".join(_ANCHORS.get(each, each) for each in _TOKEN.findall(text)), "i" in flags)

    @classmethod
    def from_glob(cls, glob: str) -> Self:
        pieces = ({"*": ".*", "?": r"\S", " ": " "}.get(each) or re.escape(each) for each in glob)
        return cls(f"^{''.join(pieces)}$".removeprefix("^.*").removesuffix(".*$") or ".*")

    @property
    def tokens(self) -> list[str]:
        return _TOKEN.findall(self.text)

    def as_glob(self) -> tuple[str, bool]:
        """Return a glob that says the same and True, or else one for its plain ending and False."""
        tokens, glob = self.tokens, "" if self.tokens[-1:] == ["$"] else "*"
        tokens = tokens if glob else tokens[:-1]
        while tokens and tokens != ["^"]:
            token = tokens.pop()
            if token in "*+" and tokens[-1:] == ["."]:
                tokens.pop()
                glob = "*" + glob.lstrip("*")
            elif _LITERAL.fullmatch(token):
                glob = token[-1] + glob
            else:
                return "*" + glob.lstrip("*"), False
        return glob if tokens else "*" + glob.lstrip("*"), True

    def conditions(self, field: str, part: str | None = None) -> list[Condition]:
        """Return conditions of which any one is to hold. The field is body, link, or a header and a colon."""
        texts = [(each.in_part(part) if part else each)._condition() for each in self._pieces()]
        if field in ("body", "link", "subject:"):
            return [(field.rstrip(":"), text) for text in texts]
        return [("header", f"{field} {text}") for text in texts]

    def _pieces(self) -> list[Self]:
        """Return patterns that together say the same, with a long list of choices cut into short ones."""
        grouped = re.fullmatch(r"\((?:\?:|(?!\?))(.*)\)", self.text)
        choices = (grouped and _choices(_TOKEN.findall(grouped[1]))) or _choices(self.tokens)
        if len(self.text) <= _LONGEST_PIECE or re.search(r"\(\?[a-z-]+\)", self.text):
            return [self]
        texts = choices[:1]
        for choice in choices[1:]:
            if len(texts[-1]) + len(choice) < _LONGEST_PIECE:
                texts[-1] += f"|{choice}"
            else:
                texts.append(choice)
        return [self._replace(text=text) for text in texts] or [self]

    def _condition(self) -> str:
        # A condition is stored with single spaces, and mail is read so.
        if " ".join(f"/{self.text}/".split()) != f"/{self.text}/":
            raise ValueError("it looks for several spaces in a row, and we read them as one")
        return f"/{self.text}/" if self.ignores_case else f"/(?-i:{self.text})/"

    def within_a_line(self) -> Self:
        """We search a body as one line, so an open-ended wildcard would reach further than it did."""
        for token, following in pairwise(self.tokens):
            if (token in (".", r"\D") or token.startswith("[^")) and _REPEAT.fullmatch(following):
                raise ValueError(
                    f"{token}{following} would reach across paragraphs here; give it a limit, as in .{{0,40}}"
                )
        return self

    def in_part(self, part: str) -> Self:
        """Return a pattern for a whole header, which looks only at its address, domain or name."""
        before, letter, after = _PARTS[part]
        tokens = self.tokens
        at_start, at_end = tokens[0] == "^", tokens[-1] == "$"
        inner = tokens[at_start : len(tokens) - at_end]
        has_choice = len(_choices(inner)) > 1
        if {"^", "$"} & set(inner) or (has_choice and (at_start or at_end)):
            raise ValueError("we cannot hold a pattern with these ^ and $ to one part of a header")
        if part != "name" and any(map(_OUTSIDE_AN_ADDRESS.fullmatch, inner)):
            raise ValueError("it looks for spaces or signs, and would find those around the address")
        text = "".join(_narrowed(token, letter) for token in inner)
        start, end = ("" if is_held else f"{letter}*" for is_held in (at_start, at_end))
        return self._replace(text=f"{before}{start}{f'(?:{text})' if has_choice else text}{end}{after}")

    def for_host(self) -> Self:
        """Return a pattern for a link's host, given one for the whole link."""
        rest = _END_OF_HOST.sub("", _SCHEME.sub("", self.text))
        if {token.lstrip("\\") for token in _TOKEN.findall(rest)} & set("^$/=&%@") or r"\?" in rest:
            raise ValueError("it looks at more of a link than its host, and our rules do not")
        start, end = bool(_SCHEME.match(self.text)), bool(_END_OF_HOST.search(self.text))
        return self._replace(text="^" * start + rest + "$" * end)


def _narrowed(token: str, letter: str) -> str:
    """Keep a wildcard or a negated class from matching what the negated class `letter` does not."""
    if token.startswith("[^"):
        return letter[:-1] + re.sub(r"^[]-]", r"\\\g<0>", token[2:])
    return letter if token == "." or (token == r"\S" and " " in letter) else token


def _choices(tokens: list[str]) -> list[str]:
    """Split a pattern at each | that is outside brackets. Return nothing if a bracket closes too early."""
    choices, depth = [""], 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if depth < 0:
            return []
        if token == "|" and not depth:
            choices.append("")
        else:
            choices[-1] += token
    return choices
