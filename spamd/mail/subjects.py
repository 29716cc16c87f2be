"""Marks that filters put in a Subject."""

import re

_DOUBT = r"(?:(?:possible|possibly|potential|probable|probably|suspected|likely|maybe)[ _-])?"
_VERDICT = rf"{_DOUBT}(?:spam|junk|phishing|bulk)(?:[ _-]?(?:detected|suspected|verdacht|warning|e?-?mail))?"
_SCORE = r"[\s:?!=]{0,3}(?:\(?(?:score[ :=]{0,2})?-?\d[\d.,/]{0,12}%?\)?)?"
_IN_BRACKETS = rf"[\[{{(<][\s*!?]{{0,6}}{_VERDICT}{_SCORE}[\s*]{{0,6}}[\]}})>]"
_BETWEEN_SIGNS = rf"[*+=#]{{1,10}}\s?{_VERDICT}{_SCORE}\s?[*+=#]{{1,10}}"
_TAG = re.compile(rf"(?:{_IN_BRACKETS}|{_BETWEEN_SIGNS})\s*", re.IGNORECASE)
_PREFIXES = re.compile(rf"^(?:\s*+(?:{_DOUBT}spam:|(?-i:SPAM) ))++", re.IGNORECASE)


def without_spam_tags(subject: str) -> str:
    return _PREFIXES.sub("", _TAG.sub("", subject), count=1).strip()
