"""Fitting a plot into Axes that the caller made, whatever lies around them.

A layout engine moves Axes to make room for their labels, but it cannot make labels smaller, and
gives up when they are too large. Without an engine, labels run into the neighbours. So labels are
first cut to the Axes' cell, and then, without an engine, the Axes shrink until they fit in it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import Bbox

from gandalf_explain.plots.text import short_names, width_of, wrap

# The share of a cell that the names on an axis may take, and the least that is left for data.
_NAMES_SHARE, _MIN_DATA_SHARE = 0.3, 0.3
_MIN_POINTS, _MIN_LETTERS = 6.0, 8
_LETTER_WIDTH, _BOLD = 0.56, 1.12  # of the font's size; and how much wider bold letters are
_GAP = 0.08


class Margins(NamedTuple):
    """How far labels reach beyond each side of the Axes, in inches."""

    left: float
    bottom: float
    right: float
    top: float


def margins(ax: Axes) -> Margins:
    whole, box = ax.get_tightbbox(for_layout_only=True) or ax.bbox, ax.bbox
    beyond = (box.x0 - whole.x0, box.y0 - whole.y0, whole.x1 - box.x1, whole.y1 - box.y1)
    return Margins(*(max(pixels, 0) / ax.figure.dpi for pixels in beyond))


def cell(ax: Axes) -> Bbox:
    """The part of the figure that is this Axes' alone, in inches: halfway to its neighbours."""
    box, spec = ax.get_position(original=True), ax.get_subplotspec()
    if spec is not None and spec.get_topmost_subplotspec() is spec:
        grid = spec.get_gridspec()
        bottoms, tops, lefts, rights = grid.get_grid_positions(ax.figure)  # type: ignore[arg-type]
        across = [0, *(rights[:-1] + lefts[1:]) / 2, 1]
        down = [1, *(bottoms[:-1] + tops[1:]) / 2, 0]
        if _has_engine(ax):  # which will spread the Axes over the whole figure
            across = _edges(grid.get_width_ratios())
            down = [1 - edge for edge in _edges(grid.get_height_ratios())]
        rows, columns = spec.rowspan, spec.colspan
        corners = (across[columns.start], down[rows.stop], across[columns.stop], down[rows.start])
        box = Bbox.from_extents(*corners)
    return box.transformed(ax.figure.transSubfigure - ax.figure.dpi_scale_trans).frozen()


def _edges(ratios: Any) -> list[float]:
    return [0, *np.cumsum(ratios) / np.sum(ratios)]


def _has_engine(ax: Axes) -> bool:
    return ax.figure.canvas.figure.get_layout_engine() is not None


def data_size(ax: Axes) -> tuple[float, float]:
    """The inches that will be left for data, once the labels have their room."""
    if not _has_engine(ax):
        box = _shrunk(ax)
        return box.width, box.height
    room, (left, bottom, right, top) = cell(ax), margins(ax)
    # Axes in one column get one width, so a neighbour with long names may narrow this one.
    width = min(room.width - left - right - 2 * _GAP, (1 - _NAMES_SHARE) * room.width)
    height = room.height - bottom - top - 2 * _GAP
    return max(width, _MIN_DATA_SHARE * room.width), max(height, _MIN_DATA_SHARE * room.height)


def _shrunk(ax: Axes) -> Bbox:
    room, (left, bottom, right, top) = cell(ax).padded(-_GAP / 2), margins(ax)
    now = ax.bbox.transformed(ax.figure.dpi_scale_trans.inverted())
    x0, x1 = max(now.x0, room.x0 + left), min(now.x1, room.x1 - right)
    y0, y1 = max(now.y0, room.y0 + bottom), min(now.y1, room.y1 - top)
    x0, y0 = min(x0, x1 - _MIN_DATA_SHARE * now.width), min(y0, y1 - _MIN_DATA_SHARE * now.height)
    return Bbox.from_extents(x0, y0, x1, y1)


def shrink_into_cells(axes: Sequence[Axes]) -> None:
    """Axes that stand side by side stay level with each other."""
    if _has_engine(axes[0]):
        return
    boxes, rows = list(map(_shrunk, axes)), [round(ax.bbox.y0) for ax in axes]
    for ax, box, row in zip(axes, boxes, rows, strict=True):
        beside = [other for other, own in zip(boxes, rows, strict=True) if own == row]
        level = Bbox.from_extents(
            box.x0, max(b.y0 for b in beside), box.x1, min(b.y1 for b in beside)
        )
        ax.set_position(level.transformed(ax.figure.dpi_scale_trans - ax.figure.transSubfigure))
        ax.set_in_layout(True)  # so that a later `tight_layout` still counts it


