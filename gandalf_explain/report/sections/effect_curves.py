"""A column's average effect, as a chart and in words."""

import numpy as np

from gandalf_explain.core.errors import counted
from gandalf_explain.plots.text import number
from gandalf_explain.report import charts
from gandalf_explain.report.charts import (
    COUNT,
    NUMBER,
    POINTS,
    SHARE,
    SIGNED,
    Bars,
    Field,
    Figure,
    Scale,
    Series,
    Unit,
)
from gandalf_explain.report.view import View
from gandalf_explain.report.words import class_label, named, quoted
from gandalf_explain.results.effects import BAND_ERRORS, EMPTY, Axis, Effect
from gandalf_explain.results.labels import model_label

TOP = 6

_ALIKE, _OPPOSED = 0.8, -0.3
_SIMILAR_SIZE = 2.0
_NEGLIGIBLE_SIZE = 10.0
_COMMON_SHARE, _FLAT_SHARE = 0.01, 0.01
_DRAWN_CLASSES = 8


def scale_note(view: View) -> str:
    """What the numbers of every effect mean."""
    target = view.results.data.target
    if target.transform:
        return (
            f"Effects are in {target.units}: for values well above 1, +0.7 doubles "
            f"{quoted(target.name)}, and −0.7 halves it."
        )
    if not target.is_classification:
        return f"Effects are in the units of {quoted(target.name)}."
    if view.in_probability:
        return "Effects are in points of probability: +10 turns a chance of 30% into 40%."
    if target.output_classes:
        return (
            "Effects are in log-odds against the average class (centred logits): above zero "
            "makes a class more likely, and below zero less likely."
        )
    return (
        f"Effects are in log-odds: above zero makes {quoted(target.classes[-1])} more likely, and "
        "below zero less likely. +0.7 doubles the odds, and −0.7 halves them."
    )


def subject(view: View, class_name: str | None, in_probability: bool) -> str:
    """What is moved, as it stands in a sentence."""
    target = view.results.data.target
    if not target.is_classification:
        return target.units
    label = target.classes[-1] if class_name is None else class_name
    return f"the {'chance' if in_probability else 'log-odds'} of {target.name} = {label}"


def _mass(effect: Effect) -> np.ndarray:
    """Each point's share of the rows, then that of any empty cell."""
    rows = effect.axis.mass * effect.axis.rows.sum() / effect.axis.mass.sum()
    rows = np.append(rows, [effect.missing_rows] * bool(effect.missing))
    return rows / rows.sum()


def _labels(effect: Effect) -> list[str]:
    return [*effect.axis.labels, *[EMPTY] * bool(effect.missing)]


def _sizes(effect: Effect, model: str) -> np.ndarray:
    """How much a model's effect moves each output."""
    return np.sqrt(_mass(effect) @ effect.curve(model) ** 2)


def _output(view: View, effect: Effect) -> int:
    """The chosen class, or else the one that the column moves most."""
    if view.class_name is None:
        return int(_sizes(effect, view.model).argmax())
    return effect.classes.index(view.class_name)


def _extremes(effect: Effect, curve: np.ndarray) -> tuple[int, int]:
    """Where a curve is highest and lowest, among the points that are not rare."""
    common = np.flatnonzero(_mass(effect) >= _COMMON_SHARE)
    among = common if len(common) > 1 and np.ptp(curve[common]) > 0 else np.arange(len(curve))
    return int(among[curve[among].argmax()]), int(among[curve[among].argmin()])


def point_label(axis: Axis, at: int) -> str:
    return quoted(axis.labels[at]) if axis.kind == "categorical" else axis.labels[at]


def _value(effect: Effect, at: int) -> str:
    return "empty" if at == len(effect.axis.labels) else point_label(effect.axis, at)


def _is_summarised(view: View) -> bool:
    """The saved summaries are of the primary model, and of the class that moves most."""
    return view.model == view.choices.results.primary.name and view.class_name is None


def direction(view: View, column: str) -> str:
    """A clause on which way a column acts; empty if that is not known or means nothing."""
    saved = view.results.effect_of.get(column)
    if saved is None or not view.results.has_signal or view.model not in saved.values:
        return ""
    if _is_summarised(view):
        return view.results.directions().get(column, "")
    effect = saved.probability or saved
    output = _output(view, effect)
    moved = subject(view, effect.classes[output] if effect.classes else None, True)
    largest = max(
        _sizes(e.probability or e, view.model)[output] for e in view.results.effects[:TOP]
    )
    if _sizes(effect, view.model)[output] <= _FLAT_SHARE * largest:
        return f"on average it barely moves {moved}"
    high, low = (
        _value(effect, at) for at in _extremes(effect, effect.curve(view.model)[:, output])
    )
    tied = ", together with tied columns" * bool(effect.tied)
    return f"{moved} is highest when it is {high}, and lowest when {low}{tied}"


