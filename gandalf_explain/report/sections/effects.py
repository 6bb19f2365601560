"""How the columns act: on average, row by row, and in pairs."""

from functools import partial

import numpy as np
import pandas as pd

from gandalf_explain import plots
from gandalf_explain.core.errors import counted
from gandalf_explain.plots.attributions import swarm
from gandalf_explain.plots.text import number
from gandalf_explain.report import charts
from gandalf_explain.report.charts import (
    COUNT,
    NUMBER,
    POINTS,
    SHARE,
    SIGNED,
    Bars,
    Cell,
    Field,
    Figure,
    Key,
    Scale,
    Series,
    Unit,
)
from gandalf_explain.report.results import (
    DRAWN_ROWS,
    SAMPLED_CLASSES,
    SAMPLED_COLUMNS,
    Results,
    spaced,
    subset,
)
from gandalf_explain.report.sections.section import Plots, Section, Table, stacked
from gandalf_explain.report.view import View
from gandalf_explain.report.words import class_label, joined, named, percent, quoted, signed
from gandalf_explain.results.attributions import Attributions
from gandalf_explain.results.effects import BAND_ERRORS, EMPTY, Axis, Effect, Surface
from gandalf_explain.results.labels import model_label

TOP = 6

_ALIKE, _OPPOSED = 0.8, -0.3
_SIMILAR_SIZE = 2.0
_NEGLIGIBLE_SIZE = 10.0
_NOTABLE_PAIR = 0.01
_LAYERS = 4
_COMMON_SHARE, _FLAT_SHARE = 0.01, 0.01
_DRAWN_CLASSES, _PAIRS, _SWARMS = 8, 6, 10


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


def _point(axis: Axis, at: int) -> str:
    return quoted(axis.labels[at]) if axis.kind == "categorical" else axis.labels[at]


def _value(effect: Effect, at: int) -> str:
    return "empty" if at == len(effect.axis.labels) else _point(effect.axis, at)


def _is_summarised(view: View) -> bool:
    """The saved summaries are of the primary model, and of the class that moves most."""
    return view.model == view.choices.results.primary.name and view.class_name is None


def direction(view: View, column: str) -> str:
    """A clause on which way a column acts; empty if that is not known or means nothing."""
    saved = view.results.effect_of.get(column)
    if saved is None or not view.results.has_signal or view.model not in saved.values:
        return ""
    effect = saved.probability or saved
    if _is_summarised(view):
        return effect.summary * (column in view.results.directions())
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


def _pushes(view: View) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Some rows' cells, and the chosen model's and class's pushes by leading column."""
    sample = view.choices.results.sample_of(view.model)
    if sample is None or (sample.classes and view.class_name is None):
        return pd.DataFrame(), {}
    rows = spaced(len(sample), DRAWN_ROWS)
    values = sample.values[rows].astype(float)
    if view.class_name is not None:
        values = values[:, :, sample.classes.index(view.class_name)]
    leading = list(view.results.standings[view.results.primary.ranking])[:_SWARMS]
    pushes = {n: values[:, sample.columns.index(n)] for n in leading if n in sample.columns}
    return sample.data.iloc[rows], pushes


def _cell_texts(cells: pd.Series) -> list[str]:
    write = partial(number, digits=6) if cells.dtype.kind == "f" else str
    return [EMPTY if gap else write(cell) for cell, gap in zip(cells, cells.isna(), strict=True)]


def beeswarm(view: View) -> Figure | None:
    cells, pushes = _pushes(view)
    if not pushes:
        return None
    scale, rows = Scale.over("", [*pushes.values()]), []
    for name, own in pushes.items():
        across = 10 * scale.percent(own)
        down, tones = 500 + swarm(across, 1000, 380), _value_tones(cells[name])
        # In layers, so that no colour lies on top of all the others.
        layers = np.arange(len(own)) % _LAYERS
        dots = [(t, (tones == t) & (layers == n)) for n in range(_LAYERS) for t in np.unique(tones)]
        paths = [(f"{t} dots", charts.path(across[at], down[at], True)) for t, at in dots]
        track = Cell(look="track", style=f"--zero:{scale.percent(0):.1f}%", paths=paths)
        ends = (Cell(signed(end)) for end in (own.min(), own.max()))
        rows.append([Cell(name, link=view.link(name)), track, *ends])
    fields = [
        Field("Column", np.repeat(list(pushes), len(cells))),
        Field("Value", [text for name in pushes for text in _cell_texts(cells[name])]),
        Field("Push", np.concatenate(list(pushes.values())), SIGNED),
    ]
    head = [Cell("Column"), Cell(look="track"), Cell("Lowest"), Cell("Highest")]
    looks = {
        "Low value": "down",
        "Middle": "middle",
        "High value": "up",
        "Category or empty": "grey",
    }
    keys = [Key(label, f"{look} dots") for label, look in looks.items()]
    name, first = next(iter(pushes.items()))
    return Figure(
        "beeswarm",
        f"How the top columns push {subject(view, view.class_name, False)}, row by row",
        f"In {view.label}, {quoted(name)} pushes hardest on average: from {signed(first.min())} to "
        f"{signed(first.max())} in these rows.",
        f"Each dot is one of {counted(len(cells), 'held-out row')}. Right of the line, the column "
        "pushes that row's prediction up; left of it, down.",
        charts.Grid("bars swarm", head, rows, fields, keys),
    )


