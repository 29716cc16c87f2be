"""Marks that filters put in a Subject."""

import re

_VERDICT = r"(?:(?:possible|probable|probably|suspected|likely|maybe)[ _-])?(?:spam|junk|phishing|bulk)"
_SCORE = r"[\s:?!=]{0,3}(?:\(?(?:score[ :=]{0,2})?-?\d[\d.,/]{0,12}%?\)?)?"
_TAG = re.compile(
    rf"(?:[\[{{(]\s?{_VERDICT}{_SCORE}\s?[\]}})]|\*{{1,10}}\s?{_VERDICT}{_SCORE}\s?\*{{1,10}}|^spam:)\s*",
    re.IGNORECASE,
)


def without_spam_tags(subject: str) -> str:
    return _TAG.sub("", subject).strip()