def effect(view: View) -> Figure:
    """The chosen column's average effect."""
    saved = view.choices.effects[view.column]
    found = (view.in_probability and saved.probability) or saved
    in_probability = found is not saved
    unit, output = POINTS if in_probability else SIGNED, _output(view, found)
    moved = subject(view, found.classes[output] if found.classes else None, in_probability)
    reading = "How the prediction moves as only this column changes. Zero is the average."
    chart: charts.Plot | charts.Grid
    if found.classes and view.class_name is None:
        title = f"Effect of {quoted(view.column)} on each class in {view.label}"
        chart = _class_chart(view, found, unit)
    else:
        title = f"Effect of {quoted(view.column)} on {moved}"
        chart = _model_chart(view, found, output, unit)
        reading += " The band or thin line is a 95% interval." * bool(found.errors)
    if in_probability:
        title += " (points)"
    finding = _effect_finding(view, found, output, moved, unit)
    return Figure("effect", title, finding, reading, chart)


def _effect_finding(view: View, effect: Effect, output: int, moved: str, unit: Unit) -> str:
    curve = effect.curve(view.model)[:, output]
    high, low = _extremes(effect, curve)
    gap = unit.text(curve[high] - curve[low]).lstrip("+") + " points" * (unit is POINTS)
    said = [
        f"In {view.label}, {moved} is {gap} higher when {quoted(effect.column)} is "
        f"{_value(effect, high)} than when it is {_value(effect, low)}."
        if high != low
        else f"In {view.label}, it does not move {moved}."
    ]
    if view.results.data.target.transform == "log" and high != low:
        said.append(f"That is {number(np.exp(curve[high] - curve[low]))} times as much.")
    if _is_summarised(view) and effect.direction == "mixed":
        said.append(f"That is not the whole story: {effect.summary}.")
    ends = [_labels(effect)[at] for at in (high, low)] if _is_levels(effect) else effect.tied
    if tied := dict.fromkeys(name for label in ends for name in effect.tied.get(label, ())):
        said.append(f"That includes {named(tied, 2)}, which must change with it.")
    others = (name for name in effect.values if name != view.model)
    said += [_second_opinion(effect, view.model, other, output) for other in others]
    return " ".join(filter(None, said))


def _is_levels(effect: Effect) -> bool:
    """A line between levels, or between 0 and 1, would suggest values in between."""
    return effect.axis.kind == "categorical" or len(effect.axis.points) <= 2


def _rows(effect: Effect) -> Field:
    return Field("Rows", [*effect.axis.rows, *[effect.missing_rows] * bool(effect.missing)], COUNT)


def _model_chart(view: View, effect: Effect, output: int, unit: Unit) -> charts.Plot | charts.Grid:
    models = sorted(effect.values, key=lambda name: name != view.model)
    curves = [Field(model_label(name), effect.curve(name)[:, output], unit) for name in models]
    own, labels = curves[0].cells, Field(effect.column, _labels(effect))
    reach = BAND_ERRORS * effect.errors[view.model][:, output] if effect.errors else None
    ends = (None, None) if reach is None else (own - reach, own + reach)
    more, observed = [_rows(effect)], None
    count = len(effect.axis.points)
    if effect.observed is not None and not np.isnan(effect.observed[:count]).all():
        is_share = view.results.data.target.is_classification
        observed = Field("Observed", effect.observed[:, output], SHARE if is_share else NUMBER)
        more.append(observed)
    if _is_levels(effect):
        notes = [counted(rows, "row") for rows in more[0].cells]
        if observed:
            notes = [
                note if np.isnan(seen) else f"{note}, observed {text}"
                for note, seen, text in zip(notes, observed.cells, observed.texts(), strict=True)
            ]
        notes = [
            note + ", with tied columns" * (label in effect.tied)
            for note, label in zip(notes, labels.cells, strict=True)
        ]
        series = [Bars(curves[0], view.tone(view.model), 0.0, *ends)]
        series += [Bars(c, view.tone(name)) for c, name in zip(curves[1:], models[1:], strict=True)]
        return charts.bars(labels, series, notes=notes, more=more)

    looks = [view.tone(name) + (" dashed" * (name != view.model)) for name in models]
    dots, band = None, []
    # Shares and log-odds have no common scale.
    if observed and (unit is POINTS or observed.unit is NUMBER):
        mean = np.ma.average(np.ma.masked_invalid(observed.cells[:count]), weights=effect.axis.mass)
        dots = Field("Observed, less its mean", observed.cells - mean, unit)
    if reach is not None:
        band = [Field(name, end, unit) for name, end in zip(("Low", "High"), ends, strict=True)]
    return _curves(effect, curves, looks, band, dots, more)


