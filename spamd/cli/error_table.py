"""Errors and TCR at each λ, as lines for a terminal."""

from collections.abc import Iterator, Mapping

from spamd.model.manifest import Manifest
from spamd.policy.costs import Confusion

_COLUMNS = "  {:>4}  {:>9}  {:>8}  {:>17}  {:>17}  {:>7}  {:>9}"


def error_table(rows: Mapping[int, Confusion]) -> Iterator[str]:
    yield _COLUMNS.format("λ", "TCR", "at least", "real mail blocked", "spam passed", "recall", "precision")
    for cost, row in rows.items():
        yield _COLUMNS.format(
            cost,
            _figure(row.tcr(cost), ".2f") if row.loss(cost) else "no errors",
            _figure(row.tcr_floor(cost), ".2f"),
            f"{row.blocked_ham:,} of {row.ham:,}",
            f"{row.passed_spam:,} of {row.spam:,}",
            _figure(row.recall, ".1%"),
            _figure(row.precision, ".1%"),
        )


def held_out_figures(manifest: Manifest) -> Iterator[str]:
    if not any(row.ham or row.spam for row in manifest.holdout):
        yield "It has no held-out figures, since no person has sorted any of its mail."
        return
    ranking = "" if manifest.holdout_auc is None else f", (1−AUC)% = {100 * (1 - manifest.holdout_auc):.4f}"
    yield f"Held-out mail{ranking}"
    yield from error_table(
        {
            int(row.cost): Confusion(row.ham, row.spam, row.blocked_ham, row.passed_spam)
            for row in manifest.holdout
        }
    )
    yield "One blocked real message counts as λ passed spams. A TCR above 1 beats having no filter."


def _figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