def _value_tones(cells: pd.Series) -> np.ndarray:
    """By rank, so that a long tail does not leave all other rows one colour."""
    if cells.dtype.kind not in "iufM":
        return np.full(len(cells), "grey")
    ranks = cells.rank().to_numpy(dtype=float, na_value=np.nan)
    low, high = np.fmin.reduce(ranks), np.fmax.reduce(ranks)
    thirds = 3 * (ranks - low) / (high - low) if high > low else 0 * ranks + 1.5
    return np.select([thirds < 1, thirds < 2, thirds >= 2], ["down", "middle", "up"], "grey")


def by_value(view: View) -> Figure | None:
    """A leading numeric column's pushes against its values."""
    if (view.results.standings[view.results.primary.ranking][view.column][1] or np.inf) > TOP:
        return None
    table, pushes = _pushes(view)
    if view.column not in pushes or table[view.column].dtype.kind not in "iuf":
        return None
    cells = table[view.column].to_numpy(dtype=float, na_value=np.nan)
    order = np.argsort(cells, kind="stable")[: np.isfinite(cells).sum()]
    points, at = np.unique(cells[order], return_inverse=True)
    if len(points) <= 2:
        return None
    labels = np.array([number(point, 4) for point in points])
    x, places = charts.value_scale(view.column, points, list(labels), dated=False, empty=False)
    own, moved = pushes[view.column][order], subject(view, view.class_name, False)
    series = [Series("", f"{view.tone(view.model)} dots cloud", places[at], own)]
    fields = [Field(view.column, labels[at]), Field("Push", own, SIGNED)]
    return Figure(
        "pushes_by_value",
        f"How {quoted(view.column)} pushes {moved}, row by row",
        f"In {view.label}, its push runs from {signed(own.min())} to {signed(own.max())}.",
        f"Each dot is one of {counted(len(own), 'held-out row')} with a value. Dots at one value "
        "differ where other columns change the effect, and through sampling error.",
        charts.plot(x, Scale.over("", own, SIGNED), series, fields, places[at], own),
    )


def pairs(view: View) -> Figure | None:
    found = view.results.interactions
    if found is None or (own := found.pairs[found.pairs["model"] == view.model]).empty:
        return None
    own = own.sort_values("strength", ascending=False, kind="stable").head(_PAIRS)
    top, among = own.iloc[0], f"Among {counted(len(found.columns), 'leading column')}"
    finding = (
        f"{among}, {view.label}'s strongest pair is {quoted(top['first'])} with "
        f"{quoted(top['second'])}. It makes {percent(top['share'])} of the variation in the output."
    )
    if not top["share"] >= _NOTABLE_PAIR:
        finding = (
            f"{among}, the effects simply add up: no pair makes even {percent(_NOTABLE_PAIR)} of "
            f"the variation in {view.label}'s output."
        )
    names = [
        f"{first} × {second}" for first, second in zip(own["first"], own["second"], strict=True)
    ]
    shares = Bars(Field("Share", own["share"].to_numpy(), SHARE), view.tone(view.model))
    overall = ", over all classes" * bool(view.results.data.target.output_classes)
    return Figure(
        "interactions",
        f"Pairs of columns that act together{overall}",
        finding,
        "Two columns interact when the effect of one depends on the other. At zero, their effects "
        "just add up.",
        charts.bars(Field("Pair", names), [shares], at_least=5 * _NOTABLE_PAIR),
    )


def _peak(surface: Surface, model: str, output: int | None) -> tuple[int, ...]:
    """The two columns' points and the output at which the joint effect is largest."""
    seen = np.abs(np.where(surface.rows[..., None] > 0, surface.values[model], 0.0))
    if output is not None:
        seen = np.where(np.arange(seen.shape[2]) == output, seen, -1)
    return tuple(map(int, np.unravel_index(np.nanargmax(seen), seen.shape)))


