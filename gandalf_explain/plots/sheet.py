"""What surrounds a figure's data: panels, title, legend and footnote."""

import math
import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from gandalf_explain.core.errors import InputError
from gandalf_explain.plots import fitting
from gandalf_explain.plots.style import (
    MUTED,
    SMALL,
    is_users,
    letters,
    recolour,
    scaled,
    supply_fonts,
)
from gandalf_explain.plots.text import short_names, width_of, wrap

Panels = Axes | Sequence[Axes] | np.ndarray | None
Keys = Mapping[str, Artist]

# Sizes are in inches, and the widths of texts in letters.
WIDTH = 6.4
_MARGIN = 0.1
_TITLE_LINE, _KEY_LINE, _NOTE_LINE = 0.21, 0.2, 0.15
_TITLE_LETTERS, _KEY_LETTERS, _NOTE_LETTERS, _HANDLE_LETTERS = 60, 91, 98, 8
# In the caller's Axes, a footnote that needs more of the height says only what was left out.
_NOTE_SHARE = 0.12
_LEFT_OUT = re.compile("Shown:|Not shown:|†")

offscreen: ContextVar[bool] = ContextVar("offscreen", default=False)


class Sheet:
    """The panels to draw on: the caller's `ax`, or those of a new figure.

    A new figure belongs to pyplot, so that it shows as any other does, unless `offscreen` is set.
    `height` is that of the panels with their labels; `finish` adds room for the rest. A figure size
    in the user's rcParams overrules it.
    """

    def __init__(
        self, ax: Panels, height: float, panels: int = 1, per_row: int | None = None, **grid: Any
    ) -> None:
        self._height, self._own_size = height, ax is None and not is_users("figure.figsize")
        columns = min(per_row or panels, panels)
        self._hosts = _given(ax, panels) if ax is not None else []
        self._theirs = {id(a) for host in self._hosts for a in _marks(host)}
        if ax is None:
            self.axes = self._hosts = _grid(_new_figure(self._own_size), panels, columns, grid)
        elif len(self._hosts) < panels:
            self.axes = fitting.divide(self._hosts[0], panels, columns, grid.get("sharey", False))
        else:
            self.axes = self._hosts
        self.figure = root_figure(self.axes[0])
        if not any(is_users(f"axes.spines.{side}") for side in ("left", "right", "top")):
            for panel in self.axes:
                panel.spines[["left", "right", "top"]].set_visible(False)

    @property
    def ax(self) -> Axes:
        return self.axes[0]

    def finish(self, title: str, *notes: str, keys: Keys | None = None) -> None:
        """Add the title, the legend and a footnote made of `notes`."""
        said, keys = [note for note in notes if note], keys or {}
        # Asking for tick labels is what gives them their text.
        texts = [t for ax in self.axes for t in (*ax.get_xticklabels(), *ax.get_yticklabels())]
        texts += [text for host in self._hosts for text in host.findobj(Text)]
        supply_fonts(texts, "".join([title, *said, *keys]))
        if self._own_size:
            note = wrap(" ".join(said), letters(_NOTE_LETTERS))
            self._frame_figure(wrap(title, letters(_TITLE_LETTERS)), note, keys)
        else:
            self._frame_panels(title, said, keys)
        drawn = [self.figure] if self._own_size else self._hosts
        recolour(a for owner in drawn for a in owner.findobj() if id(a) not in self._theirs)

    def _frame_figure(self, title: str, note: str, keys: Keys) -> None:
        """The frame's size is counted, not measured, which keeps it out of the costly layout."""
        per_row = _keys_per_row(list(keys), letters(_KEY_LETTERS))
        heading = _MARGIN + _TITLE_LINE * len(title.splitlines())
        top = heading + _KEY_LINE * math.ceil(len(keys) / per_row) + 0.06
        bottom = _NOTE_LINE * len(note.splitlines()) + _MARGIN * bool(note)
        height, left = top + self._height + bottom, _MARGIN / WIDTH
        figure = self.figure
        figure.set_size_inches(scaled(WIDTH), scaled(height))  # all grows with the font
        rect = (left / 2, bottom / height, 1 - 1.5 * left, self._height / height)
        figure.set_layout_engine(ConstrainedLayoutEngine(rect=rect, wspace=0.05, hspace=0.04))
        figure.text(left, 1 - _MARGIN / height, title, va="top", size=scaled(11.5), weight="bold")
        figure.text(left, _MARGIN / height, note, va="bottom", size=SMALL, color=MUTED)
        if keys:
            place = {"loc": "upper left", "bbox_to_anchor": (left, 1 - (heading + 0.04) / height)}
            _legend(figure, keys, ncols=per_row, borderpad=0, borderaxespad=0, **place)

    def _frame_panels(self, title: str, notes: list[str], keys: Keys) -> None:
        """The size is the caller's, so the frame hangs on the first Axes and fits its cell."""
        host, room = self._hosts[0], fitting.cell(self._hosts[0])
        divided = self.axes is not self._hosts
        for panel in self.axes:
            fitting.cut_names(panel, room if divided else fitting.cell(panel))
        fitting.part_panels(self.axes)
        width, height = fitting.data_size(host)
        for panel in self.axes:
            fitting.fit_width(panel, fitting.panel_size(panel, width, height).width)
        reach = fitting.margins(host)
        if keys:
            _hang_legend(host, keys, width, room.height, reach.top)
        if len(self._hosts) == 1 and not host.get_title() and not host.get_title("left"):
            size = min(scaled(9.5), 72 * width / 16)
            look: dict[str, Any] = {} if is_users("axes.titlesize") else {"size": size}
            pad = 5 + 72 * fitting.margins(host).top
            host.set_title(wrap(title, fitting.letters_in(width, 1.1 * size)), y=1, pad=pad, **look)
        _hang_note(host, notes, width, room.height, reach.bottom)
        fitting.part_panels(self.axes)
        height = fitting.data_size(host)[1]
        for panel in self.axes:
            fitting.fit_height(panel, fitting.panel_size(panel, width, height).height)
        fitting.part_panels(self.axes)
        fitting.shrink_into_cells(self._hosts)


