"""A table as it is read for a report: typed, with its target, weights, groups and times."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from gandalf_explain.core.errors import InputError, counted, unknown_name
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows, checked_weights
from gandalf_explain.data.schema import Schema
from gandalf_explain.data.table import load_table
from gandalf_explain.data.target import Target, has_label
from gandalf_explain.pipeline.options import TableOptions


@dataclass(frozen=True)
class LabelledTable:
    """The rows that have a target. `schema` describes the whole table, the target included."""

    source: str
    frame: pd.DataFrame
    schema: Schema
    target: str
    weights: np.ndarray | None
    notes: tuple[str, ...]
    sha256: str

    @property
    def y(self) -> pd.Series:
        return self.frame[self.target]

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


def read_labelled(
    table: Any, target: str, options: TableOptions, schema: Schema | None = None
) -> LabelledTable:
    """`schema` holds the columns that a model already fixes."""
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
    if options.id_column is not None:
        frame = frame.set_axis(_row_names(frame[loaded.schema[options.id_column].name]))
    weights = _weights(options.sample_weight, frame, known)
    if not known.all():
        notes += (f"Left out: {counted(int((~known).sum()), 'row')} with no {target}.",)
    if weights is not None and not weights.all():
        notes += (f"Left out: {counted(int((weights == 0).sum()), 'row')} of weight zero.",)
        known = known.copy()
        known[known], weights = weights > 0, weights[weights > 0]
    return LabelledTable(
        source=Path(table).name if isinstance(table, str | os.PathLike) else "",
        frame=frame if known.all() else frame[known],
        schema=loaded.schema if schema else _without_roles(loaded.schema, options),
        target=target,
        weights=weights,
        notes=notes,
        sha256=loaded.sha256,
    )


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
