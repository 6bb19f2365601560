"""A figure as an SVG and a PNG, both from one pass over its artists."""

import io
import math
import re
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, Tick
from matplotlib.backend_bases import FigureCanvasBase, GraphicsContextBase, RendererBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, NullLocator
from matplotlib.transforms import Affine2D, Bbox, Transform, TransformedPath
from PIL import Image

from gandalf_explain.plots.axes import RoundTicks
from gandalf_explain.plots.sheet import offscreen, root_figure

DPI = 150
_POINTS_PER_INCH, _CSS_PIXELS_PER_INCH = 72, 96
_PIXELS_PER_POINT = DPI / _POINTS_PER_INCH
# Unhinted letters have the widths in the PNG that the layout measured for the SVG.
_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gandalf-explain",
    "text.hinting": "no_hinting",
    "figure.dpi": _POINTS_PER_INCH,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_ROOT_STYLE = "font-family: Arial, 'Liberation Sans', Helvetica, sans-serif; stroke-linejoin: round"
# Each pattern starts at a tag, and a name's "<" is escaped, so none can match inside a name.
_SLIMMING = (
    (r"(?s)\A.*?<svg ", f'<svg style="{_ROOT_STYLE}" '),
    (r"(?s)<style .*?</style>", ""),
    (r'(<text [^>]*?)font-family: [^;"]*', r"\1white-space: pre"),
    (r"\n *", "\n"),
)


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
        width, height = figure.get_size_inches()
        both = _Canvas(figure).get_renderer()
        _lay_out_once(figure)
        mixed: Any = MixedModeRenderer(figure, width, height, DPI, both)
        figure.draw(mixed)
        size = round(width * _CSS_PIXELS_PER_INCH), round(height * _CSS_PIXELS_PER_INCH)
        return Picture(both.svg(), both.png() if png else b"", *size)


@contextmanager
def _isolated() -> Iterator[None]:
    token = offscreen.set(True)
    try:
        with style.context(["default", _SETTINGS]), warnings.catch_warnings():
            # A letter that no installed font has is a box in the PNG, but whole in the SVG.
            warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from|Matplotlib currently does")
            warnings.filterwarnings("ignore", "No installed font")
            yield
    finally:
        offscreen.reset(token)


def _lay_out_once(figure: Figure) -> None:
    for ax in figure.findobj(Axes):
        ax.spines[:].set_in_layout(False)  # They lie on the edges, but would ask for the ticks.
        for axis in filter(_is_settled, (ax.xaxis, ax.yaxis) if ax.axison else ()):
            ax.add_artist(_SettledAxis(axis))
            axis.set_visible(False)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine("none")
    # The solver's last digits vary from run to run, and an SVG's ids are hashes of them.
    for ax in figure.axes:
        ax.set_position(Bbox(ax.get_position(original=True).get_points().round(6)))


def _is_settled(axis: Axis) -> bool:
    """Whether its ticks do not depend on its length, and it has nothing else but a label."""
    return (
        axis.get_visible()
        and isinstance(axis.get_major_locator(), FixedLocator | RoundTicks | NullLocator)
        and isinstance(axis.get_minor_locator(), NullLocator)
        and not axis.get_major_formatter().get_offset()
    )


