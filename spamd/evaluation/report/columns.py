"""The kinds of column that reports use. A value that does not exist is shown as a dash."""

from collections.abc import Callable

from spamd.evaluation.report import Row, TableColumn

NO_VALUE = "–"
Format = Callable[[float], str]


def figure(value: float) -> str:
    """Return about three significant digits, with no exponent in the usual range."""
    size = abs(value)
    if size >= 1e6 or 0 < size < 1e-3:
        return f"{value:.1e}"
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2 if size >= 0.1 else 3}f}"


def count(value: float) -> str:
    return f"{value:,.0f}"


def percent(value: float) -> str:
    """Return two decimals. Only none is 0%, and only all is 100%."""
    return f"{value if value in (0, 1) else min(max(value, 0.0001), 0.9999):.2%}"


def decimals(places: int) -> Format:
    return lambda value: f"{value:,.{places}f}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def shown(value: float | None, form: Format = figure) -> str:
    return NO_VALUE if value is None else form(value)


def shown_tcr(row: Row) -> str:
    return "no errors" if row["tcr"] is None and row["spam"] else shown(row["tcr"])


def shown_interval(row: Row, key: str, form: Format = figure) -> str:
    low, high = row[f"{key}_low"], row[f"{key}_high"]
    if low is None:
        return NO_VALUE
    return f"≥ {form(low)}" if high is None else f"{form(low).removesuffix('%')}–{form(high)}"


def cost_name(row: Row) -> str:
    return f"λ={row['lambda']:g}"


def text(title: str, key: str) -> TableColumn:
    return TableColumn(title, lambda row: str(row[key] or ""), numeric=False)


def names(title: str, key: str) -> TableColumn:
    return TableColumn(title, lambda row: ", ".join(row[key]) or "(none)", numeric=False)


def number(title: str, key: str, form: Format = figure) -> TableColumn:
    return TableColumn(title, lambda row: shown(row[key], form))


def interval(key: str) -> TableColumn:
    return TableColumn("95% interval", lambda row: shown_interval(row, key))


def with_interval(title: str, key: str, form: Format = figure) -> TableColumn:
    """Show a value, and below it the interval that the row has under `KEY_low` and `KEY_high`."""
    return TableColumn(title, lambda row: f"{shown(row[key], form)}\n{shown_interval(row, key, form)}")


COST = TableColumn("λ", lambda row: f"{row['lambda']:g}")
TCR = TableColumn("TCR", shown_tcr)
TCR_WITH_INTERVAL = TableColumn("TCR", lambda row: f"{shown_tcr(row)}\n{shown_interval(row, 'tcr')}")
PASSED_SPAM = number("spam passed", "passed_spam", count)
ERRORS = (
    number("real blocked", "blocked_ham", count),
    PASSED_SPAM,
    number("spam recall", "recall", percent),
    number("spam precision", "precision", percent),
)
