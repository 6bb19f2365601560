"""The look that all figures share. Colours are safe for colour-blind readers."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import matplotlib as mpl
import seaborn as sns
from matplotlib.font_manager import fontManager

P = ParamSpec("P")
R = TypeVar("R")

INK, MUTED, GREY, FAINT = "#1f2933", "#5b6672", "#9aa3ad", "#e6e9ed"
BLUE, ORANGE, GREEN, RED, PINK, BROWN, _, _, _, SKY = sns.color_palette("colorblind").as_hex()
CRIMSON, PURPLE = "#c2255c", "#5f3d9c"
SMALL = 8.5

# White is kept for cells that are exactly zero, so these scales start from a tint.
GREENS = sns.blend_palette(["#e9f6ef", "#7cc8a4", "#12855f", "#06402e"], as_cmap=True)
BLUES = sns.blend_palette(["#e8f1f9", "#7db4dc", BLUE, "#06365a"], as_cmap=True)
PURPLES = sns.blend_palette(["#f1edf8", "#b3a0d8", PURPLE, "#2e1a55"], as_cmap=True)
LOW_TO_HIGH = sns.blend_palette(["#1c8fe0", "#8a63b8", "#e81f5c"], as_cmap=True)
DOWN_TO_UP = sns.blend_palette([BLUE, "#f8f8f8", CRIMSON], as_cmap=True)


class Pen(NamedTuple):
    """A series is told apart by its marker and dashes as well as by its colour."""

    color: str
    marker: str = "o"
    linestyle: str = "-"

    def line(self, **changes: Any) -> dict[str, Any]:
        """Keyword arguments for `Axes.plot`."""
        return {**self._asdict(), **changes}


SERIES_PENS = (
    Pen(BLUE, "o"),
    Pen(ORANGE, "s"),
    Pen(GREEN, "^"),
    Pen(PINK, "D"),
    Pen(INK, "v", "--"),
    Pen(SKY, "P", "--"),
    Pen(RED, "X", "--"),
    Pen(PURPLE, "*", ":"),
)
_OTHER_PENS = (Pen(PURPLE, "*"), Pen(PINK, "h"), Pen(INK, "<"), Pen(CRIMSON, ">"))
_PENS = {
    "gandalf": Pen(BLUE, "o"),
    "xgboost": Pen(ORANGE, "s", "--"),
    "mask": Pen(GREEN, "o"),
    "shapley": Pen("#06365a", "o"),
    "gradient_shap": Pen(BLUE, "D"),
    "deep_lift": Pen(SKY, "^"),
    "xgboost_shapley": Pen("#a85a00", "o", "--"),
    "xgboost_shap": Pen(ORANGE, "v", "--"),
    "xgboost_gain": Pen(RED, "s", "--"),
    "xgboost_total_gain": Pen("#8c4a12", "P", "--"),
    "xgboost_weight": Pen(BROWN, "X", ":"),
    "xgboost_cover": Pen("#b8a100", "d", ":"),
}

# The first has Arial's measures, which browsers share. The others fill in the letters it lacks.
_TEXT_FONTS = ("Arial", "Liberation Sans", "Arimo")
_EAST_ASIAN_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Source Han Sans", "Arial Unicode MS"),
    *("Hiragino Sans", "Microsoft YaHei", "Yu Gothic", "WenQuanYi Zen Hei", "IPAGothic"),
)
_THEME: dict[str, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": INK,
    "font.size": 9.5,
    "axes.facecolor": "white",
    "axes.edgecolor": GREY,
    "axes.grid": False,
    "axes.axisbelow": True,
    "axes.labelcolor": MUTED,
    "axes.labelsize": 9.5,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "grid.color": FAINT,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    **{f"{axis}tick.color": GREY for axis in "xy"},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
    **{f"{axis}tick.labelsize": 9 for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
}


def pens_of(keys: list[str]) -> dict[str, Pen]:
    """A pen for each model or ranking. The toolkit's own keep theirs from figure to figure."""
    others = [key for key in keys if key not in _PENS]
    spare = {key: _OTHER_PENS[at % len(_OTHER_PENS)] for at, key in enumerate(others)}
    return {key: _PENS.get(key) or spare[key] for key in keys}


def themed(plot: Callable[P, R]) -> Callable[P, R]:
    """Apply the theme while `plot` runs.

    `rc_context` would also undo what a notebook's backend sets when the first figure opens, and
    later figures would stay hidden. So only the theme's own settings are put back.
    """

    @wraps(plot)
    def draw(*args: P.args, **kwargs: P.kwargs) -> R:
        settings: Any = mpl.rcParams
        theme = {**_THEME, "font.family": _installed_fonts()}
        before = {key: settings[key] for key in theme}
        settings.update(theme)
        try:
            return plot(*args, **kwargs)
        finally:
            settings.update(before)

    return draw


def letters(count: int) -> int:
    """How many letters fit where `count` of DejaVu Sans do, which is the widest font used."""
    return count if _installed_fonts()[0] == "DejaVu Sans" else round(1.13 * count)


@cache
def _installed_fonts() -> list[str]:
    """Naming a font that is absent would log a warning for every label."""
    installed = set(fontManager.get_font_names())
    text = [font for font in _TEXT_FONTS if font in installed]
    east_asian = [font for font in _EAST_ASIAN_FONTS if font in installed]
    return [*text[:1], "DejaVu Sans", *east_asian[:1]]
