"""Whether a change to one setting would make better defaults."""

import pandas as pd

from analyses.paper.publish.claims import NOT_IN_PAPER, better, by_split
from analyses.paper.publish.page import Frames, Page, summary

_METHOD = """\
Each model differs from the defaults in one of the settings that tuning searches, and shares their \
split and seed. A figure is the percentage by which the change lowers the validation loss (log \
loss or squared error), with the standard deviation over splits. Test rows play no part. A change \
becomes the default when its verdict is "holds"."""


def page(frames: Frames) -> Page:
    rows = frames["losses"]
    changes = [name for name in rows["change"].unique() if name != "defaults"]
    losses = by_split(rows, "change", "loss", ["defaults", *changes])
    gains: pd.DataFrame = 100 * (1 - losses[changes].div(losses["defaults"], axis=0))
    claim = "`{}` gives a lower validation loss than the defaults (a point is 1% of the loss)"
    return Page(
        [better(claim.format(name), NOT_IN_PAPER, gains[name]) for name in changes],
        [_METHOD, summary(gains.rename(columns="`{}`".format), 1)],
    )
