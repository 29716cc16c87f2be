"""Labelled messages as yes/no word attributes, in folds: from mailboxes, the stored labels or PU1.

The attributes are the words of Subject and body. PU1 has four prepared copies of the same messages, each in
ten parts that are the folds.
"""

from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spamd.errors import NoInputError
from spamd.evaluation.plan import make_folds
from spamd.features import extract
from spamd.features.tokens import CHANNEL_SHIFT, Channel
from spamd.mail.mailboxes import StoredMessage
from spamd.study.bayes.filters import has_spam_phrase
from spamd.training.fit.examples import Example

Word = TypeVar("Word", bound=Hashable)

FOLDS = 10
BARE, STOP_LIST, LEMMATIZER, BOTH = "bare", "stop list", "lemmatizer", "both"

FOLDERS = {BARE: "bare", STOP_LIST: "stop", LEMMATIZER: "lemm", BOTH: "lemm_stop"}
# Each number in PU1 stands for a word. Spelled in letters, the filter reads it as one and not as an amount.
AS_LETTERS = bytes.maketrans(b"0123456789", b"abcdefghij")


class Corpus(NamedTuple):
    description: str
    variants: Mapping[str, csr_array]
    """For each way of preparing words: a row a message and a column a word, 1 where it occurs."""
    examples: Sequence[Example]
    folds: NDArray[np.intp]
    has_spam_phrase: NDArray[np.bool_] | None = None
    """None where the words cannot be read."""
    notes: Sequence[str] = ()

    @property
    def is_spam(self) -> NDArray[np.bool_]:
        return np.array([example.is_spam for example in self.examples])


class WordTable(Generic[Word]):
    """Gathers messages' words, keeping each word once."""

    def __init__(self, messages: Iterable[Iterable[Word]] = ()) -> None:
        self._columns: dict[Word, int] = {}
        self._cells = array("i")
        self._row_ends = [0]
        for words in messages:
            self.add(words)

    def add(self, words: Iterable[Word]) -> int:
        """Add a message, and return its row."""
        self._cells.extend(
            self._columns.setdefault(word, len(self._columns)) for word in dict.fromkeys(words)
        )
        self._row_ends.append(len(self._cells))
        return len(self._row_ends) - 2

    def matrix(self) -> csr_array:
        shape = (len(self._row_ends) - 1, len(self._columns))
        return csr_array((np.ones(len(self._cells), np.float32), self._cells, self._row_ends), shape)

    def rewritten(self, rewrite: Callable[[Word], Word | None]) -> csr_array:
        """Return the matrix with each word replaced by another, or dropped."""
        replacements = WordTable([] if new is None else [new] for new in map(rewrite, self._columns))
        return (self.matrix() @ replacements.matrix()).sign()


class MailWords:
    """Notes each message's words while the mailboxes are read."""

    def __init__(self) -> None:
        self._table: WordTable[str] = WordTable()
        self._rows: dict[str, int] = {}
        self._has_spam_phrase: list[bool] = []

    def add(self, message: StoredMessage) -> None:
        words = [word.decode(errors="replace") for word in extract(message.raw).terms.words]
        self._rows[message.source] = self._table.add(words)
        self._has_spam_phrase.append(has_spam_phrase(words))

    def corpus(
        self, examples: Sequence[Example], variants: Mapping[str, Callable[[str], str | None]]
    ) -> Corpus:
        folds = make_folds(examples, FOLDS)
        rows = [self._rows[each.source] for each in examples]
        matrices = {name: self._table.rewritten(prepare)[rows] for name, prepare in variants.items()}
        return Corpus("the given mail", matrices, examples, folds, np.array(self._has_spam_phrase)[rows])


def stored_corpus(mail: Sequence[Example]) -> Corpus:
    examples = [each for each in mail if each.trusted]
    folds = make_folds(examples, FOLDS)
    every_token = (example.features.tokens for example in examples)
    hashed_words = WordTable(
        tokens[tokens >> CHANNEL_SHIFT == Channel.WORD].tolist() for tokens in every_token
    )
    note = (
        "Stored labels hold hashes of words, never text. For the stop list, the lemmatizer and fixed "
        "phrases, give the mail itself with --ham and --spam."
    )
    return Corpus("the stored labels", {BARE: hashed_words.matrix()}, examples, folds, notes=[note])


def read_pu1(root: Path) -> Corpus:
    files = [(fold, path) for fold in range(FOLDS) for path in _part(root, fold)]
    variants = {
        variant: WordTable(
            _read(root / folder / path).removeprefix(b"Subject:").split() for _, path in files
        ).matrix()
        for variant, folder in FOLDERS.items()
    }
    examples = [
        Example(
            extract(_read(root / FOLDERS[BARE] / path).translate(AS_LETTERS)).features, "spmsg" in path.name
        )
        for _, path in files
    ]
    note = "PU1's words are replaced by numbers, so a fixed list of phrases cannot be run on it."
    return Corpus("PU1", variants, examples, np.array([fold for fold, _ in files]), notes=[note])


def _part(root: Path, fold: int) -> list[Path]:
    bare = root / FOLDERS[BARE]
    part = bare / f"part{fold + 1}"
    paths = sorted(path.relative_to(bare) for path in part.glob("[!.]*.txt"))
    if not paths:
        raise NoInputError(
            f"no messages in {part}: --pu1 takes the unpacked folder that holds {', '.join(FOLDERS.values())}"
        )
    return paths


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NoInputError(f"cannot read {path}: {error.strerror}") from error
