"""Looks for many texts and patterns in a message's fields, at a cost that hardly grows with their number.

All fields are first searched together, and most mail ends there. One RE2 set finds the plain texts. RE2's
filter finds the pieces of text that each pattern needs, and only the patterns that have theirs are run.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import re2

from spamd.config.rules import pattern_in, pattern_options
from spamd.features.content import as_read, folded, with_doubtful_letters
from spamd.mail.decoding import decode_words

# The states that the set's automaton may keep, which it makes only as mail needs them.
_SET_BYTES = 64 * 1024 * 1024
_DIGIT_TWINS = {"i": "[i1]", "l": "[l1]", "o": "[o0]"}


class Searcher:
    """Add the conditions, each with its field and a number, and then compile it."""

    def __init__(self) -> None:
        self.fields: set[str] = set()
        self._texts = defaultdict[str, list[tuple[str, int]]](list)
        self._patterns = defaultdict[str, list[tuple[str, int]]](list)

    def add(self, field: str, condition: str, number: int) -> None:
        """Add a plain text or a /pattern/."""
        self.fields.add(field)
        if (pattern := pattern_in(condition)) is not None:
            self._patterns[f"(?m){pattern}"].append((field, number))
        # A text of nothing but invisible characters must not match everything.
        elif letters := folded(as_read(decode_words(condition))).decode():
            pattern = "".join(_DIGIT_TWINS.get(each) or re.escape(each) for each in letters)
            self._texts[pattern].append((field, number))

    def compile(self) -> None:
        self._filter, options = re2.Filter(), pattern_options()
        for pattern in self._patterns:
            self._filter.Add(pattern, options)
        options.case_sensitive, options.max_mem = True, _SET_BYTES
        self._set = re2.Set.SearchSet(options)
        for text in self._texts:
            self._set.Add(text)
        self._text_uses, self._pattern_uses = list(self._texts.values()), list(self._patterns.values())
        if self._texts:
            self._set.Compile()
        if self._patterns:
            self._filter.Compile()

    def met(self, values: Mapping[str, Iterable[str]]) -> Iterator[int]:
        """Yield the number of each condition that one of its field's values meets."""
        lines = {field: b"\n".join(map(as_read, values[field])) for field in self.fields.intersection(values)}
        if not lines:
            return
        whole = b"\n".join(lines.values())
        if anywhere := self._texts_in(whole):
            for field in {field for index in anywhere for field, _ in self._text_uses[index]} & lines.keys():
                for index in self._texts_in(lines[field]):
                    yield from (number for its, number in self._text_uses[index] if its == field)
        for index in (self._patterns and self._filter.Match(whole, potential=True)) or ():
            for field, number in self._pattern_uses[index]:
                if field in lines and self._filter.re(index).search(lines[field]):
                    yield number

    def _texts_in(self, lines: bytes) -> list[int]:
        return (self._texts and self._set.Match(folded(with_doubtful_letters(lines)))) or []