def _curves(
    effect: Effect,
    curves: list[Field],
    looks: list[str],
    band: list[Field],
    dots: Field | None,
    more: list[Field],
) -> charts.Plot:
    axis, labels, count = effect.axis, _labels(effect), len(effect.axis.points)
    x, places = charts.value_scale(
        effect.column, axis.points, labels, dated=axis.kind == "date", empty=bool(effect.missing)
    )
    series = []
    for curve, look in zip(curves, looks, strict=True):
        series.append(Series(curve.heading, look, places[:count], curve.cells[:count]))
        if effect.missing:
            series.append(
                Series("", f"{look.split()[0]} dots", places[count:], curve.cells[count:])
            )
    if dots:
        series.append(Series(dots.heading, "grey dots small", places, dots.cells))
    if band:
        series.append(
            Series("", f"{looks[0]} band", places[:count], *(f.cells[:count] for f in band))
        )
    drawn = [curves[0], *band, *curves[1:], *filter(None, [dots])]
    y = Scale.over("", [field.cells for field in drawn], curves[0].unit or NUMBER)
    return charts.plot(x, y, series, [Field(effect.column, labels), *drawn, *more], places)


def _class_chart(view: View, effect: Effect, unit: Unit) -> charts.Plot | charts.Grid:
    """The classes that the column moves most, in the target's order."""
    outputs = np.sort(np.argsort(-_sizes(effect, view.model), kind="stable")[:_DRAWN_CLASSES])
    names = [class_label(effect.classes[at]) for at in outputs]
    curves = [
        Field(n, effect.curve(view.model)[:, at], unit)
        for n, at in zip(names, outputs, strict=True)
    ]
    if _is_levels(effect):
        return charts.heatmap(Field(effect.column, _labels(effect)), curves)
    return _curves(
        effect, curves, [f"t{at}" for at in range(len(curves))], [], None, [_rows(effect)]
    )


def compare_curves(
    effect: Effect, model: str, other: str, outputs: slice = slice(None)
) -> tuple[float, float] | None:
    """Another model's curve against a model's: their correlation, and the ratio of sizes."""
    if other not in effect.values:
        return None
    weights = np.sqrt(_mass(effect))[:, None]
    ours, theirs = (effect.curve(name)[:, outputs] * weights for name in (model, other))
    our_size, their_size = np.linalg.norm(ours), np.linalg.norm(theirs)
    if not our_size > 0:
        return None
    correlation = (ours * theirs).sum() / (our_size * their_size) if their_size else 0.0
    return float(correlation), float(their_size / our_size)


def are_opposed(effect: Effect, model: str, other: str, outputs: slice = slice(None)) -> bool:
    correlation, size = compare_curves(effect, model, other, outputs) or (0.0, 0.0)
    return correlation < _OPPOSED and 1 / _NEGLIGIBLE_SIZE < size < _NEGLIGIBLE_SIZE


def _second_opinion(effect: Effect, model: str, other: str, output: int) -> str:
    pair = (effect, model, other, slice(output, output + 1))
    if (compared := compare_curves(*pair)) is None:
        return ""
    (correlation, size), name = compared, model_label(other)
    if size <= 1 / _NEGLIGIBLE_SIZE:
        return f"In {name} the effect is under a tenth as large."
    if correlation < _ALIKE:
        shape = "runs the other way" if are_opposed(*pair) else "has a different shape"
        return f"In {name} the effect {shape}."
    if 1 / _SIMILAR_SIZE <= size <= _SIMILAR_SIZE:
        return f"{name} finds much the same."
    return f"{name} finds the same shape, but {'stronger' if size > 1 else 'weaker'}."
