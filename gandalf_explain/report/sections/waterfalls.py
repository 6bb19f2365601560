"""Why single rows get their predictions."""

from functools import partial

import numpy as np

from gandalf_explain import plots
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections.effects import scale_note
from gandalf_explain.report.sections.section import Exhibit, Section, Table, stacked
from gandalf_explain.report.words import joined, quoted, signed
from gandalf_explain.results.effects import RowExplanation
from gandalf_explain.results.labels import model_label


def waterfalls(results: Results) -> list[Exhibit]:
    return [
        Exhibit(
            name=f"row_{at}",
            title=f"{row.title} (row {row.row})",
            reading="A model starts from its average prediction. Each bar adds the push of one "
            "of the row's values, and the bars end at the prediction for this row.",
            finding=f"{_outcome(row)} {_largest_push(row)}".strip(),
            tables=("rows",),
            draw=partial(plots.waterfall, row),
            option=f"Row {row.row}" if row.reason == "named" else row.title,
        )
        for at, row in enumerate(results.row_explanations, start=1)
    ]


def _outcome(row: RowExplanation) -> str:
    said = joined(
        f"{model_label(model)} predicts {path.prediction}" for model, path in row.waterfalls.items()
    )
    return f"{said}; the true value is {row.actual}." if row.actual else f"{said}."


def _largest_push(row: RowExplanation) -> str:
    model, path = next(iter(row.waterfalls.items()))
    pushes = path.contributions[: len(row.columns)]
    if not pushes.any():
        return ""
    at = int(np.abs(pushes).argmax())
    return (
        f"{model_label(model)}'s largest push, {signed(float(pushes[at]))}, comes from "
        f"{quoted(row.columns[at])} being {row.cells[at] or 'empty'}."
    )


SECTION = Section(
    "rows",
    "Why this row",
    lambda r: {"rows": waterfalls(r)},
    lambda r: [Table("rows", "The explained single rows", stacked(r.row_explanations))],
    lambda r: {"scale_note": scale_note(r.data.target)},
    optional=True,
)