@dataclass
class Tile:
    """Places one of the panels that divide the `host`, with gaps that are fixed in inches."""

    host: Axes
    row: int
    column: int
    rows: int
    columns: int
    across: float = 0.0
    down: float = 0.0

    def within(self, box: Bbox, dpi: float = 1) -> Bbox:
        across = min(self.across * dpi, (1 - _MIN_DATA_SHARE) * box.width / self.columns)
        down = min(self.down * dpi, (1 - _MIN_DATA_SHARE) * box.height / self.rows)
        width, height = (box.width + across) / self.columns, (box.height + down) / self.rows
        left, top = box.x0 + self.column * width, box.y1 - self.row * height
        return Bbox.from_extents(left, top - height + down, left + width - across, top)

    def __call__(self, *_: object) -> Bbox:
        figure = self.host.figure
        return self.within(self.host.bbox, figure.dpi).transformed(figure.transSubfigure.inverted())


def panel_size(ax: Axes, width: float, height: float) -> Bbox:
    """A panel's part of the data's size: all of it, unless it is one of a divided Axes."""
    whole, tile = Bbox.from_bounds(0, 0, width, height), ax.get_axes_locator()
    return tile.within(whole) if isinstance(tile, Tile) else whole


def divide(host: Axes, panels: int, columns: int, share_y: bool) -> list[Axes]:
    """Fill the place of one Axes with several, which become its `child_axes`."""
    host.set_axis_off()
    axes: list[Axes] = []
    for at in range(panels):
        axes.append(host.inset_axes((0, 0, 1, 1), sharey=axes[0] if share_y and axes else None))
        axes[-1].set_axes_locator(
            Tile(host, *divmod(at, columns), math.ceil(panels / columns), columns)
        )
        if share_y and at % columns:
            axes[-1].tick_params(labelleft=False)
    return axes


def part_panels(axes: Sequence[Axes]) -> None:
    """Widen the gaps between the panels of a divided Axes until their labels fit."""
    tiles = [(tile, margins(ax)) for ax in axes if isinstance(tile := ax.get_axes_locator(), Tile)]
    left = max((own.left for tile, own in tiles if tile.column), default=0)
    right = max((own.right for tile, own in tiles if tile.column < tile.columns - 1), default=0)
    top = max((own.top for tile, own in tiles if tile.row), default=0)
    bottom = max((own.bottom for tile, own in tiles if tile.row < tile.rows - 1), default=0)
    for tile, _ in tiles:
        tile.across, tile.down = left + right + _GAP, top + bottom + _GAP


def letters_in(inches: float, points: float) -> int:
    return max(int(72 * inches / (_LETTER_WIDTH * points)), _MIN_LETTERS)


def cut_names(ax: Axes, room: Bbox) -> None:
    """Shorten the names on both axes to their share of the `room`."""
    _cut(ax.yaxis, _NAMES_SHARE * room.width)
    if any(label.get_rotation() for label in ax.get_xticklabels()):
        _cut(ax.xaxis, _NAMES_SHARE * room.height)


def _cut(axis: Axis, inches: float) -> None:
    if not isinstance(axis.get_major_locator(), FixedLocator):
        return  # numbers, which must stay whole
    labels = axis.get_ticklabels()
    longest = max(
        (width_of(line) for one in labels for line in one.get_text().split("\n")), default=0
    )
    if not labels or longest <= letters_in(inches, points := _points(labels[0])):
        return
    points = max(
        points * letters_in(inches, points) / longest, 0.8 * points, min(points, _MIN_POINTS)
    )
    names = short_names((label.get_text() for label in labels), letters_in(inches, points))
    axis.set_ticks(axis.get_majorticklocs(), names, size=points, parse_math=False)


def fit_width(ax: Axes, width: float) -> None:
    """Fit the title, the x label and its ticks to data of this width."""
    _fit_text(ax.title, width / _BOLD)
    _fit_text(ax.xaxis.label, width)
    if labels := [label for label in ax.get_xticklabels() if label.get_text()]:
        longest = max(width_of(line) for label in labels for line in label.get_text().split("\n"))
        needed = 2.0 if labels[0].get_rotation() else _LETTER_WIDTH * _BOLD * (longest + 0.5)
        _shrink([*labels, *ax.texts], 72 * width / (needed * len(labels) * _points(labels[0])))


def fit_height(ax: Axes, height: float) -> None:
    _fit_text(ax.yaxis.label, height)
    if labels := [label for label in ax.get_yticklabels() if label.get_text()]:
        lines = 1 + max(label.get_text().count("\n") for label in labels)
        _shrink(labels, 72 * height / (1.25 * len(labels) * lines * _points(labels[0])))


def _fit_text(text: Text, inches: float) -> None:
    lines = text.get_text().split("\n")
    if longest := max(map(width_of, lines)):
        _shrink([text], max(letters_in(inches, _points(text)) / longest, 0.7))
        text.set_text("\n".join(wrap(line, letters_in(inches, _points(text))) for line in lines))


def _points(text: Text) -> float:
    return float(text.get_fontproperties().get_size_in_points())


def _shrink(texts: Sequence[Text], factor: float) -> None:
    for text in texts if factor < 1 else ():
        text.set_fontsize(max(factor * _points(text), min(_points(text), _MIN_POINTS)))
