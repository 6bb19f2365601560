"""What surrounds a figure's data (panels, title, legend and footnote), and the figure as a file."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import Bbox, ScaledTranslation

from gandalf_explain.core.errors import InputError
from gandalf_explain.plots.style import MUTED, SMALL, letters
from gandalf_explain.plots.text import width_of, wrap

Panels = Axes | Sequence[Axes] | np.ndarray | None
Keys = Mapping[str, Artist]

# Sizes are in inches, and the widths of texts in letters.
WIDTH = 6.4
_MARGIN = 0.1
_TITLE_LINE, _KEY_LINE, _NOTE_LINE = 0.21, 0.2, 0.15
_TITLE_LETTERS, _KEY_LETTERS, _NOTE_LETTERS, _HANDLE_LETTERS = 60, 91, 98, 8

offscreen: ContextVar[bool] = ContextVar("offscreen", default=False)
DPI = 150
_CSS_PIXELS_PER_INCH = 96
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "gandalf-explain"}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_ROOT_STYLE = "font-family: Arial, 'Liberation Sans', Helvetica, sans-serif; stroke-linejoin: round"
# Each pattern starts at a tag, and a name's "<" is escaped, so none can match inside a name.
_SLIMMING = (
    (r"(?s)\A.*?<svg ", f'<svg style="{_ROOT_STYLE}" '),
    (r"(?s)<style .*?</style>", ""),
    (r'<g id="[^"]*"', "<g"),
    (r'(<text [^>]*?)font-family: [^;"]*', r"\1white-space: pre"),
    (r"\n *", "\n"),
)


class Sheet:
    """The panels to draw on: the caller's `ax`, or those of a new figure.

    A new figure belongs to pyplot, so that it shows as any other does, unless `offscreen` is set.
    `height` is that of the panels with their labels; `finish` adds room for the rest.
    """

    def __init__(
        self, ax: Panels, height: float, panels: int = 1, per_row: int | None = None, **grid: Any
    ) -> None:
        self._height, self._owned = height, ax is None
        columns = min(per_row or panels, panels)
        if ax is None:
            self.figure = _new_figure(height)
            self.axes = _grid(self.figure, panels, columns, grid)
        else:
            self.axes = _given(ax, panels, columns)
            self.figure = root_figure(self.axes[0])
        for panel in self.axes:
            sns.despine(ax=panel, left=True)

    @property
    def ax(self) -> Axes:
        return self.axes[0]

    def finish(self, title: str, *notes: str, keys: Keys | None = None) -> None:
        """Add the title, the legend and a footnote made of `notes`."""
        note = " ".join(filter(None, notes))
        if self._owned:
            title, note = wrap(title, letters(_TITLE_LETTERS)), wrap(note, letters(_NOTE_LETTERS))
            self._frame_figure(title, note, keys or {})
        else:
            self._frame_panels(title, note, keys or {})

    def _frame_figure(self, title: str, note: str, keys: Keys) -> None:
        """The frame's size is counted, not measured, which keeps it out of the costly layout."""
        per_row = _keys_per_row(list(keys), WIDTH)
        heading = _MARGIN + _TITLE_LINE * len(title.splitlines())
        top = heading + _KEY_LINE * math.ceil(len(keys) / per_row) + 0.06
        bottom = _NOTE_LINE * len(note.splitlines()) + _MARGIN * bool(note)
        height, left = top + self._height + bottom, _MARGIN / WIDTH
        figure = self.figure
        figure.set_size_inches(WIDTH, height)
        rect = (left / 2, bottom / height, 1 - 1.5 * left, self._height / height)
        figure.set_layout_engine(ConstrainedLayoutEngine(rect=rect, wspace=0.05, hspace=0.04))
        figure.text(left, 1 - _MARGIN / height, title, va="top", size=11.5, weight="bold")
        figure.text(left, _MARGIN / height, note, va="bottom", size=SMALL, color=MUTED)
        if keys:
            place = {"loc": "upper left", "bbox_to_anchor": (left, 1 - (heading + 0.04) / height)}
            _legend(figure, keys, ncols=per_row, borderpad=0, borderaxespad=0, **place)

    def _frame_panels(self, title: str, note: str, keys: Keys) -> None:
        """The figure is the caller's, so the frame hangs on the first panel."""
        ax = self.ax
        inches = ax.bbox.width / self.figure.dpi
        if keys:
            per_row = _keys_per_row(list(keys), inches)
            lift = ScaledTranslation(0, _inches_above(ax), self.figure.dpi_scale_trans)
            place = {"bbox_to_anchor": (0, 1), "bbox_transform": ax.transAxes + lift}
            _legend(ax, keys, loc="lower left", ncols=per_row, borderpad=0, **place)
        if len(self.axes) == 1 and not ax.get_title():
            ax.set_title(wrap(title, int(13 * inches)), pad=6 + 72 * _inches_above(ax))
        if note:
            wrapped = wrap(note, int(16 * inches))
            look: dict[str, Any] = {"va": "top", "size": SMALL, "color": MUTED}
            ax.annotate(wrapped, (0, 0), (0, -5), (ax, ax.xaxis.label), "offset points", **look)


def root_figure(drawn: Axes | Figure) -> Figure:
    """The whole figure, also for Axes that lie in a subfigure."""
    return drawn.figure.canvas.figure


