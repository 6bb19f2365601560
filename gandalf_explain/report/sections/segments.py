"""Whether the model works for everyone: the segments asked for, and the slices found."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from gandalf_explain import plots
from gandalf_explain.plots.text import number
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections.section import Exhibit, Section, Table
from gandalf_explain.report.words import percent, quoted, score
from gandalf_explain.results.labels import metric_label
from gandalf_explain.results.segments import RATES, Segments

_NAMED_INPUTS = 3
_MARKS = {
    "worse": "clearly worse",
    "harder": "more close calls",
    "small": "too small to judge",
    "empty": "no held-out row",
}
_MEANS = ("predicted_mean", "observed_mean")


@dataclass(frozen=True)
class SegmentRow:
    """`cells` holds each shown metric's value and its interval, as text."""

    name: str
    rows: int
    status: str
    mark: str
    cells: dict[str, tuple[str, str]]
    inputs: list[tuple[str, float]]


@dataclass(frozen=True)
class Part:
    """One column's segments, or the slices. `key` names its exhibits."""

    key: str
    segments: Segments
    title: str
    findings: list[str]
    headings: list[str]
    rows: list[SegmentRow]
    gaps: dict[str, dict[str, Any]]


def _groups(results: Results) -> dict[str, Segments]:
    by, slices = results.segments, results.slices
    groups = {f"segments_{at}": by.of(c) for at, c in enumerate(by.columns, 1)} if by else {}
    return groups | ({"slices": slices} if slices and len(slices.levels) else {})


def _exhibits(results: Results) -> dict[str, list[Exhibit]]:
    return {key: _figures(key, own) for key, own in _groups(results).items()}


def _figures(key: str, segments: Segments) -> list[Exhibit]:
    table, findings = "slices" if segments.tried else "segments", _findings(segments)
    scores = Exhibit(
        name=key,
        title=_title(segments),
        reading="Each dot is a score on one segment's held-out rows, and its line is the 95% "
        "interval. Small segments have long lines, so their dots differ by chance alone.",
        finding=findings[0],
        tables=(table, f"{table}_tests"),
        draw=partial(plots.segment_scores, segments),
        option="Scores",
    )
    calibration = Exhibit(
        name=f"{key}_calibration",
        title=f"Calibration by {segments.columns[0]}",
        reading="Each segment's rows are put in bins by their prediction. On the diagonal, what "
        "is predicted for a bin is what is observed in it.",
        finding=_widest_calibration_gap(segments),
        tables=("segments_calibration",),
        draw=partial(plots.segment_calibration, segments),
        option="Calibration",
    )
    judged = not segments.table["small"].all()
    drawn = [scores] if segments.tried or not judged else [scores, calibration]
    return drawn if len(segments.table) else []


def _title(segments: Segments) -> str:
    return "Slices with a higher loss" if segments.tried else f"By {segments.columns[0]}"


def _findings(segments: Segments) -> list[str]:
    statuses, found = set(segments.levels["status"]), segments.findings()
    if "worse" in statuses:
        return found
    if "harder" in statuses:
        each = "slice" if segments.tried else "segment"
        return [f"No {each} is clearly worse than its close calls explain.", *found]
    if (segments.levels["status"] == "ok").sum() < 2:
        return ["Too few segments have enough held-out rows to be compared.", *found]
    return [f"No segment's {metric_label(segments.loss_metric)} is clearly higher.", *found]


def segment_findings(results: Results) -> dict[str, list[str]]:
    """What the summary says: all about the columns asked for, and any slice that is worse."""
    asked = (own for own in _groups(results).values() if not own.tried)
    found = {_title(own): _findings(own) for own in asked}
    worse = results.slices.loss_findings("worse") if results.slices else []
    return found | ({"Slices": worse} if worse else {})