def _hang_legend(ax: Axes, keys: Keys, width: float, height: float, above: float) -> None:
    """Above the Axes, and smaller until it takes no more than a fifth of the height."""
    usual = FontProperties(size=mpl.rcParams["legend.fontsize"]).get_size_in_points()
    for size in (usual, 0.85 * usual, 0.7 * usual):
        room = fitting.letters_in(width, size)
        labels = short_names(keys, max(room - _HANDLE_LETTERS, _HANDLE_LETTERS))
        per_row = _keys_per_row(labels, room)
        if math.ceil(len(keys) / per_row) * 1.5 * size / 72 < height / 5:
            break
    lift = ScaledTranslation(0, above, ax.figure.dpi_scale_trans)
    place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "bbox_transform": ax.transAxes + lift}
    keys = dict(zip(labels, keys.values(), strict=True))
    _legend(ax, keys, ncols=per_row, fontsize=size, borderpad=0, **place)


def _hang_note(ax: Axes, notes: list[str], width: float, height: float, below: float) -> None:
    size = scaled(7.5)
    note = wrap(" ".join(notes), letters := fitting.letters_in(width, size))
    if (note.count("\n") + 1) * 1.2 * size / 72 > _NOTE_SHARE * height:
        note = wrap(" ".join(filter(_LEFT_OUT.match, notes)), letters)
    if note:
        look: dict[str, Any] = {"va": "top", "size": size, "color": MUTED}
        ax.annotate(note, (0, 0), (0, -4 - 72 * below), "axes fraction", "offset points", **look)


def root_figure(drawn: Axes | Figure) -> Figure:
    """The whole figure, also for Axes that lie in a subfigure."""
    return drawn.figure.canvas.figure


def _marks(ax: Axes) -> list[Artist]:
    return [*ax.lines, *ax.collections, *ax.patches, *ax.texts]


def _adopt(ax: Axes) -> None:
    """The texts of the caller's Axes were made before the theme, and would read names as maths."""
    fonts = mpl.rcParams["font.family"]
    ax.tick_params(labelfontfamily=fonts, grid_color=mpl.rcParams["grid.color"])
    ax.set_axisbelow(mpl.rcParams["axes.axisbelow"])
    for text in set(ax.findobj(Text)) - set(ax.texts):
        text.set(parse_math=False, fontfamily=fonts)


def _new_figure(own_size: bool) -> Figure:
    if offscreen.get():
        return FigureCanvasAgg(Figure()).figure
    from matplotlib import pyplot

    return pyplot.figure(layout=None if own_size else "constrained")


def _grid(figure: Figure, panels: int, columns: int, options: dict[str, Any]) -> list[Axes]:
    axes = list(
        figure.subplots(math.ceil(panels / columns), columns, squeeze=False, **options).flat
    )
    for at in range(panels, len(axes)):
        axes[at - columns].tick_params(labelbottom=True)
        axes[at].remove()
    return axes[:panels]


def _given(ax: Panels, panels: int) -> list[Axes]:
    axes: list[Axes] = list(np.ravel(np.array(ax, dtype=object)))
    if len(axes) not in (1, panels):
        raise InputError(
            f"This figure has {panels} panel(s), but `ax` holds {len(axes)} Axes. "
            "Pass one for each panel, or a single one to be divided."
        )
    for panel in axes:
        _adopt(panel)
    return axes


def _legend(owner: Axes | Figure, keys: Keys, **options: Any) -> None:
    # Labels are set afterwards, because matplotlib drops those that start with an underscore.
    legend = owner.legend(list(keys.values()), ["key"] * len(keys), **options)
    for text, label in zip(legend.get_texts(), keys, strict=True):
        text.set_text(label)


def _keys_per_row(labels: list[str], room: int) -> int:
    widths = [width_of(label) + _HANDLE_LETTERS for label in labels]
    for count in range(len(widths), 1, -1):
        even = math.ceil(len(widths) / math.ceil(len(widths) / count))
        if sum(part.max() for part in np.array_split(widths, even)) <= room:
            return even
    return 1
