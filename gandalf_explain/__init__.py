"""Train GANDALF and XGBoost on a table, explain both, and test the explanations."""

import lazy_loader

from gandalf_explain.core import __version__ as __version__

# The public names are in __init__.pyi. They load on first use, so that the command's help needs
# neither torch nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