def _widest_calibration_gap(segments: Segments) -> str:
    table = _primary(segments)
    gaps = table[(table["metric"] == "calibration_gap") & ~table["small"]]
    if gaps.empty:
        return ""
    widest = gaps.loc[gaps["value"].abs().idxmax()]
    means = table[table["level"] == widest["level"]].set_index("metric")["value"]
    predicted, observed = (_shown(segments, name, means[name]) for name in _MEANS)
    chance = "" if widest["low"] > 0 or widest["high"] < 0 else ", which chance can explain"
    return (
        f"The widest gap is for {quoted(widest['level'])}: {predicted} is predicted and "
        f"{observed} observed{chance}."
    )


def _primary(segments: Segments) -> pd.DataFrame:
    return segments.table[segments.table["model"].isin(segments.table["model"][:1])]


def _shown(segments: Segments, metric: str, value: float) -> str:
    if metric in _MEANS and segments.loss_metric == "mae":
        return number(value)
    return percent(value, 1) if metric in (*_MEANS, *RATES) else score(metric, value)


def _part(results: Results, key: str, segments: Segments) -> Part:
    metrics = [results.scores.metric, segments.loss_metric, *_MEANS]
    scores = {(s.column, s.level, s.metric): s for s in _primary(segments).itertuples()}
    leading = segments.importance[segments.importance["share"] > 0]

    def cell(level: Any, metric: str) -> tuple[str, str]:
        if (found := scores.get((level.column, level.level, metric))) is None:
            return "–", ""
        value, low, high = (
            _shown(segments, metric, v) for v in (found.value, found.low, found.high)
        )
        return value, f"{low} to {high}" if found.low < found.high else ""

    def row(level: Any) -> SegmentRow:
        own = leading[(leading["column"] == level.column) & (leading["level"] == level.level)]
        return SegmentRow(
            level.name if segments.tried else level.level,
            level.rows,
            level.status,
            _MARKS.get(level.status, ""),
            {metric: cell(level, metric) for metric in (*metrics, *RATES)},
            list(zip(own["input"], own["share"], strict=True))[:_NAMED_INPUTS],
        )

    rows = list(map(row, segments.levels.itertuples()))
    findings = [*_findings(segments), *_about_inputs(results, segments)]
    by_model = segments.gaps.groupby("model", sort=False)
    gaps = {model: {gap.metric: gap for gap in own.itertuples()} for model, own in by_model}
    return Part(key, segments, _title(segments), findings, metrics, rows, gaps)


def _about_inputs(results: Results, segments: Segments) -> list[str]:
    column, shares, model = segments.columns[0], results.shares(), results.primary.label
    if segments.tried:
        return []
    lines = []
    if shares.get(column, 0) > 0:
        lines.append(
            f"{model} reads {column} itself, with {percent(shares[column])} of its weight."
        )
    if len(segments.proxies):
        weight = percent(shares[segments.proxies["input"]].sum())
        lines.append(f"What stands in for {column} gets {weight} of {model}'s weight.")
    elif (segments.levels["status"].isin(["ok", "worse", "harder"])).sum() > 1:
        lines.append(f"No other input alone stands in for {column}; several together still may.")
    return lines


def _values(results: Results) -> dict[str, Any]:
    parts = [_part(results, key, own) for key, own in _groups(results).items()]
    return {"parts": parts, "rates": RATES}


def _tables(results: Results) -> list[Table]:
    tables = []
    for name, found in (("segments", results.segments), ("slices", results.slices)):
        if found is not None:
            each = name.removesuffix("s")
            tables += [
                Table(name, f"Every model's scores in each {each}", found.table),
                Table(f"{name}_tests", f"Whether the loss is higher in each {each}", found.levels),
                Table(f"{name}_calibration", f"Each {each}'s calibration curve", found.calibration),
                Table(f"{name}_importance", f"Each {each}'s leading columns", found.importance),
                Table(f"{name}_gaps", "The gaps in selection and error rates", found.gaps),
                Table(f"{name}_proxies", "Inputs that stand in for a column", found.proxies),
            ]
    return tables


SECTION = Section("segments", "Segments", _exhibits, _tables, _values, optional=True)
