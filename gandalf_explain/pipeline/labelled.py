"""A table as it is read for a report: typed, with its target, weights, groups and times."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from gandalf_explain.core.errors import InputError, counted, unknown_name
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.missing import MissingValues
from gandalf_explain.data.samples import Rows, by_label, checked_weights, covers
from gandalf_explain.data.schema import Schema
from gandalf_explain.data.split import Origin
from gandalf_explain.data.table import load_table
from gandalf_explain.data.target import Target, count_hint, has_label
from gandalf_explain.pipeline.options import TableOptions

_ROLES = ("group", "time", "id_column")


@dataclass(frozen=True)
class LabelledTable:
    """The rows that have a target. `schema` describes the whole table, the target included.

    `options` are those that it was read with, including any that a fitted model remembers.
    `cells` are the rows before typing, and `template` the table as it was given, unless a file.
    """

    source: str
    frame: pd.DataFrame
    schema: Schema
    target: str
    weights: np.ndarray | None
    notes: tuple[str, ...]
    sha256: str
    options: TableOptions
    cells: pd.DataFrame
    template: Any

    @property
    def withheld(self) -> set[str]:
        """The columns that are no inputs because the user dropped them or gave them a role."""
        options = self.options
        named = {*options.drop, options.group, options.id_column, self.roles["weight"]}
        return {name for name in named if name is not None and name not in self.schema.used}

    @property
    def y(self) -> pd.Series:
        return self.frame[self.target]

    @property
    def roles(self) -> dict[str, str | None]:
        """The columns that weigh and split the rows, as an `Origin` records them."""
        weight = self.options.sample_weight
        named = weight if weight is None or isinstance(weight, str) else ""
        return {"weight": named, "group": self.options.group, "time": self.options.time}

    def clocks(self, codebook: Codebook, rows: np.ndarray) -> dict[str, pd.Series]:
        """Some rows' dates and numbers that are no input, and their index if it holds dates."""
        index, used = self.frame.index, (*codebook.schema.used, self.target)
        found = {str(index.name or "index"): index} if index.dtype.kind == "M" else {}
        found |= {n: c for n, c in self.frame.items() if c.dtype.kind in "Mf" and n not in used}
        return {name: pd.Series(cells).iloc[rows] for name, cells in found.items()}

    def column(self, name: str | None) -> pd.Series | None:
        return None if name is None else self.frame[self.schema[name].name]

    def features(self) -> Schema:
        if not (names := [name for name in self.schema.used if name != self.target]):
            raise InputError(
                f"No column is left to predict {self.target!r} from: each is dropped, constant, an "
                "identifier or free text. See `gandalf-explain inspect`, and --keep."
            )
        return self.schema.select(names)

    def rows(self, codebook: Codebook, target: Target) -> Rows:
        weights = None if self.weights is None else torch.from_numpy(self.weights)
        return Rows(codebook.values(self.frame), torch.from_numpy(target.encode(self.y)), weights)


def as_columns(
    table: Any, target: Any, test: Any, options: Mapping[str, Any]
) -> tuple[Any, str, Any, dict[str, Any]]:
    """Where a Series, an array or an index stands for a column, add it and pass its name on."""
    given = {"target": target} | {role: options.get(role) for role in _ROLES}
    for role, cells in given.items():
        if isinstance(table, pd.DataFrame) and cells is not None:
            table, given[role] = _with_column(table, role, cells)
            if isinstance(test, pd.DataFrame) and given[role] in (*test.index.names, "index"):
                test = _with_column(test, role, given[role])[0]
    return table, str(given.pop("target")), test, {**options, **given}


def _with_column(table: pd.DataFrame, role: str, cells: Any) -> tuple[pd.DataFrame, Any]:
    if isinstance(cells, pd.DataFrame) and cells.shape[1] == 1:
        cells = cells.iloc[:, 0]
    if isinstance(cells, pd.Series | pd.Index | np.ndarray):
        unnamed = "index" if cells is table.index else role
        name = own if (own := getattr(cells, "name", None)) is not None else unnamed
        if len(cells := by_label(cells, table.index, f"values for {role}")) != len(table):
            raise InputError(
                f"The {role} has {len(cells):,} values. Give {len(table):,}, one a row."
            )
    elif cells in table.columns or not (cells in table.index.names or cells == "index"):
        return table, cells
    else:
        name = cells
        cells = table.index.get_level_values(name if name in table.index.names else 0)
    column = pd.Series(cells).set_axis(table.index)
    if name in table.columns:
        if table[name].equals(column):
            return table, name
        raise InputError(
            f"The values for {role} differ from the table's column {name!r}. Add them to the "
            "table under a name of their own, and give that name."
        )
    table = table.copy(deep=False)
    table[name] = column.array
    return table, name


def remembering(options: TableOptions, name: str, target: Target) -> TableOptions:
    """The options with a fitted target's missing-value codes. A schema holds the columns' own."""
    missing = MissingValues.of(options.reading.missing_values)
    own = tuple((name, code) for code in target.missing_values)
    missing = replace(missing, by_column=(*missing.by_column, *own))
    return replace(options, reading=replace(options.reading, missing_values=missing))


