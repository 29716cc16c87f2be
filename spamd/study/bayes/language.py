"""The stop list and the lemmatizer."""

from collections.abc import Callable
from functools import cache

import simplemma

from spamd.errors import UsageError
from spamd.study.bayes.corpus import BARE, BOTH, LEMMATIZER, STOP_LIST

# A hundred of the commonest English words. The publication took its hundred from the British National Corpus.
STOP_WORDS = frozenset(
    """
    a about after all also an and any are as at be because been but by can could did do down even first
    for from get had has have he her here him his how i if in into is it its just know like many may me
    more most my no not now of on one only or other our out over said see she should so some such than
    that the their them then there these they this those time to two up us very was we well were what when
    which who will with would you your
    """.split()
)


def preparations(language: str) -> dict[str, Callable[[str], str | None]]:
    """Return what each variant makes of a word. None drops it."""
    try:
        simplemma.lemmatize("word", language)
    except ValueError as error:
        raise UsageError(
            f"the lemmatizer has no language `{language}`; give a code such as en, de or fr"
        ) from error

    @cache
    def lemma(word: str) -> str:
        return simplemma.lemmatize(word, language).lower()

    return {
        BARE: lambda word: word,
        STOP_LIST: lambda word: None if word in STOP_WORDS else word,
        LEMMATIZER: lemma,
        BOTH: lambda word: None if STOP_WORDS & {word, lemma(word)} else lemma(word),
    }
