"""The description of one column."""

from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["numeric", "categorical", "boolean", "date", "identifier", "text", "constant"]
Form = Literal["number", "clock", "date", "boolean", "level"]

_USUAL_FORMS: dict[Kind, Form] = {"numeric": "number", "date": "date", "boolean": "boolean"}

# So many different words may stand for "missing" among numbers or dates.
FEW_WORDS = 5


@dataclass(frozen=True)
class Column:
    """What a column is, and what must be remembered to read more of its cells the same way.

    `form` is how cells are parsed, where `kind` does not imply it: an identifier can be a number.
    `decimal` and `date_order` settle cells such as 1,234 and 01/02/2024, and `unit` may follow
    a number. `booleans` holds the user's words for false and true. `has_strays` says that
    some cells were unreadable, and `stray_share` how many more are no surprise.
    """

    name: str
    kind: Kind
    used: bool = True
    missing: int = 0
    note: str = ""
    form: Form | None = None
    decimal: str | None = None
    unit: str = ""
    date_order: str | None = None
    booleans: tuple[str, ...] = ("False", "True")
    has_strays: bool = False
    stray_share: float = 0.0

    @property
    def parsed_as(self) -> Form:
        return self.form or _USUAL_FORMS.get(self.kind, "level")


def set_aside(column: Column, reason: str, kind: Kind | None = None) -> Column:
    """The column unused, with its cells parsed as before."""
    note = f"Set aside: {reason}"
    return replace(column, kind=kind or column.kind, used=False, form=column.parsed_as, note=note)


def counted(count: int, noun: str) -> str:
    """`1 cell` or `2,000 cells`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