def read_labelled(
    table: Any,
    target: str,
    options: TableOptions,
    schema: Schema | None = None,
    trained: Origin | None = None,
) -> LabelledTable:
    """`schema` holds the columns that a model already fixes, and `trained` their roles."""
    if target in options.drop:
        raise InputError(f"{target!r} is the target, so it cannot be dropped. Remove that --drop.")
    kinds = dict(options.columns or {})
    loaded = load_table(table, options.reading, kinds, options.drop, schema, target)
    frame, notes, known = loaded.frame, loaded.notes, has_label(loaded.frame[target])
    for name in (options.group, options.time, *options.drop, *kinds):
        if name is not None and str(name) not in frame:
            raise unknown_name("column", name, frame.columns)
    if remark := loaded.schema[target].note:
        notes += (f"The target {target}: {remark}",)
    inferred = not (schema or options.task or options.target_transform)
    if inferred and (hint := count_hint(frame[target])):
        notes += (hint,)
    if trained:
        options, remarks = _with_roles(options, trained, frame.columns)
        notes += remarks
    given, labels = options.sample_weight, frame.index
    if options.id_column is not None:
        ids = frame[loaded.schema[options.id_column].name]
        if covers(given, pd.Index(ids)) and not covers(given, labels):
            labels = pd.Index(ids)
        frame = frame.set_axis(_row_names(ids))
    if (
        np.ndim(given) == 1
        and isinstance(table, pd.DataFrame)
        and len(given) == len(table) > len(frame)
    ):
        # Rows with every cell missing are gone.
        given = np.asarray(by_label(given, table.index))[table.notna().any(axis=1)]
    weights = _weights(by_label(given, labels), frame, known)
    if not known.all():
        notes += (f"Left out: {counted(int((~known).sum()), 'row')} with no {target}.",)
    if weights is not None and not weights.all():
        notes += (f"Left out: {counted(int((weights == 0).sum()), 'row')} of weight zero.",)
        known = known.copy()
        known[known], weights = weights > 0, weights[weights > 0]
    is_file = isinstance(table, str | os.PathLike)
    return LabelledTable(
        source=Path(table).name if is_file else "",
        frame=frame if known.all() else frame[known],
        schema=loaded.schema if schema else _without_roles(loaded.schema, options),
        target=target,
        weights=weights,
        notes=notes,
        sha256=loaded.sha256,
        options=options,
        cells=loaded.cells if known.all() else loaded.cells[known],
        template=None if is_file else table,
    )


def read_test(test: Any, main: LabelledTable, features: Schema) -> LabelledTable:
    """A table of held-out rows, with the codes of the main one and, if it has them, weights."""
    options, weight = main.options, main.options.sample_weight
    # Two tables that both count their rows from 0 share labels, but not rows.
    labelled = isinstance(test, pd.DataFrame) and not test.index.isin(main.frame.index).any()
    if not isinstance(weight, str) and not (labelled and covers(weight, test.index)):
        weight = None
    missing = MissingValues.of(options.reading.missing_values)
    needed = (main.target, options.id_column, main.roles["weight"], *features.used)
    missing = replace(missing, by_column=tuple(p for p in missing.by_column if p[0] in needed))
    reading = replace(options.reading, missing_values=missing)
    plain = TableOptions(sample_weight=weight, id_column=options.id_column, reading=reading)
    if isinstance(weight, str):
        remembered = Origin("", "", np.empty(0), weight=weight)
        return read_labelled(
            test, main.target, replace(plain, sample_weight=None), features, remembered
        )
    other = read_labelled(test, main.target, plain, features)
    if main.weights is None or other.weights is not None:
        return other
    note = "Its rows have no weights, so they count alike. Put weights in a column of both tables."
    return replace(other, notes=(*other.notes, note))


def _with_roles(
    options: TableOptions, trained: Origin, columns: pd.Index
) -> tuple[TableOptions, tuple[str, ...]]:
    """What the user leaves open is as it was in training, where the table has the column."""
    notes: list[str] = []
    remembered: dict[str, Any] = {}
    roles = {"sample_weight": trained.weight, "group": trained.group, "time": trained.time}
    for role, name in roles.items():
        if name is None or getattr(options, role) is not None:
            continue
        what = f"--{role.removeprefix('sample_')} {name}"
        if not name:
            notes.append("Training had sample weights that were no column. Pass them again.")
        elif name in columns:
            remembered[role] = name
            notes.append(f"As in training, {what} applies.")
        else:
            notes.append(
                f"Training had {what}, but this table has no such column, so it is left out."
            )
    return replace(options, **remembered), tuple(notes)


def _row_names(cells: pd.Series) -> pd.Index:
    text = cells.astype(str)
    return pd.Index(text.str.removesuffix(".0") if cells.dtype.kind == "f" else text)


def _weights(given: Any, frame: pd.DataFrame, known: np.ndarray) -> np.ndarray | None:
    if given is None:
        return None
    if not isinstance(given, str):
        given = checked_weights(given, len(frame))
    elif given in frame:
        given = frame[given].to_numpy()
    else:
        raise unknown_name("column", given, frame.columns)
    return checked_weights(given[known], int(known.sum()))


def _without_roles(schema: Schema, options: TableOptions) -> Schema:
    """Weights describe the sample, and held-out groups are all new, so neither is an input."""
    roles = {options.group: "it keeps related rows together in the split"}
    roles[options.id_column] = "it names the rows"
    if isinstance(options.sample_weight, str):
        roles[options.sample_weight] = "it holds the sample weights"
    return Schema(
        tuple(
            replace(column, used=False, note=f"Set aside: {roles[column.name]}.")
            if column.name in roles and column.name not in (options.columns or {})
            else column
            for column in schema.columns
        )
    )
