"""A report as one JSON object: the summary, the findings, and each table's and chart's rows under its key."""

import json

from spamd.evaluation.report.structure import Report


def as_json(report: Report) -> str:
    rows = {part.key: part.rows for section in report.sections for part in section.parts}
    whole = {"title": report.title, "summary": report.summary, "findings": report.findings, **rows}
    # This encoder escapes all but ASCII, so no control code from mail reaches a terminal.
    return json.dumps(whole, allow_nan=False)
