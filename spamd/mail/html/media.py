"""Whether `@media` and `@supports` hold: on a desktop's screen, in light colours."""

import re
from collections.abc import Callable
from operator import eq, ge, gt, le, lt

from spamd.mail.html.declarations import SCREEN_HEIGHT, SCREEN_WIDTH, pixels, relevant

_LONGEST_CONDITION = 300
_SCREEN = {"width": SCREEN_WIDTH, "height": SCREEN_HEIGHT}
_FEATURES = {"orientation": "landscape", "prefers-color-scheme": "light", "hover": "hover", "pointer": "fine"}
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq}
_COMPARISON = re.compile(r"(<=?|>=?|=)")
_MEDIA_TERM = re.compile(r"\(([^()]*+)\)|([a-z-]++)")


def holds_on_screen(queries: str) -> bool:
    """Tell whether a list of media queries holds on our screen."""
    return not queries.strip() or any(map(_query_holds, queries[:_LONGEST_CONDITION].lower().split(",")))


def _query_holds(query: str) -> bool:
    terms = _MEDIA_TERM.findall(query)
    words = {word for _, word in terms if word}
    results = [_feature_holds(feature) for feature, word in terms if not word]
    is_for_screens = bool(terms) and words <= {"all", "screen", "only", "not", "and", "or"}
    return (is_for_screens and (any if "or" in words else all)(results)) != ("not" in words)


def _feature_holds(feature: str) -> bool:
    feature = "".join(feature.split()).replace("device-", "").removeprefix("-webkit-")
    name, colon, value = feature.partition(":")
    if not colon and len(sides := _COMPARISON.split(feature)) > 1:
        sizes = [_SCREEN.get(side) or pixels(side) or 0 for side in sides[::2]]
        return all(_COMPARISONS[sign](*sizes[at : at + 2]) for at, sign in enumerate(sides[1::2]))
    if not colon:
        return name in ("color", *_SCREEN, *_FEATURES)
    bound, _, measure = name.partition("-") if name.startswith(("min-", "max-")) else ("", "", name)
    compare = _COMPARISONS[{"min": ">=", "max": "<="}.get(bound, "=")]
    if measure in _SCREEN:
        return (length := pixels(value)) is not None and compare(_SCREEN[measure], length)
    if measure in ("pixel-ratio", "resolution"):
        return compare(96 if value.endswith("dpi") else 1, pixels(value.rstrip("dpix")) or 0)
    return _FEATURES.get(name.removeprefix("any-"), "no-preference") == value


def applies(at_rule: str) -> bool:
    """Tell whether the rules inside an at-rule apply."""
    keyword, condition = re.split(r"(?![@a-z-])", at_rule.lower(), maxsplit=1)
    if keyword == "@media":
        return holds_on_screen(condition)
    if keyword == "@supports":
        # We know only the properties that we read, which are the ones that pages mostly ask about.
        terms = _MEDIA_TERM.findall(condition[:_LONGEST_CONDITION])
        results = [bool(relevant(term)) for term, word in terms if not word]
        return (any if " or " in condition else all)(results) != ("not" in condition.split())
    return keyword == "@layer"
