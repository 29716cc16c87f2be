"""Mail repeats itself: the same headers, tags and declarations come again and again."""

from collections.abc import Callable, Sized
from typing import TypeVar

Text = TypeVar("Text", bound=Sized)
Result = TypeVar("Result")


class Memo(dict[Text, Result]):
    """`memo[text]` is `function(text)`. It keeps no long text, so its memory is bounded."""

    def __init__(
        self, function: Callable[[Text], Result], size: int, longest: int, length: Callable[[Text], int] = len
    ) -> None:
        self._function, self._size, self._longest, self._length = function, size, longest, length

    def __missing__(self, text: Text) -> Result:
        result = self._function(text)
        if self._length(text) <= self._longest:
            if len(self) >= self._size:
                self.clear()
            self[text] = result
        return result