def surface(view: View) -> Figure | None:
    found = view.results.interactions and view.results.interactions.surface
    if not found or view.model not in found.values:
        return None
    chosen = None if view.class_name is None else found.classes.index(view.class_name)
    first, second, output = _peak(found, view.model, chosen)
    values = np.where(found.rows > 0, found.values[view.model][..., output], np.nan)
    moved = subject(view, found.classes[output] if found.classes else None, False)
    place = joined(
        f"{quoted(axis.column)} is {_point(axis, at)}"
        for axis, at in ((found.first, first), (found.second, second))
    )
    peak = float(values[first, second])
    finding = f"In {view.label}, their joint effect is largest, at {signed(peak)}, where {place}."
    places = int(np.clip(1 - np.floor(np.log10(abs(peak))), 0, 9)) if abs(peak) > 0 else 0
    unit = Unit(lambda value: number(round(value, places), signed=True))
    columns = [Field(label, values[:, at], unit) for at, label in enumerate(found.second.labels)]
    names = Field(f"{found.first.column} ↓ {found.second.column} →", found.first.labels)
    return Figure(
        "interaction_surface",
        f"{quoted(found.first.column)} and {quoted(found.second.column)} together, on {moved}",
        finding if abs(peak) > 0 else f"The two columns have no joint effect in {view.label}.",
        "A cell is what the two add to the prediction, or take from it, beyond their separate "
        "effects. A dash marks values that no row has.",
        charts.heatmap(names, columns),
    )


def _plots(results: Results) -> Plots:
    sample, count = results.attribution_sample, len(results.ranked())
    drawn: Plots = {}
    for rank, found in enumerate(results.effects[:TOP], start=1):
        drawn[f"effect_{rank}"] = partial(plots.effect_curve, found.probability or found)
        if sample is not None and found.column in sample.columns:
            sizes = np.abs(sample.values[:, sample.columns.index(found.column)]).mean(axis=0)
            name = sample.classes[int(sizes.argmax())] if sample.classes else None
            scatter = partial(plots.attribution_by_value, sample, found.column, class_name=name)
            drawn[f"attribution_by_value_{rank}"] = scatter
    if sample is not None and not sample.classes:
        drawn["beeswarm"] = partial(plots.beeswarm, sample, n_columns=count)
    elif sample is not None:
        by_class = results.attribution_summaries[results.primary.ranking].by_class
        for at, name in enumerate(sample.classes[:SAMPLED_CLASSES], start=1):
            own = subset(sample, list(by_class[name].nlargest(SAMPLED_COLUMNS).index))
            drawn[f"beeswarm_class_{at}"] = partial(
                plots.beeswarm, own, class_name=name, n_columns=count
            )
    if (joint := results.interactions) and not joint.pairs.empty:
        drawn["interactions"] = partial(plots.interaction_ranking, joint)
        if pair := joint.surface:
            output = _peak(pair, results.primary.name, None)[2]
            name = pair.classes[output] if pair.classes else None
            drawn["interaction_surface"] = partial(
                plots.interaction_surface, joint, class_name=name
            )
    return drawn


def _long_attributions(sample: Attributions) -> pd.DataFrame:
    """One row for each row and column, with an attribution for each class."""
    rows, columns = sample.values.shape[:2]
    names = [f"attribution_{name}" for name in sample.classes] or ["attribution"]
    cells = {
        "row": np.repeat(sample.data.index.to_flat_index(), columns),
        "column": np.tile(np.array(sample.columns, dtype=object), rows),
        "value": sample.data.astype(object).to_numpy().ravel(),
    }
    pushes = sample.values.reshape(rows * columns, -1).T
    return pd.DataFrame(cells | dict(zip(names, pushes, strict=True)))


def _tables(results: Results) -> list[Table]:
    pairs, sample = results.interactions, results.attribution_sample
    return [
        Table("effects", "Average effect of the top columns", stacked(results.effects)),
        Table("interactions", "Strength of pairs of columns", stacked([pairs])),
        Table(
            "interaction_surface",
            "Joint effect of the strongest pair",
            stacked([pairs.surface]) if pairs else None,
        ),
        Table(
            "attributions",
            "Values and pushes for a sample of rows",
            None if sample is None else _long_attributions(sample),
        ),
    ]


SECTION = Section(
    "effects",
    "How they act",
    tables=_tables,
    plots=_plots,
    helpers={
        "top": TOP,
        "scale_note": scale_note,
        "beeswarm": beeswarm,
        "pairs": pairs,
        "surface": surface,
    },
    applies=lambda results: bool(results.effects),
)