class _SettledAxis(Artist):
    """Stands in for an axis, which would work out and measure its ticks again at every use."""

    def __init__(self, axis: Axis) -> None:
        super().__init__()
        self.set(zorder=axis.get_zorder(), clip_on=False)
        low, high = sorted(axis.get_view_interval())
        slack = 1e-10 * (high - low)
        ticks = [t for t in _updated_ticks(axis) if low - slack <= t.get_loc() <= high + slack]
        self._parts: list[Artist] = []
        # Each text with the box that it takes around its anchor.
        self._boxes: list[tuple[Text, np.ndarray]] = []
        for tick in ticks:
            marks = [line for line in (tick.tick1line, tick.tick2line) if line.get_markersize()]
            self._parts += [tick.gridline, *marks]
            for label in (tick.label1, tick.label2):
                if label.get_visible() and label.get_text():
                    self._add(label)
        if axis.get_label_text():
            self._add_label(axis)

    def _add(self, text: Text) -> None:
        self._parts.append(text)
        self._boxes.append((text, text.get_window_extent().get_points() - _anchor(text)))

    def _add_label(self, axis: Axis) -> None:
        """Beyond the ticks. Its length is left out of the layout, which could not help with it."""
        side, ax = axis.get_label_position(), axis.axes
        across, far = int(side in ("bottom", "top")), int(side in ("top", "right"))
        whole = Bbox.union([ax.bbox, self.get_tightbbox() or ax.bbox])
        place, shift = np.full(2, 0.5), np.zeros(2)
        place[across] = far
        shift[across] = (whole.get_points() - ax.bbox.get_points())[far, across]
        shift[across] += axis.labelpad if far else -axis.labelpad
        axis.set_label_coords(place[0], place[1], ax.transAxes + Affine2D().translate(*shift))
        self._add(axis.label)
        self._boxes[-1][1][:, 1 - across] = (-0.5, 0.5)

    def get_tightbbox(self, renderer: Any = None) -> Bbox | None:
        corners = np.reshape([box + _anchor(text) for text, box in self._boxes], (-1, 2))
        return Bbox([corners.min(axis=0), corners.max(axis=0)]) if len(corners) else None

    def draw(self, renderer: RendererBase) -> None:
        for part in self._parts:
            part.draw(renderer)


def _updated_ticks(axis: Axis) -> list[Tick]:
    axis.get_majorticklabels()  # which moves the ticks to their places
    return axis.get_major_ticks()


def _anchor(text: Text) -> np.ndarray:
    return text.get_transform().transform(text.get_unitless_position())


class _Canvas(FigureCanvasBase):
    """Makes the layout measure with the renderer that then draws."""

    def __init__(self, figure: Figure) -> None:
        super().__init__(figure)
        self._both = _TwoFormats(*figure.get_size_inches())

    def get_renderer(self) -> "_TwoFormats":
        return self._both


