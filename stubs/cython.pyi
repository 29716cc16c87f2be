"""Cython's pure Python mode, as far as we use it, for mypy."""

import builtins
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

_Decorated = TypeVar("_Decorated")

Py_ssize_t: TypeAlias = builtins.int
Py_UCS4: TypeAlias = str
bint: TypeAlias = bool
# These also make array types, as in `uint[::1]`, which mypy can follow only inside `declare`.
const: Any
double: Any
float: Any
int: Any
uchar: Any
uint: Any
ulonglong: Any

def cclass(decorated: _Decorated) -> _Decorated: ...
def cfunc(decorated: _Decorated) -> _Decorated: ...
def final(decorated: _Decorated) -> _Decorated: ...
def inline(decorated: _Decorated) -> _Decorated: ...
def no_gc(decorated: _Decorated) -> _Decorated: ...
def exceptval(check: bool) -> Callable[[_Decorated], _Decorated]: ...
def declare(kind: Any, value: Any = ..., visibility: str = ...) -> Any: ...
