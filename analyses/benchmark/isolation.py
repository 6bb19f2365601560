"""What a measurement's own process runs."""

import os
import pkgutil
from typing import Any

from gandalf_explain.core import progress


def call(folder: str, function: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Call `module:function` quietly, in the folder where the measurements keep their files."""
    measure = pkgutil.resolve_name(f"analyses.benchmark.{function}")
    os.chdir(folder)
    with progress.showing(False):
        return measure(*arguments, **options)