class _TwoFormats(RendererBase):
    """Hands each mark, which comes in points, to the SVG as it is and to the PNG in pixels."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__()
        self._size = width * _POINTS_PER_INCH, height * _POINTS_PER_INCH
        self._text = io.StringIO()
        self._svg = RendererSVG(*self._size, self._text, image_dpi=DPI, metadata=_NO_METADATA)
        self._agg = RendererAgg(int(width * DPI), int(height * DPI), DPI)
        self._to_pixels = Affine2D().scale(_PIXELS_PER_POINT)

    def svg(self) -> str:
        """Without what would clash when several stand in one page, and with one font list."""
        self._svg.finalize()
        svg = self._text.getvalue()
        for pattern, replacement in _SLIMMING:
            svg = re.sub(pattern, replacement, svg)
        return svg

    def png(self) -> bytes:
        """Pillow tries each row filter, which takes twice as long and gives larger files here."""
        image = Image.fromarray(np.asarray(self._agg.buffer_rgba()))
        rows = np.frombuffer(image.tobytes("raw", "RGB"), np.uint8).reshape(image.height, -1)
        chunks = (
            b"IHDR" + struct.pack(">2I5B", *image.size, 8, 2, 0, 0, 0),  # 8 bits each of RGB
            b"pHYs" + struct.pack(">2IB", *[round(DPI / 0.0254)] * 2, 1),  # pixels a metre
            b"IDAT" + zlib.compress(np.pad(rows, ((0, 0), (1, 0))).data, 2),  # 0 is no filter
            b"IEND",
        )
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    def draw_path(self, gc: Any, path: Path, transform: Transform, rgbFace: Any = None) -> None:
        self._svg.draw_path(gc, path, transform, rgbFace)
        self._agg.draw_path(self._clipped(gc), path, self._scaled(transform), rgbFace)

    def draw_markers(
        self,
        gc: Any,
        marker_path: Path,
        marker_trans: Transform,
        path: Path,
        trans: Transform,
        rgbFace: Any = None,
    ) -> None:
        self._svg.draw_markers(gc, marker_path, marker_trans, path, trans, rgbFace)
        marker, places = self._scaled(marker_trans), self._scaled(trans)
        self._agg.draw_markers(self._clipped(gc), marker_path, marker, path, places, rgbFace)

    def draw_path_collection(self, gc: Any, *marks: Any, **looks: Any) -> None:
        self._svg.draw_path_collection(gc, *marks, **looks)
        whole, paths, each, offsets, places, *rest = marks
        scaled = self._scaled(whole), paths, each, offsets, self._scaled(places)
        self._agg.draw_path_collection(self._clipped(gc), *scaled, *rest, **looks)

    def draw_quad_mesh(self, gc: Any, *marks: Any, **looks: Any) -> None:
        self._svg.draw_quad_mesh(gc, *marks, **looks)
        whole, columns, rows, corners, offsets, places, *rest = marks
        scaled = self._scaled(whole), columns, rows, corners, offsets, self._scaled(places)
        self._agg.draw_quad_mesh(self._clipped(gc), *scaled, *rest, **looks)

    def draw_image(self, gc: Any, x: float, y: float, im: Any, transform: Any = None) -> None:
        """The image has the PNG's resolution already."""
        self._svg.draw_image(gc, x, y, im)
        corner = round(x * _PIXELS_PER_POINT), round(y * _PIXELS_PER_POINT)
        self._agg.draw_image(self._clipped(gc), *corner, np.ascontiguousarray(im))

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        self._svg.draw_text(gc, x, y, s, prop, angle, ismath, mtext)
        ink, left, below = _lettering(s, prop.copy(), angle, ismath, gc.get_rgb())
        across, down = round(x * _PIXELS_PER_POINT), round(y * _PIXELS_PER_POINT)
        self._agg.draw_image(self._clipped(gc), across - left, self._agg.height - down - below, ink)

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: Any
    ) -> tuple[float, float, float]:
        return _measured(s, prop.copy(), ismath)

    def get_canvas_width_height(self) -> tuple[float, float]:
        return self._size

    def get_image_magnification(self) -> float:
        return _PIXELS_PER_POINT

    def _scaled(self, transform: Transform) -> Affine2D:
        return Affine2D(self._to_pixels.get_matrix() @ transform.get_matrix())

    def _clipped(self, gc: Any) -> GraphicsContextBase:
        """The same pen, with its clipping in pixels. Agg scales widths and dashes by itself."""
        box, (path, transform) = gc.get_clip_rectangle(), gc.get_clip_path()
        scaled = self._agg.new_gc()
        scaled.copy_properties(gc)
        if box is not None:
            scaled.set_clip_rectangle(Bbox(box.get_points() * _PIXELS_PER_POINT))
        if path is not None and transform is not None:
            scaled.set_clip_path(TransformedPath(path, self._scaled(transform)))
        return scaled


@lru_cache(maxsize=4_096)
def _measured(text: str, font: FontProperties, ismath: Any) -> tuple[float, float, float]:
    """Names and numbers recur from figure to figure."""
    return text_to_path.get_text_width_height_descent(text, font, ismath)


@lru_cache(maxsize=512)
def _lettering(
    text: str, font: FontProperties, angle: float, ismath: Any, colour: Any
) -> tuple[np.ndarray, int, int]:
    """A text's pixels from the bottom up, and how far they reach left of its start and below it."""
    width, height, _ = _measured(text, font, ismath)
    # A dash is flat, but stands well above the baseline.
    margin = math.ceil(_PIXELS_PER_POINT * max(height, font.get_size_in_points())) + 2
    length = _PIXELS_PER_POINT * width
    across, up = (round(length * f(math.radians(angle))) for f in (math.cos, math.sin))
    left, below = margin + max(0, -across), margin + max(0, -up)
    paper = RendererAgg(abs(across) + 2 * margin, abs(up) + 2 * margin, DPI)
    pen = paper.new_gc()
    pen.set_foreground(colour)
    paper.draw_text(pen, left, paper.height - below, text, font, angle, ismath)
    return np.asarray(paper.buffer_rgba())[::-1].copy(), left, below
