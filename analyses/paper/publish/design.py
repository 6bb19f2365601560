"""Figure 11: the paper's design choices, each against its plain alternative."""

import pandas as pd
from matplotlib.figure import Figure

from analyses.paper.publish.claims import Claim, better, by_split, standings
from analyses.paper.publish.page import Frames, Page, Picture, panels, summary
from gandalf_explain.plots.style import BLUE, CRIMSON, GREY, INK

_PAIRS = {
    ("GFLU", "an MLP"): ("gandalf_single", "mlp"),
    ("t-softmax", "softmax"): ("gandalf_single", "softmax"),
    ("entmax", "softmax"): ("entmax", "softmax"),
    ("sparsemax", "softmax"): ("sparsemax", "softmax"),
    ("Beta initialisation", "normal"): ("gandalf_single", "normal_init"),
}
_SPEED_CLAIM = Claim(
    "t-softmax is nearly as fast as softmax, unlike entmax and sparsemax",
    "Section 3.1.1: no figure",
    "",
    "not tested: a mask is computed once a batch, and the studies time nothing",
)
_COLOURS = {1: BLUE, 0: GREY, -1: CRIMSON}
_METHOD = """\
Every model is one network with default settings, and each pair shares its split and seed. The \
MLP puts two ReLU layers of 128 units in the place of the stages; its inputs (with categories \
one-hot), head, optimiser, schedule and stopping rule are GANDALF's. Differences are in points \
of accuracy or R², with the standard deviation over splits."""
_CAPTION = "Blue is ahead, grey level and red behind. Whiskers are standard errors over splits."


def page(frames: Frames) -> Page:
    test, validation = (_differences(frames["scores"], rows) for rows in ("test", "validation"))
    paper = "Fig. 11: a gain on most of 7 tables"
    claims = [better(f"{a} scores higher than {b}", paper, test[f"{a} − {b}"]) for a, b in _PAIRS]
    return Page(
        [*claims, _SPEED_CLAIM],
        [
            _METHOD,
            Picture("figure11", _CAPTION, _draw, test.dropna(how="all")),
            "On test rows:",
            summary(test),
            "On validation rows, by which defaults are chosen:",
            summary(validation),
        ],
    )


def _differences(scores: pd.DataFrame, rows: str) -> pd.DataFrame:
    points = by_split(scores, "model", rows, sorted({m for pair in _PAIRS.values() for m in pair}))
    return pd.DataFrame({" − ".join(key): points[a] - points[b] for key, (a, b) in _PAIRS.items()})


def _draw(differences: pd.DataFrame) -> Figure:
    tables = differences.index.get_level_values("table").unique()
    title = "What each design choice adds to the test score"
    figure, axes = panels(title, 1, len(_PAIRS), 1.6 + 0.3 * len(tables), sharey=True, sharex=True)
    for ax, pair in zip(axes, differences, strict=True):
        found = standings(differences[pair]).reindex(tables)
        colours = [_COLOURS[standing] for standing in found["standing"].fillna(0)]
        ax.barh(tables, found["mean"].fillna(0), xerr=found["sem"].fillna(0), color=colours)
        ax.axvline(0, color=INK, linewidth=0.8)
        ax.set(title=pair.replace(" − ", "\nagainst "), xlabel="Points")
    axes[0].invert_yaxis()
    return figure
