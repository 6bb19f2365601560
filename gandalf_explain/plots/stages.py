"""One member's stages: what their masks select, what they read, and what they really use."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gandalf_explain.core.errors import InputError, unknown_name
from gandalf_explain.plots.axes import (
    MISSING_AT,
    SLANTED,
    area_key,
    colour_bar,
    largest,
    line_key,
    mark_missing,
    number_axis,
    share_axis,
    value_axis,
)
from gandalf_explain.plots.sheet import Keys, Panels, Sheet
from gandalf_explain.plots.style import (
    BLUES,
    GREENS,
    INK,
    PURPLES,
    RED,
    SERIES_PENS,
    Pen,
    scaled,
    themed,
)
from gandalf_explain.plots.text import left_out, percent, short_names, shorten, width_of
from gandalf_explain.results.attributions import StageMasks, StageSplit
from gandalf_explain.results.curves import StageCurve, StageCurves
from gandalf_explain.results.labels import method_label

_MAX_ROW_LABELS = 16
_MAX_TOTALS_WRITTEN = 24
_MAX_LEVELS = 8
_GAP = 0.25
_READING = "Blank is exactly zero. Totals add up to 100 over all columns."


@dataclass(frozen=True)
class _Heat:
    """Rows × all columns, with the total that stands below them."""

    cells: np.ndarray
    rows: list[str]
    total: np.ndarray
    colours: Colormap
    breaks: tuple[int, ...] = ()

    @property
    def row_height(self) -> float:
        return min(0.27, 2.6 / len(self.rows))

    @property
    def total_rows(self) -> float:
        """The total keeps its height however thin the other rows become."""
        return 0.27 / self.row_height

    @property
    def height(self) -> float:
        return self.row_height * (len(self.rows) + self.total_rows * (1 + _GAP))


@dataclass(frozen=True)
class _Columns:
    """The columns that a heatmap has room for."""

    positions: np.ndarray
    labels: list[str]
    outlined: np.ndarray
    note: str

    @property
    def slanted(self) -> bool:
        return (max(map(width_of, self.labels)) + 1) * len(self.labels) > 64

    @property
    def label_height(self) -> float:
        return 0.3 + 0.05 * max(map(width_of, self.labels)) * self.slanted

    @property
    def keys(self) -> Keys:
        outline = area_key("none", edgecolor=RED, linewidth=1.8)
        return {"Known to be informative": outline} if self.outlined.any() else {}


@themed
def stage_heatmap(
    masks: StageMasks,
    ax: Axes | None = None,
    *,
    member: int = 1,
    informative: Iterable[str] = (),
    top: int = 20,
) -> Axes:
    """One member's mask at each stage, above their total.

    Stages are never averaged over members: they are unrelated.

    Parameters
    ----------
    masks : StageMasks
    ax : Axes, optional
    member : int
        Counts from 1.
    informative : iterable of str
        Columns to outline.
    top : int
        Up to so many columns stand in the table's order; of more, the largest are drawn.

    Returns
    -------
    Axes
    """
    heat = _mask_heat(masks, member)
    columns = _choose(masks.columns, heat.total, informative, top)
    sheet = Sheet(ax, heat.height + columns.label_height)
    _draw(sheet.ax, heat, columns)
    title = "What each stage's mask selects" + _which(member, len(masks))
    sheet.finish(title, _READING, columns.note, keys=columns.keys)
    return sheet.ax


@themed
def stage_split_heatmap(
    split: StageSplit,
    ax: Axes | None = None,
    *,
    member: int = 1,
    by: Literal["path", "stage"] = "path",
    informative: Iterable[str] = (),
    top: int = 20,
) -> Axes:
    """Where one member's attribution enters it.

    Parameters
    ----------
    split : StageSplit
    ax : Axes, optional
    member : int
        Counts from 1.
    by : {"path", "stage"}
        A row for each path of a stage, or one a stage.
    informative : iterable of str
        Columns to outline.
    top : int
        Up to so many columns stand in the table's order; of more, the largest are drawn.

    Returns
    -------
    Axes
    """
    heat = _split_heat(split, member, by)
    columns = _choose(split.columns, heat.total, informative, top)
    sheet = Sheet(ax, heat.height + columns.label_height)
    _draw(sheet.ax, heat, columns)
    title = "What each stage really uses" + _which(member, len(split.by_entry))
    sheet.finish(title, _masked_note(split), _READING, columns.note, keys=columns.keys)
    return sheet.ax


@themed
def stage_comparison(
    masks: StageMasks,
    split: StageSplit,
    ax: Panels = None,
    *,
    member: int = 1,
    informative: Iterable[str] = (),
    top: int = 20,
) -> Figure:
    """`stage_heatmap` above `stage_split_heatmap`, on the columns that lead in either.

    Parameters
    ----------
    masks, split : StageMasks and StageSplit of one model
    ax : Axes or a sequence of Axes, optional
    member, informative, top : as for `stage_heatmap`

    Returns
    -------
    Figure
    """
    if masks.columns != split.columns:
        raise InputError("The masks and the split name different columns. Use one model for both.")
    heats = [_mask_heat(masks, member), _split_heat(split, member, "path")]
    leading = np.maximum(*(_shares(heat.total, heat.total.max()) for heat in heats))
    columns = _choose(masks.columns, leading, informative, top)
    heights = [heat.height for heat in heats]
    sheet = Sheet(ax, sum(heights) + columns.label_height + 0.6, 2, 1, height_ratios=heights)
    titles = ("What the masks select", "What the stages really use")
    for panel, heat, title in zip(sheet.axes, heats, titles, strict=True):
        _draw(panel, heat, columns, named=heat is heats[-1])
        panel.set_title(title, loc="left")
    title = "Masks against real use, stage by stage" + _which(member, len(masks))
    wiring = "Only the gates see the masks." if masks.masking == "gates" else ""
    sheet.finish(title, wiring, _masked_note(split), _READING, columns.note, keys=columns.keys)
    return sheet.figure


@themed
def stage_curves(
    curves: StageCurves,
    ax: Panels = None,
    *,
    member: int = 1,
    columns: Iterable[str] | None = None,
    top: int = 6,
) -> Figure:
    """What one member's stages read from each column: a panel a column, a line a stage.

    Parameters
    ----------
    curves : StageCurves
        From `ge.stage_curves`.
    ax : Axes or a sequence of Axes, optional
    member : int
        Counted from 1. The stages of different members are unrelated.
    columns : iterable of str, optional
        The columns to draw; by default those with the largest masks.
    top : int
        The most panels to draw when `columns` is not given.

    Returns
    -------
    Figure
    """
    at = _member_position(member, len(curves.shares))
    shares, names = curves.shares[at], [curve.column for curve in curves.curves]
    shown = [n for n in largest(shares.sum(axis=0), top) if shares[:, n].any()]
    note = left_out(len(shown), len(names), "inputs with the largest masks")
    if columns is not None:
        wanted = [columns] if isinstance(columns, str) else list(columns)
        if unknown := [name for name in wanted or [""] if name not in names]:
            raise unknown_name("column", unknown[0], names)
        shown, note = [n for name in wanted for n in np.flatnonzero(np.equal(names, name))], ""
    by_stage = shares.sum(axis=1)
    pens = dict(zip(sorted(largest(by_stage, len(SERIES_PENS))), SERIES_PENS, strict=False))
    per_row = 2 if len(shown) == 4 else 3
    sheet = Sheet(ax, 2.0 * math.ceil(len(shown) / per_row) + 0.2, len(shown), per_row, sharey=True)
    for place, (panel, n) in enumerate(zip(sheet.axes, shown, strict=True)):
        reading = {stage: pen for stage, pen in pens.items() if shares[stage, n]}
        _draw_curve(panel, curves.curves[n], at, reading)
        panel.set_title(f"{shorten(names[n], 20)} ({percent(shares[:, n].sum())})")
        number_axis(panel.yaxis, "" if place % per_row else "What the stage sees", ticks=4)
    sheet.finish(
        "What each stage reads from each column" + _which(member, len(curves.shares)),
        "These are the stages' inputs, not effects on the prediction. A curve's sign is arbitrary, "
        "so each is turned to agree with its panel's largest. Brackets give shares of the masks.",
        note,
        left_out(len(pens), len(by_stage), "largest stages"),
        keys={
            f"Stage {stage + 1} ({by_stage[stage]:.0%})": line_key(pen, marker="none")
            for stage, pen in pens.items()
        },
    )
    return sheet.figure


def _draw_curve(ax: Axes, curve: StageCurve, member: int, pens: dict[int, Pen]) -> None:
    values, points = curve.values[member], curve.points
    leading = values[np.abs(values).mean(axis=1).argmax()]
    signs = np.where(values @ leading < 0, -1, 1)
    # A line between levels, or the two values of a 0/1 column, would suggest values in between.
    apart = curve.kind == "categorical" or len(points) <= 2
    if curve.kind == "categorical":
        levels = np.sort(largest(np.abs(values).sum(axis=0), _MAX_LEVELS))
        values, points = values[:, levels], np.arange(len(levels))
        labels = short_names([curve.levels[level] for level in levels], 14)
        ax.set_xticks(points, labels, parse_math=False, size=scaled(8), **SLANTED)
        some = f"{len(levels)} of {len(curve.levels):,} levels" * (len(levels) < len(curve.levels))
        ax.set_xlabel(", ".join(filter(None, (shorten(curve.part, 20), some))))
    elif curve.kind == "date":
        points = np.round(points * 86_400).astype("int64").astype("datetime64[s]")
    for stage, pen in pens.items():
        look = pen.line(linestyle="none") if apart else pen.line(marker="none", linewidth=1.1)
        ax.plot(points, signs[stage] * values[stage], **look)
        if curve.missing is not None:
            strip = pen.line(transform=ax.get_yaxis_transform(), clip_on=False)
            ax.plot([MISSING_AT], [signs[stage] * curve.missing[member, stage]], **strip)
    if not pens:
        ax.text(0.5, 0.5, "Unused", transform=ax.transAxes, ha="center", va="center")
    elif curve.missing is not None:
        mark_missing(ax)
    if curve.kind != "categorical":
        value_axis(ax, curve.part, points, ticks=4)
    if apart:
        ax.margins(x=0.15)


def _mask_heat(masks: StageMasks, member: int) -> _Heat:
    at = _member_position(member, len(masks))
    rows = [f"Stage {stage + 1}" for stage in range(masks.shape[1])]
    if masks.shares is None:
        return _Heat(masks[at], rows, masks.totals[at], GREENS)
    rows = [f"{row} ({share:.0%})" for row, share in zip(rows, masks.shares[at], strict=True)]
    return _Heat(masks[at] * masks.shares[at][:, None], rows, masks.totals[at], GREENS)


def _split_heat(split: StageSplit, member: int, by: str) -> _Heat:
    at = _member_position(member, len(split.by_entry))
    if by == "stage":
        cells, breaks = split.by_stage[at], [1]
        rows = ["Start", *(f"Stage {stage}" for stage in range(1, len(cells)))]
    elif by == "path":
        paths = list(dict.fromkeys(split.paths))
        order = np.argsort([paths.index(path) for path in split.paths], kind="stable")
        cells = split.by_entry[at][order]
        rows = [f"{split.paths[e].capitalize()} {split.stages[e] or ''}".strip() for e in order]
        breaks = np.cumsum([split.paths.count(path) for path in paths[:-1]]).tolist()
    else:
        raise unknown_name("way to split", by, ("path", "stage"))
    shares = _shares(cells, cells.sum())
    return _Heat(shares, rows, shares.sum(axis=0), PURPLES, tuple(breaks))


def _shares(parts: np.ndarray, whole: float) -> np.ndarray:
    return parts / (whole or 1)


def _member_position(member: int, members: int) -> int:
    if not 1 <= member <= members:
        raise InputError(f"There is no member {member}. Choose from 1 to {members}.")
    return member - 1


def _which(member: int, members: int) -> str:
    return f" (member {member} of {members})" if members > 1 else ""


def _masked_note(split: StageSplit) -> str:
    share, method = percent(split.masked_share), method_label(split.method)
    return (
        "A stage's candidate is what it proposes, and its gates decide how much of that is kept; "
        f"the start bypasses the masks. Over all members, {share} of {method}'s attribution passes "
        "through a mask."
    )


def _choose(
    names: tuple[str, ...], scores: np.ndarray, informative: Iterable[str], top: int
) -> _Columns:
    known = [informative] if isinstance(informative, str) else list(informative)
    if unknown := [name for name in known if name not in names]:
        raise unknown_name("column", unknown[0], names)
    outlined = np.array([name in known for name in names])
    positions, note = np.arange(len(names)), ""
    if len(names) > top:
        # An informative column that the masks miss is the one that a reader must see.
        kept = np.union1d(largest(scores, top), np.flatnonzero(outlined)[:top])
        positions = kept[largest(scores[kept], len(kept))]
        which = "largest or informative columns" if len(kept) > top else "largest columns"
        note = left_out(len(kept), len(names), which)
    labels = short_names(names)
    return _Columns(positions, [labels[at] for at in positions], outlined[positions], note)


def _draw(ax: Axes, heat: _Heat, columns: _Columns, *, named: bool = True) -> None:
    cells, total = heat.cells[:, columns.positions], heat.total[columns.positions]
    count = len(heat.rows)
    band = (count + _GAP * heat.total_rows, count + (1 + _GAP) * heat.total_rows)
    mesh = _mesh(ax, cells, np.arange(count + 1), heat.colours)
    _mesh(ax, total[None], np.array(band), BLUES)
    for row in heat.breaks:
        ax.axhline(row, color=INK, linewidth=0.6)
    if len(total) <= _MAX_TOTALS_WRITTEN:
        _write_totals(ax, total, sum(band) / 2)
    _outline(ax, columns.outlined, band[1])
    _name_stages(ax, heat, sum(band) / 2)
    _name_columns(ax, columns, named)
    ax.set(xlim=(0, len(total)), ylim=(band[1], 0), frame_on=False)
    share_axis(colour_bar(ax, mesh, ""), "Share", ticks=4)


def _mesh(ax: Axes, cells: np.ndarray, edges: np.ndarray, colours: Colormap) -> QuadMesh:
    return ax.pcolormesh(
        np.arange(cells.shape[1] + 1),
        edges,
        np.ma.masked_equal(cells, 0),
        cmap=colours,
        vmin=0,
        vmax=cells.max() or 1,
        edgecolors="white",
        linewidth=0.5 if len(cells) < 25 and cells.shape[1] < 60 else 0,
        rasterized=cells.size > 40,
    )


def _write_totals(ax: Axes, total: np.ndarray, y: float) -> None:
    for at, share in enumerate(total):
        text = f"{100 * share:.1f}" if 0 < share < 0.0095 else f"{100 * share:.0f}"
        colour = "white" if share > 0.5 * total.max() else "black"
        ax.text(
            at + 0.5,
            y,
            text,
            color=colour,
            ha="center",
            va="center",
            size=scaled(8),
            in_layout=False,
        )


def _outline(ax: Axes, outlined: np.ndarray, height: float) -> None:
    """One frame around each run of neighbours."""
    for start, end in np.flatnonzero(np.diff(outlined, prepend=False, append=False)).reshape(-1, 2):
        frame = Rectangle((start, 0), end - start, height, fill=False, clip_on=False, zorder=4)
        frame.set(edgecolor=RED, linewidth=1.8)
        ax.add_patch(frame)


def _name_stages(ax: Axes, heat: _Heat, total_at: float) -> None:
    step = math.ceil(len(heat.rows) / _MAX_ROW_LABELS)
    rows = range(0, len(heat.rows), step)
    ax.set_yticks([*(r + 0.5 for r in rows), total_at], [*(heat.rows[r] for r in rows), "Total, %"])
    ax.get_yticklabels()[-1].set_fontweight("bold")
    ax.grid(False)


def _name_columns(ax: Axes, columns: _Columns, named: bool) -> None:
    labels = columns.labels if named else []
    slant = SLANTED if columns.slanted else {}
    size = scaled(min(9, 270 / len(columns.labels)))
    ax.set_xticks(np.arange(len(labels)) + 0.5, labels, parse_math=False, size=size, **slant)
