"""How a column moves the prediction, alone and together with another."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gandalf_explain.core.errors import InputError, counted
from gandalf_explain.plots.axes import (
    MISSING_AT,
    SLANTED,
    area_key,
    class_position,
    colour_bar,
    dot_key,
    grouped_bars,
    largest,
    line_key,
    mark_missing,
    name_rows,
    number_axis,
    value_axis,
    zero_line,
)
from gandalf_explain.plots.sheet import Panels, Sheet
from gandalf_explain.plots.style import DOWN_TO_UP, FAINT, SERIES_PENS, Pen, pens_of, themed
from gandalf_explain.plots.text import (
    axis_title,
    class_labels,
    left_out,
    short_names,
    shorten,
    units_label,
    width_of,
    wrap,
)
from gandalf_explain.results.effects import Axis, Effect, Interactions, Surface
from gandalf_explain.results.labels import model_label

_MAX_LEVELS = 14


@dataclass(frozen=True)
class _Curve:
    """An effect at each point of the axis, and that of an empty cell where there is one."""

    values: np.ndarray
    missing: float | None
    pen: Pen


@themed
def effect_curve(effect: Effect, ax: Panels = None, *, class_name: object = None) -> Figure:
    """A column's accumulated local effect on each model, in the column's own units or levels.

    Parameters
    ----------
    effect : Effect
        One of `report.results.effects`.
    ax : Axes or a sequence of Axes, optional
    class_name : optional
        From three classes up, the one to draw; by default a panel a model, a line a class.

    Returns
    -------
    Figure
    """
    if class_name is None and effect.classes:
        panels, units = _curves_by_class(effect), units_label(effect.units)
        note = left_out(len(SERIES_PENS), len(effect.classes), "most affected classes")
    else:
        at, units = _one_output(effect, class_name)
        panels, note = {"": _curves_by_model(effect, at)}, ""
    # A line between the two values of a 0/1 column would suggest values in between.
    has_levels = effect.axis.kind == "categorical" or len(effect.axis.points) <= 2
    draw = _draw_levels if has_levels else _draw_lines
    sheet, keys, levels_note = draw(ax, effect, panels, units)
    for panel, title in zip(sheet.axes, panels, strict=True):
        panel.set_title(title)
    sheet.finish(
        f"How {shorten(effect.column)} moves the prediction",
        "Accumulated local effects: zero is the average over all rows.",
        levels_note,
        note,
        keys=keys,
    )
    return sheet.figure


@themed
def interaction_ranking(
    interactions: Interactions, ax: Axes | None = None, *, top: int = 10
) -> Axes:
    """The pairs of columns that act together most strongly.

    Parameters
    ----------
    interactions : Interactions
        `report.results.interactions`.
    ax : Axes, optional
    top : int
        The most pairs to draw.

    Returns
    -------
    Axes
    """
    pairs = interactions.pairs
    if pairs.empty:
        raise InputError("There is no pair of columns to draw. Interactions need two columns.")
    models = list(pairs["model"].unique())
    table = pairs.pivot(index=["first", "second"], columns="model", values="strength")
    shown = table.iloc[largest(table[models[0]].to_numpy(), top)]
    names = dict(zip(interactions.columns, short_names(interactions.columns), strict=True))
    labels = [f"{names[first]} × {names[second]}" for first, second in shown.index]
    if max(map(width_of, labels)) > 38:
        labels = [f"{names[first]}\n× {names[second]}" for first, second in shown.index]
    pens = pens_of(models)
    sheet = Sheet(ax, 0.35 * len(shown) + 0.6)
    grouped_bars(sheet.ax, {model: shown[model].to_numpy() for model in models}, pens)
    name_rows(sheet.ax, labels)
    number_axis(sheet.ax.xaxis, wrap(f"Strength, in {units_label(interactions.units)}", 56))
    sheet.finish(
        "Which columns act together",
        "Strength is how far a pair typically moves the prediction beyond the sum of its two "
        f"effects. Pairs among the {len(interactions.columns)} leading columns were tried.",
        left_out(len(shown), len(table), "strongest pairs"),
        keys={model_label(model): area_key(pen.color) for model, pen in pens.items()},
    )
    return sheet.ax


@themed
def interaction_surface(
    interactions: Interactions, ax: Panels = None, *, class_name: object = None
) -> Figure:
    """What the strongest pair does beyond its two effects; a panel a model, on one scale.

    Parameters
    ----------
    interactions : Interactions
        `report.results.interactions`.
    ax : Axes or a sequence of Axes, optional
    class_name : optional
        From three classes up, the one to draw; by default the one most affected.

    Returns
    -------
    Figure
    """
    if (surface := interactions.surface) is None:
        raise InputError("There is no pair of columns to draw. Interactions need two columns.")
    if class_name is None and surface.classes:
        leading = next(iter(surface.values.values()))
        class_name = surface.classes[np.tensordot(surface.rows, leading**2, axes=2).argmax()]
    at, units = _one_output(surface, class_name)
    empty = surface.rows == 0
    cells = {m: np.ma.masked_where(empty, grid[..., at]).T for m, grid in surface.values.items()}
    reach = max(np.abs(grid).max() for grid in cells.values()) or 1
    first, second = short_names([surface.first.column, surface.second.column])
    places, labels = _cell_ticks(surface.first)
    crowded = (max(map(width_of, labels)) + 1) * len(labels) > 24
    sheet = Sheet(ax, 3.0 + 0.7 * (surface.first.kind != "numeric"), len(cells))
    for panel, (model, grid) in zip(sheet.axes, cells.items(), strict=True):
        mesh = panel.pcolormesh(grid, cmap=DOWN_TO_UP, vmin=-reach, vmax=reach, rasterized=True)
        panel.patch.set(hatch="////", edgecolor="#ccd1d7", linewidth=0)
        panel.set(xlabel=first, yticks=[], title=model_label(model))
        panel.set_xticks(places, labels, parse_math=False, **(SLANTED if crowded else {}))
    sheet.ax.set_yticks(*_cell_ticks(surface.second), parse_math=False)
    sheet.ax.set_ylabel(second)
    colour_bar(sheet.axes, mesh, "Joint effect")
    sheet.finish(
        f"How {first} and {second} act together",
        f"Red raises {units} beyond the sum of the two columns' own effects, and blue lowers it.",
        "No rows lie in the hatched cells." if empty.any() else "",
    )
    return sheet.figure


def _one_output(result: Effect | Surface, class_name: object) -> tuple[int, str]:
    if class_name is None:
        return 0, units_label(result.units)
    at = class_position(result.classes, class_name)
    return at, units_label(result.units, short_names(result.classes)[at])


def _curve(effect: Effect, model: str, output: int, pen: Pen) -> _Curve:
    missing = float(effect.missing[model][output]) if model in effect.missing else None
    return _Curve(effect.values[model][:, output], missing, pen)


def _curves_by_model(effect: Effect, output: int) -> dict[str, _Curve]:
    pens = pens_of(list(effect.values))
    return {model_label(model): _curve(effect, model, output, pen) for model, pen in pens.items()}


def _curves_by_class(effect: Effect) -> dict[str, dict[str, _Curve]]:
    swings = np.ptp(next(iter(effect.values.values())), axis=0)
    pens = dict(zip(np.sort(largest(swings, len(SERIES_PENS))), SERIES_PENS, strict=False))
    labels = class_labels(effect.classes)
    return {
        model_label(model): {labels[at]: _curve(effect, model, at, pen) for at, pen in pens.items()}
        for model in effect.values
    }


def _draw_lines(
    ax: Panels, effect: Effect, panels: dict[str, dict[str, _Curve]], units: str
) -> tuple[Sheet, dict[str, Artist], str]:
    points = effect.axis.points
    if effect.axis.kind == "date":
        points = np.round(points * 86_400).astype("int64").astype("datetime64[s]")
    sheet = Sheet(ax, 2.8, len(panels), sharey=True)
    for panel, curves in zip(sheet.axes, panels.values(), strict=True):
        spots = MISSING_AT + np.linspace(-0.015, 0.015, len(curves))
        for spot, curve in zip(spots, curves.values(), strict=True):
            panel.plot(points, curve.values, **curve.pen.line(markersize=3, linewidth=1.6))
            if curve.missing is not None:
                strip = curve.pen.line(transform=panel.get_yaxis_transform(), clip_on=False)
                panel.plot([spot], [curve.missing], **strip)
        if effect.missing:
            mark_missing(panel)
        value_axis(panel, shorten(effect.column), points, ticks=8 - 2 * len(panels))
        number_axis(panel.yaxis, axis_title("Effect on", units, 33) if panel is sheet.ax else "")
        zero_line(panel, "y")
    keys: dict[str, Artist] = {name: line_key(curve.pen) for name, curve in curves.items()}
    return sheet, keys, "Where marks are far apart, rows are few."


def _draw_levels(
    ax: Panels, effect: Effect, panels: dict[str, dict[str, _Curve]], units: str
) -> tuple[Sheet, dict[str, Artist], str]:
    leading = next(iter(panels.values()))
    levels = largest(effect.axis.rows, _MAX_LEVELS)
    as_bars = len(panels) == 1 and len(leading) <= 2
    if effect.axis.ordered:
        levels = np.sort(levels)
    elif as_bars:
        levels = levels[largest(next(iter(leading.values())).values[levels], len(levels))]
    names = short_names(effect.axis.labels, 26)
    labels = [f"{names[at]} ({counted(int(effect.axis.rows[at]), 'row')})" for at in levels]
    labels += [f"empty cell ({counted(effect.missing_rows, 'row')})"] * bool(effect.missing)
    sheet = Sheet(ax, 0.33 * len(labels) + 0.75 + 0.3 * (not as_bars), len(panels), sharex=True)
    pens = {name: curve.pen for name, curve in leading.items()}
    for panel, curves in zip(sheet.axes, panels.values(), strict=True):
        series = {
            name: np.append(curve.values[levels], [] if curve.missing is None else curve.missing)
            for name, curve in curves.items()
        }
        (grouped_bars if as_bars else _grouped_dots)(panel, series, pens)
        name_rows(panel, labels, show=panel is sheet.ax)
        number_axis(
            panel.xaxis,
            axis_title("Effect on", units, 56 // len(panels)),
            ticks=8 - 2 * len(panels),
        )
        zero_line(panel, "x")
    keys = {name: area_key(pen.color) if as_bars else dot_key(pen) for name, pen in pens.items()}
    return sheet, dict(keys), left_out(len(levels), len(names), "commonest levels")


def _grouped_dots(ax: Axes, series: dict[str, np.ndarray], pens: dict[str, Pen]) -> None:
    for shift, (name, values) in zip(
        np.linspace(-0.2, 0.2, len(series)), series.items(), strict=True
    ):
        ax.plot(values, np.arange(len(values)) + shift, **pens[name].line(linestyle="none"))
    for row in range(1, len(values)):
        ax.axhline(row - 0.5, color=FAINT, linewidth=0.8)


def _cell_ticks(axis: Axis) -> tuple[np.ndarray, list[str]]:
    """Every level is named, but numbers and dates only now and then."""
    step = math.ceil(len(axis.labels) / (16 if axis.kind == "categorical" else 7))
    return np.arange(0, len(axis.labels), step) + 0.5, short_names(axis.labels, 18)[::step]
