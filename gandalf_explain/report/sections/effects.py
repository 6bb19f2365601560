"""How the top columns act, alone and in pairs."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gandalf_explain import plots
from gandalf_explain.core.errors import counted
from gandalf_explain.data.target import Target
from gandalf_explain.plots.text import number
from gandalf_explain.report.results import (
    SAMPLED_CLASSES,
    SAMPLED_COLUMNS,
    Results,
    subset,
)
from gandalf_explain.report.sections.section import Exhibit, Section, Table, stacked
from gandalf_explain.report.words import joined, percent, quoted, signed
from gandalf_explain.results.attributions import Attributions
from gandalf_explain.results.effects import Effect, Interactions, Surface
from gandalf_explain.results.labels import model_label

# This keeps drawing to a few seconds. The table of effects holds the other columns.
_MAX_COLUMNS = 6
_ALIKE, _OPPOSED = 0.8, -0.3
_SIMILAR_SIZE = 2.0
_NEGLIGIBLE_SIZE = 10.0
_NOTABLE_PAIR = 0.01


@dataclass(frozen=True)
class ClassView:
    """One class's top columns as shares, and its beeswarm where one is drawn."""

    name: str
    shares: pd.Series
    exhibits: list[Exhibit]


def scale_note(target: Target) -> str:
    """What the numbers on every effect's axis mean."""
    if target.transform:
        return (
            f"Effects are in {target.units}: for values well above 1, +0.7 doubles "
            f"{quoted(target.name)}, and −0.7 halves it."
        )
    if not target.is_classification:
        return f"Effects are in the units of {quoted(target.name)}."
    if target.output_classes:
        return (
            "Effects are changes in a class's score (its centred logit): above zero makes that "
            "class more likely, below zero less likely."
        )
    return (
        f"Effects are in log-odds: above zero makes {quoted(target.classes[-1])} more likely, and "
        "below zero less likely. +0.7 doubles the odds, and −0.7 halves them."
    )


def beeswarm(results: Results) -> list[Exhibit]:
    sample = results.attribution_sample
    if sample is None or sample.classes:
        return []
    return [_beeswarm(sample, "beeswarm", None, len(results.ranked()))]


def class_views(results: Results) -> list[ClassView]:
    summary, sample = (
        results.attribution_summaries.get(results.primary.ranking),
        results.attribution_sample,
    )
    views = []
    for at, (name, importance) in enumerate(summary.by_class.items() if summary else ()):
        leading, figures = importance.nlargest(SAMPLED_COLUMNS), []
        if sample is not None and at < SAMPLED_CLASSES:
            own = subset(sample, list(leading.index))
            figures = [_beeswarm(own, f"beeswarm_class_{at + 1}", name, len(importance))]
        views.append(ClassView(name, leading.head(5) / (importance.sum() or 1.0), figures))
    return views


def _beeswarm(sample: Attributions, name: str, class_name: str | None, n_columns: int) -> Exhibit:
    column = sample.columns[0]  # the first over all explained rows, not only over the sample
    return Exhibit(
        name=name,
        title=f"How the top columns push {_pushed(class_name)}, row by row",
        reading="Each dot is one held-out row. To the right, the column pushes that row's "
        "prediction up; to the left, down. For a column of numbers, the colour shows whether "
        "the row's value is low or high.",
        finding=f"{quoted(column)} pushes hardest on average. {_reach(sample, column, class_name)}",
        tables=("attributions",),
        draw=partial(plots.beeswarm, sample, class_name=class_name, n_columns=n_columns),
    )


def _pushed(class_name: str | None) -> str:
    return "the prediction" if class_name is None else f"class {quoted(class_name)}"


def _values(sample: Attributions, class_name: str | None) -> np.ndarray:
    if class_name is None:
        return sample.values
    return sample.values[:, :, sample.classes.index(class_name)]


def _reach(sample: Attributions, column: str, class_name: str | None) -> str:
    pushes = _values(sample, class_name)[:, sample.columns.index(column)].astype(float)
    return (
        f"Over these {counted(len(pushes), 'row')}, its push runs from {signed(pushes.min())} "
        f"to {signed(pushes.max())}."
    )


def column_views(results: Results) -> dict[str, list[Exhibit]]:
    """For each top column, its average effect and its attribution against its value."""
    return {
        effect.column: [_curve(effect, rank), *_scatter(results, effect.column, rank)]
        for rank, effect in enumerate(results.effects[:_MAX_COLUMNS], start=1)
    }


def _curve(effect: Effect, rank: int) -> Exhibit:
    first, *others = effect.values
    opinions = " ".join(filter(None, (_second_opinion(effect, other) for other in others)))
    return Exhibit(
        name=f"effect_{rank}",
        title=f"The average effect of {quoted(effect.column)}",
        reading="It shows how a model's prediction moves when only this column changes, among "
        "rows like those in the table (accumulated local effects). Zero is the mean effect.",
        finding=f"In {model_label(first)}, {effect.summary}. {opinions}".strip(),
        tables=("effects",),
        draw=partial(plots.effect_curve, effect),
    )


