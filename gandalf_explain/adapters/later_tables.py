"""How a later table, in memory or in a file of any length, reaches a model."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gandalf_explain.adapters import NotFitted, adapter_for, read_model_file
from gandalf_explain.adapters.gandalf import GandalfAdapter
from gandalf_explain.adapters.native_table import blanked
from gandalf_explain.core.errors import InputError, listed, unknown_name
from gandalf_explain.data.inference import named_as_id
from gandalf_explain.data.missing import MissingValues
from gandalf_explain.data.schema import Schema, infer_schema
from gandalf_explain.data.table import first_rows, iter_chunks, load_table
from gandalf_explain.gandalf.estimators import load_model
from gandalf_explain.io.frames import as_frame
from gandalf_explain.io.options import ReadOptions

_KINDS = dict.fromkeys("iuf", "numeric") | {"M": "date", "b": "keep"}


def as_path(given: Any) -> Path | None:
    return Path(given).expanduser() if isinstance(given, str | PathLike) else None


def read_options_of(given: dict[str, Any]) -> ReadOptions:
    known = [field.name for field in fields(ReadOptions)]
    if unknown := sorted(given.keys() - known):
        raise unknown_name("option", unknown[0], known)
    return ReadOptions(**given)


def take_rows(table: Any, positions: np.ndarray) -> Any:
    return table.iloc[positions] if isinstance(table, pd.DataFrame) else table[positions]


def open_model(model: Any) -> Any:
    """The model itself, or the one in a report folder or in any library's model file."""
    if (path := as_path(model)) is None:
        return model
    if not path.is_file() or path.suffix == ".safetensors":
        return load_model(path, "cpu")
    return read_model_file(path, path.name)