def _inches_above(ax: Axes) -> float:
    """How far titles, ticks and legends already reach above a panel."""
    whole = ax.get_tightbbox() or ax.bbox
    return max(whole.y1 - ax.bbox.y1, 0) / ax.figure.dpi


def _adopt(ax: Axes) -> None:
    """The texts of the caller's Axes were made before the theme, and would read names as maths."""
    fonts = mpl.rcParams["font.family"]
    ax.tick_params(labelfontfamily=fonts)
    for text in ax.findobj(Text):
        text.set(parse_math=False, fontfamily=fonts)


def _new_figure(height: float) -> Figure:
    if offscreen.get():
        return FigureCanvasAgg(Figure((WIDTH, height), facecolor="white")).figure
    from matplotlib import pyplot

    return pyplot.figure(figsize=(WIDTH, height), facecolor="white")


def _grid(figure: Figure, panels: int, columns: int, options: dict[str, Any]) -> list[Axes]:
    axes = list(
        figure.subplots(math.ceil(panels / columns), columns, squeeze=False, **options).flat
    )
    for at in range(panels, len(axes)):
        axes[at - columns].tick_params(labelbottom=True)
        axes[at].remove()
    return axes[:panels]


def _given(ax: Panels, panels: int, columns: int) -> list[Axes]:
    axes: list[Axes] = list(np.ravel(np.array(ax, dtype=object)))
    if len(axes) == 1 < panels:
        return _divide(axes[0], panels, columns)
    if len(axes) != panels:
        raise InputError(
            f"This figure has {panels} panel(s), but `ax` holds {len(axes)} Axes. "
            "Pass one for each panel, or a single one to be divided."
        )
    for panel in axes:
        _adopt(panel)
    return axes


def _divide(ax: Axes, panels: int, columns: int) -> list[Axes]:
    """Fill the place of one Axes with several."""
    rows = math.ceil(panels / columns)
    ax.set_axis_off()
    width, height = 1 / (columns + 0.15 * (columns - 1)), 1 / (rows + 0.4 * (rows - 1))
    cells = [divmod(at, columns) for at in range(panels)]
    corners = [(1.15 * width * column, 1 - height - 1.4 * height * row) for row, column in cells]
    return [ax.inset_axes((x, y, width, height)) for x, y in corners]


def _legend(owner: Axes | Figure, keys: Keys, **options: Any) -> None:
    # Labels are set afterwards, because matplotlib drops those that start with an underscore.
    legend = owner.legend(list(keys.values()), ["key"] * len(keys), **options)
    for text, label in zip(legend.get_texts(), keys, strict=True):
        text.set_text(label)


def _keys_per_row(labels: list[str], inches: float) -> int:
    widths = [width_of(label) + _HANDLE_LETTERS for label in labels]
    room = letters(_KEY_LETTERS) * inches / WIDTH
    for count in range(len(widths), 1, -1):
        even = math.ceil(len(widths) / math.ceil(len(widths) / count))
        if sum(part.max() for part in np.array_split(widths, even)) <= room:
            return even
    return 1


@dataclass(frozen=True)
class Picture:
    """A drawn figure. `width` and `height` are in CSS pixels; `png` is empty when not asked for.

    The SVG keeps its text as text, so the reader's own fonts supply every alphabet.
    """

    svg: str
    png: bytes
    width: int
    height: int


def render(
    plot: Callable[..., Axes | Figure], /, *args: Any, png: bool = True, **kwargs: Any
) -> Picture:
    """Call `plot(*args, **kwargs)` away from pyplot, so that nothing shows or needs closing."""
    with _isolated():
        figure = root_figure(plot(*args, **kwargs))
        figure.set_dpi(DPI)
        canvas = FigureCanvasAgg(figure)
        _lay_out_once(figure)
        width, height = (round(side) for side in figure.get_size_inches() * _CSS_PIXELS_PER_INCH)
        pixels = _png(canvas) if png else b""
        return Picture(_svg(figure), pixels, width, height)


@contextmanager
def _isolated() -> Iterator[None]:
    token = offscreen.set(True)
    try:
        with style.context(["default", _SVG_SETTINGS]), warnings.catch_warnings():
            # A letter that no installed font has is a box in the PNG, but whole in the SVG.
            warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does")
            yield
    finally:
        offscreen.reset(token)


def _lay_out_once(figure: Figure) -> None:
    """`savefig` would lay the figure out again, and draw it twice, for each format."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine("none")
    # The solver's last digits vary from run to run, and an SVG's ids are hashes of them.
    for ax in figure.axes:
        ax.set_position(Bbox(ax.get_position(original=True).get_points().round(6)))


def _png(canvas: FigureCanvasAgg) -> bytes:
    file = io.BytesIO()
    canvas.print_png(file, metadata={"Software": None}, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def _svg(figure: Figure) -> str:
    """The SVG without what would clash when several stand in one page, and with one font list."""
    file = io.StringIO()
    FigureCanvasSVG(figure).print_svg(file, metadata=_NO_METADATA)
    svg = file.getvalue()
    for pattern, replacement in _SLIMMING:
        svg = re.sub(pattern, replacement, svg)
    return svg