def compare_curves(effect: Effect, other: str) -> tuple[float, float] | None:
    """Another model's curve against the first's: their correlation, and the ratio of sizes."""
    if other not in effect.values:
        return None
    weights = np.sqrt(effect.axis.rows)[:, None]
    ours, theirs = (effect.values[model] * weights for model in (next(iter(effect.values)), other))
    our_size, their_size = np.linalg.norm(ours), np.linalg.norm(theirs)
    if not our_size > 0:
        return None
    correlation = (ours * theirs).sum() / (our_size * their_size) if their_size else 0.0
    return float(correlation), float(their_size / our_size)


def are_opposed(effect: Effect, other: str) -> bool:
    correlation, size = compare_curves(effect, other) or (0.0, 0.0)
    return correlation < _OPPOSED and 1 / _NEGLIGIBLE_SIZE < size < _NEGLIGIBLE_SIZE


def _second_opinion(effect: Effect, other: str) -> str:
    if (compared := compare_curves(effect, other)) is None:
        return ""
    (correlation, size), name = compared, model_label(other)
    if size <= 1 / _NEGLIGIBLE_SIZE:
        return f"In {name} the effect is under a tenth as large."
    if correlation < _ALIKE:
        shape = "runs the other way" if are_opposed(effect, other) else "has a different shape"
        return f"In {name} the effect {shape}."
    if 1 / _SIMILAR_SIZE <= size <= _SIMILAR_SIZE:
        return f"{name} finds much the same."
    return f"{name} finds the same shape, but {'stronger' if size > 1 else 'weaker'}."


def _scatter(results: Results, column: str, rank: int) -> list[Exhibit]:
    sample = results.attribution_sample
    if sample is None or column not in sample.columns:
        return []
    strengths = np.abs(sample.values[:, sample.columns.index(column)]).mean(axis=0)
    class_name = sample.classes[int(strengths.argmax())] if sample.classes else None
    size = f"{quoted(column)} moves {_pushed(class_name)} by {number(float(strengths.max()))}"
    size += " on average, the most of any class." if sample.classes else " on average."
    return [
        Exhibit(
            name=f"attribution_by_value_{rank}",
            title=f"The push of {quoted(column)}, row by row",
            reading="Each dot is one held-out row: its value in this column, against how far "
            f"that pushes {results.primary.label}'s prediction. Dots at one value differ where "
            "other columns change the effect, and through sampling error.",
            finding=f"{size} {_reach(sample, column, class_name)}",
            tables=("attributions",),
            draw=partial(plots.attribution_by_value, sample, column, class_name=class_name),
        )
    ]


def interactions(results: Results) -> list[Exhibit]:
    found = results.interactions
    if found is None or found.pairs.empty:
        return []
    ranking = Exhibit(
        name="interactions",
        title="Pairs of columns that act together",
        reading="Two columns interact when the effect of one depends on the other. A longer bar "
        "means more of that; zero means that their effects simply add up.",
        finding=_pairs_finding(found),
        tables=("interactions",),
        draw=partial(plots.interaction_ranking, found),
    )
    return [ranking, *([_surface(found, found.surface)] if found.surface else [])]


def _pairs_finding(found: Interactions) -> str:
    model = found.pairs["model"].iloc[0]
    top = found.pairs[found.pairs["model"] == model].iloc[0]
    among = f"Among the top {len(found.columns)} columns"
    if not top["share"] >= _NOTABLE_PAIR:
        return (
            f"{among}, the effects mostly add up: {model_label(model)}'s strongest pair makes "
            f"under {percent(_NOTABLE_PAIR)} of the variation in its output."
        )
    return (
        f"{among}, {model_label(model)}'s strongest pair is {quoted(top['first'])} with "
        f"{quoted(top['second'])}. It has {percent(top['share'])} of the output's variance."
    )


def _surface(found: Interactions, surface: Surface) -> Exhibit:
    model, values = next(iter(surface.values.items()))
    label = model_label(model)
    seen = np.where(surface.rows[..., None] > 0, values, 0.0)
    first, second, output = np.unravel_index(np.nanargmax(np.abs(seen)), seen.shape)
    class_name = surface.classes[output] if surface.classes else None
    place = joined(
        f"{quoted(axis.column)} is {axis.labels[at]}"
        for axis, at in ((surface.first, first), (surface.second, second))
    )
    peak = float(seen[first, second, output])
    largest = (
        f"{label}'s joint effect on {_pushed(class_name)} is largest, at {signed(peak)}, "
        f"where {place}."
    )
    return Exhibit(
        name="interaction_surface",
        title=f"{quoted(surface.first.column)} and {quoted(surface.second.column)} together",
        reading="The colour shows what the two columns add to the prediction, or take from it, "
        "beyond their separate effects.",
        finding=largest if peak else f"The two columns have no joint effect in {label}.",
        tables=("interaction_surface",),
        draw=partial(plots.interaction_surface, found, class_name=class_name),
    )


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
    lambda r: {
        "columns": [exhibit for view in column_views(r).values() for exhibit in view],
        "classes": [exhibit for view in class_views(r) for exhibit in view.exhibits],
        "beeswarm": beeswarm(r),
        "interactions": interactions(r),
    },
    _tables,
    lambda r: {
        "column_views": column_views(r),
        "class_views": class_views(r),
        "scale_note": scale_note(r.data.target),
    },
    optional=True,
)