class LaterTable:
    """The columns of `table` that a model reads, and of `known`, a table of its training rows.

    Our own models have a `predictor` whose codebook types the cells. Another library's takes a
    table in memory as it is, and a file in the types of that table, or else of `known`.
    `spare` columns are not the model's unless it asks for them.
    """

    def __init__(
        self, model: Any, table: Any, known: Any, options: ReadOptions, spare: Collection[str] = ()
    ) -> None:
        adapter = adapter_for(model)
        if not adapter.is_fitted:
            raise NotFitted(f"The model {adapter.name!r} is not fitted yet. Train it first.")
        self.predictor = adapter.own_predictor if isinstance(adapter, GandalfAdapter) else None
        self.notes: list[str] = []
        self.table, self._given = as_path(table) or as_frame(table), table
        self._options, self._missing = options, MissingValues.of(options.missing_values)
        self._like: pd.DataFrame | None = None
        if self.predictor is not None:
            schema = self.predictor.codebook.schema.with_missing(self._missing)
            self.codebook = replace(self.predictor.codebook, schema=schema)
            # Left out of the schema, a column that the model does not use is kept as it is written.
            self.schema = schema.select(schema.used)
        else:
            sources = [source for source in (known, table) if source is not None]
            heads = [self.head(source, adapter.features or ()) for source in sources]
            if adapter.features is not None:
                adapter.columns(list(heads[0]))
            shared = [name for name in heads[-1] if name in heads[0]]
            if not adapter.features and (odd := [n for h in heads for n in h if n not in shared]):
                self.notes.append(f"Not in both tables, so not given to the model: {listed(odd)}.")
            if not shared:
                raise InputError(
                    f"The table has {listed(heads[-1])}, and the training rows {listed(heads[0])}. "
                    "Give both the model's columns, under the same names."
                )
            columns = adapter.columns(list(heads[-1]) if adapter.features else shared, [spare])
            self._type_like(sources, columns, adapter.coded(columns))
        self.known = self._whole(known) if known is not None else None

    def head(self, source: Any, wanted: Collection[str] = ()) -> pd.DataFrame:
        path = as_path(source)
        return first_rows(path, self._options, wanted) if path else as_frame(source)

    def _type_like(self, sources: list[Any], columns: list[str], coded: Collection[str]) -> None:
        if in_memory := [source for source in sources if not as_path(source)]:
            like = as_frame(in_memory[0])[columns]
            kinds = {name: _KINDS.get(like[name].dtype.kind, "categorical") for name in columns}
            # The types are all that is wanted, and a long table would be slow to infer them from.
            schema, self._like = infer_schema(like.iloc[:1_000], kinds), like
        else:
            kinds = dict.fromkeys(columns, "keep") | dict.fromkeys(coded, "categorical")
            schema = load_table(sources[0], self._options, kinds).schema.select(columns)
        self.schema = Schema(tuple(replace(column, used=True) for column in schema.columns))

    def _whole(self, source: Any) -> Any:
        if as_path(source):
            return self._from_file(load_table(source, self._options, schema=self.schema).frame)
        return source if self.predictor is not None else self._in_memory(source, slice(None))

    def _in_memory(self, source: Any, rows: slice) -> Any:
        """Some rows as the user's own kind of table, under the user's labels."""
        if isinstance(source, np.ndarray) and source.shape[1] == len(self.schema.names):
            return self._without_codes(source[rows])
        frame = as_frame(source)
        self.schema.require(frame.columns)
        positions = frame.columns.get_indexer(self.schema.names)
        own = source if isinstance(source, pd.DataFrame) else frame
        return self._without_codes(own.iloc[rows, positions])

    def _without_codes(self, own: Any) -> Any:
        """Blank the missing-value codes, as reading a file does. A codebook does so itself."""
        if self.predictor is not None or not self._missing:
            return own
        frame = pd.DataFrame(own).copy(deep=False)
        for at, name in enumerate(self.schema.names):
            frame.isetitem(at, blanked(frame.iloc[:, at], self._missing.codes(name)))
        return frame if isinstance(own, pd.DataFrame) else frame.to_numpy()

    def _from_file(self, typed: pd.DataFrame) -> pd.DataFrame:
        """Levels are typed as text, which becomes the user's own cells again."""
        cells = typed[list(self.schema.names)]
        if self.predictor is not None:
            return cells
        for column in self.schema.columns:
            own = [] if self._like is None else self._like[column.name].dropna().unique()
            if column.kind == "boolean" and column.booleans[1].lower() == "true":
                spellings: dict[str, Any] = dict(zip(column.booleans, (False, True), strict=True))
            elif column.parsed_as == "level":
                spellings = {str(cell).strip(): cell for cell in own}
            else:
                continue
            texts = cells[column.name].astype(object)
            restored = texts.map(spellings).astype(object).where(texts.isin(spellings), texts)
            cells = cells.assign(**{column.name: restored.infer_objects()})
        return cells

    def keys(self) -> list[str]:
        """The table's columns that name its rows, and that the model does not read."""
        head = self.head(self.table, self.schema.names).iloc[:1_000]
        others = head.drop(columns=list(self.schema.names), errors="ignore")
        found = infer_schema(others).columns if others.size else ()
        return [c.name for c in found if c.kind == "identifier" or named_as_id(c.name)]

    def slices(self, size: int, keep: Sequence[str] = ()) -> Iterator[tuple[Any, pd.DataFrame]]:
        """For each run of at most `size` rows, the model's cells and the columns to `keep`."""
        table, schema, keep = self.table, self.schema, list(keep)
        if isinstance(table, Path):
            chunks = iter_chunks(table, schema, self._options, size, carry=keep, notes=self.notes)
            with closing(chunks):  # type: ignore[type-var]
                yield from ((self._from_file(rows), rows[keep]) for rows in chunks)
            return
        schema.require(table.columns)
        self._missing.require(table.columns)
        if absent := [name for name in keep if name not in table]:
            raise unknown_name("column", absent[0], table.columns)
        if table.empty:
            raise InputError("The table has no rows. Pass at least one.")
        source = (
            table if self.predictor is not None or hasattr(self._given, "collect") else self._given
        )
        for first in range(0, len(table), size):
            rows = slice(first, first + size)
            yield self._in_memory(source, rows), table.iloc[rows][keep]
