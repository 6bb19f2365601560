"""A figure with its words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Exhibit:
    """`reading` says how to read the figure, and `finding` what it shows for these results.

    `name` is the stem of its files, so it never holds a user's text. `tables` names the tables
    with its numbers. `option` labels it in a picker among figures of the same kind.
    """

    name: str
    title: str
    reading: str
    finding: str
    tables: tuple[str, ...]
    draw: Callable[..., Any]
    option: str = ""
