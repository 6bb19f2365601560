"""Figures: one a function, a result in, Axes or a Figure out.

Without `ax` a function opens a pyplot figure, which shows and saves as any other. A figure with
one panel takes and returns Axes. One that can have several returns the Figure, and takes as `ax`
either one Axes for each panel or a single one to divide. Labels are fitted to the room that `ax`
has, and whatever the user has changed in rcParams overrules the theme.
"""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that a report's sentences need no
# matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
