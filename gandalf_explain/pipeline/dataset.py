"""The rows of one report: which train, which stop the training, and which are held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from gandalf_explain.core.devices import derive_seed
from gandalf_explain.core.errors import InputError, counted, listed, printable, unknown_name
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.columns import convert
from gandalf_explain.data.samples import Rows
from gandalf_explain.data.schema import Schema
from gandalf_explain.data.split import Origin, Sampling, Split, split_rows
from gandalf_explain.data.target import Target
from gandalf_explain.evaluation.segments import Partition, partition
from gandalf_explain.evaluation.waterfalls import find_rows
from gandalf_explain.gandalf.estimators import GandalfEstimator
from gandalf_explain.pipeline.labelled import LabelledTable, read_labelled, read_test, remembering
from gandalf_explain.pipeline.options import ModelRequest, TableOptions
from gandalf_explain.pipeline.own_models import OwnTable, read_for
from gandalf_explain.results.run import ColumnSummary, DataSummary, summarise_columns

_MIN_TEST_ROWS = 2


class Choosing(NamedTuple):
    """Rows that choose among models, and their groups. A model may train on `validation` too."""

    rows: Rows
    groups: np.ndarray | None


@dataclass(frozen=True)
class RowNames:
    """How a reader finds a row: by its key, by its place in their file, or by its index label."""

    id_column: str | None
    source: str
    keys: pd.Series | None

    @classmethod
    def of_table(cls, table: LabelledTable, schema: Schema) -> "RowNames":
        cells = (table.cells.get(c.name) for c in schema.columns if c.kind == "identifier")
        keys = next((own for own in cells if own is not None and own.is_unique), None)
        return cls(
            table.options.id_column, table.source, keys if table.cells.index.is_unique else None
        )

    def of(self, label: Any) -> str:
        if self.id_column is not None:
            return f"{self.id_column} {label}"
        place = f"Index {label}"
        if self.source and isinstance(label, int | np.integer):
            place = f"Data row {label + 1:,} of {self.source}"
        key = None if self.keys is None else self.keys.get(label)
        return place if pd.isna(key) else f"{place}: {self.keys.name} {key}"  # type: ignore[union-attr]


@dataclass(frozen=True)
class Dataset:
    """`named` are the rows that the user wants explained. Labels are the table's row labels.

    `own` has the user's cells, if they brought models that need them. `partitions` are the
    segments that they asked for.
    """

    codebook: Codebook
    target: Target
    train: Rows
    validation: Rows
    test: Rows
    test_labels: pd.Index
    test_groups: np.ndarray | None
    named: Rows
    named_labels: pd.Index
    origin: Origin
    sampling: Sampling
    summary: DataSummary
    row_names: RowNames
    own: OwnTable | None = None
    partitions: tuple[Partition, ...] = ()
    choosing: Choosing | None = None

    def with_rows(self, change: Callable[[Rows], Rows]) -> "Dataset":
        parts = ("train", "validation", "test", "named")
        changed: dict[str, Any] = {part: change(getattr(self, part)) for part in parts}
        choosing = self.choosing and self.choosing._replace(rows=change(self.choosing.rows))
        return replace(self, **changed, choosing=choosing)

    def to(self, device: torch.device) -> "Dataset":
        return self.with_rows(lambda rows: rows.to(device))


def prepare_dataset(
    table: Any,
    target_name: str,
    test: Any,
    options: TableOptions,
    request: ModelRequest,
    seed: int,
    choosing_share: float = 0.0,
) -> Dataset:
    """`choosing_share` of the rows that are not held out are kept from all training too."""
    lineup = request.lineup
    origins = [getattr(each.model, "origin_", None) for each in lineup.adapters if each.is_fitted]
    if test is None and None in origins:
        raise _nothing_held_out()
    fixed = request.fitted.predictor_.codebook if request.fitted else None
    if request.fitted:
        origins.insert(0, request.fitted.origin_)
        options = remembering(options, target_name, request.fitted.predictor_.target)
    trained = origins[0] if request.fitted or (origins and test is None) else None
    if fixed:
        main = read_labelled(table, target_name, options, fixed.schema, trained)
    else:
        main = read_for(lineup.adapters, lineup.own, table, target_name, options, trained)
    if lineup.own and main.target in lineup.names:
        raise InputError(f"The name {main.target!r} is already taken by the target. Use another.")
    options = main.options
    features = fixed.schema if fixed else main.features()
    other = None if test is None else _read_test(test, main, features, origins)
    target = _target(main, options, request.fitted)
    own = _own_split(origins, main, other, reuse=trained is not None)
    shares = 0.0 if other else options.test_share, choosing_share or request.validation_share
    split = own or _new_split(main, target, slice(None), *shares, seed)
    chosen_at = split.validation
    if choosing_share:
        rest = split.train
        inner = _new_split(main, target, rest, 0.0, request.validation_share, seed)
        split = replace(split, train=rest[inner.train], validation=rest[inner.validation])
    codebook = fixed or _codebook(features, main, split, None if lineup.baseline is None else other)
    rows = main.rows(codebook, target)
    held, held_at = (other, np.arange(len(other.frame))) if other else (main, split.test)
    held_rows = other.rows(codebook, target) if other else rows
    named = find_rows(held.frame.index, options.rows)
    groups = held.frame.get(options.group)
    test_rows = held_rows.take(held_at)
    _check_test(test_rows, target, separate=other is not None)
    _check_differ(rows, test_rows)
    notes = (*main.notes, *split.notes)
    if other:
        notes += about_test_table(main, other, target, options)
        departures = codebook.departures(test_rows.values, other.frame).notes()
        notes += tuple(f"Test table: {note}" for note in departures)
    elif origins:
        notes += about_reused_split(split, options)
    if not other:
        notes += (codebook.unseen_note(test_rows.values),)
    own_table = None
    if lineup.own:
        parts = [(main, rows), *([(other, held_rows)] if other else [])]
        own_table = OwnTable.of(parts, codebook, target, split)
        rows, held_rows = own_table.parts[0], own_table.parts[-1]
        test_rows = held_rows.take(held_at)
    test_groups = None if groups is None else groups.to_numpy()[held_at]
    choosing = None
    if choosing_share:
        own_groups = main.column(options.group)
        chosen_groups = None if own_groups is None else own_groups.to_numpy()[chosen_at]
        choosing = Choosing(rows.take(chosen_at), chosen_groups)
    origin = Origin.of(main.sha256, len(main.frame), split, **main.roles)
    made = trained if own and trained else origin
    brought_first = any(each.name == lineup.names[0] for each in lineup.adapters)
    # Members with folds of their own train on the validation rows too.
    masking = request.fitted.masking if request.fitted else request.parameters.get("masking")
    folded = masking != "gates" and not (made.group or made.time)
    sampling = Sampling(
        kind="table" if other else "time" if made.time else "group" if made.group else "random",
        time=made.time,
        test_groups=test_groups,
        labels=(
            *(main.frame.index[at] for at in (split.train, split.validation)),
            held.frame.index[held_at],
        ),
        clocks=main.clocks(codebook, split.train),
        fresh_validation=not (brought_first or folded) and (own is not None or not request.fitted),
    )
    return Dataset(
        codebook=codebook,
        target=target,
        train=rows.take(split.train),
        validation=rows.take(split.validation),
        test=test_rows,
        test_labels=held.frame.index[held_at],
        test_groups=test_groups,
        named=held_rows.take(named),
        named_labels=held.frame.index[named],
        origin=origin,
        sampling=sampling,
        summary=DataSummary(
            source=main.source,
            target=target,
            rows=len(main.frame),
            columns=_columns(main, codebook, target),
            notes=tuple(filter(None, notes)),
            split=f"by a separate test table {other.source}".strip()
            if other
            else split.description,
            train_rows=len(split.train) + (len(split.validation) if choosing else 0),
            validation_rows=len(chosen_at),
            test_rows=len(held_at),
            explained_rows=0,
        ),
        row_names=RowNames.of_table(held, main.schema),
        own=own_table,
        partitions=tuple(_partition(name, main, other, split) for name in options.by),
        choosing=choosing,
    )


def _partition(
    name: str, main: LabelledTable, test: LabelledTable | None, split: Split
) -> Partition:
    if name not in main.frame:
        raise unknown_name("column", name, main.frame.columns)
    if name == main.target:
        raise InputError(f"{name!r} is the target. Give --by a column that tells who a row is.")
    column, cells = main.schema[name], main.frame[name]
    if test is None:
        return partition(column, cells.iloc[split.train], cells.iloc[split.test])
    if name not in test.cells:
        raise InputError(f"The test table has no column {name!r}. Add it, or leave out that --by.")
    return partition(column, cells.iloc[split.train], pd.Series(convert(test.cells[name], column)))


def _codebook(
    features: Schema, main: LabelledTable, split: Split, also: LabelledTable | None
) -> Codebook:
    """Levels come from training rows, unless the user's XGBoost may know those of `also` too."""
    codebook = Codebook.fit(main.frame, features, split.train)
    if also is None:
        return codebook
    names = list(codebook.levels)
    levels = Codebook.fit(pd.concat([main.frame[names], also.frame[names]]), features).levels
    return Codebook.fit(main.frame, features, split.train, levels)


def _columns(main: LabelledTable, codebook: Codebook, target: Target) -> tuple[ColumnSummary, ...]:
    """With a fitted model, the table may have columns that the model has never seen."""
    return tuple(
        replace(column, used=False, note="Set aside: the model was fitted without it.")
        if column.used and column.name not in codebook.schema
        else column
        for column in summarise_columns(main.schema.columns, target)
    )


def _new_target(main: LabelledTable, options: TableOptions) -> Target:
    codes = main.schema[main.target].missing_values
    target = Target.fit(
        main.y, options.task, options.positive_class, options.target_transform, codes
    )
    if not target.is_classification and np.ptp(y := target.encode(main.y)) == 0:
        raise InputError(
            f"The target {target.name!r} is {y[0]:g} in every row, so there is nothing to learn. "
            "Choose another column."
        )
    return target


def _target(main: LabelledTable, options: TableOptions, fitted: GandalfEstimator | None) -> Target:
    if fitted is None:
        return _new_target(main, options)
    known = fitted.predictor_.target
    if main.target in fitted.predictor_.codebook.schema.used:
        raise InputError(f"{main.target!r} is one of the model's inputs. Name its target instead.")
    if options.task not in (None, known.task):
        raise InputError(f"The model was fitted for {known.task}. Leave out --task {options.task}.")
    if options.target_transform not in (None, known.transform):
        raise InputError(
            f"The model was fitted on {known.units}. Leave out --target-transform, or train "
            "a new one."
        )
    if used := [name for name in options.drop if name in fitted.predictor_.codebook.schema.used]:
        raise InputError(f"The fitted model uses {listed(used)}. Train a new one to drop a column.")
    if retyped := _retyped(fitted.predictor_.codebook.schema, options):
        raise InputError(
            f"The fitted model reads {listed(retyped)} in another way. Train a new one to change "
            "a column's kind."
        )
    if options.positive_class is not None:
        wanted = Target.fit(
            pd.Series(known.classes, dtype=object), known.task, options.positive_class
        )
        if wanted.classes != known.classes:
            raise InputError(
                f"The model was fitted with {known.classes[-1]!r} as its positive class. Leave out "
                f"--positive-class {options.positive_class}, or train a new one."
            )
    return replace(known, name=main.target)


def _retyped(fitted: Schema, options: TableOptions) -> list[str]:
    return [
        name
        for name, kind in (options.columns or {}).items()
        if name in fitted.used and kind not in ("keep", fitted[name].kind)
    ]


def _new_split(
    main: LabelledTable,
    target: Target,
    rows: np.ndarray | slice,
    test_share: float,
    validation_share: float,
    seed: int,
) -> Split:
    """Of the `rows` at some positions."""
    y, roles = main.y.iloc[rows], map(main.column, (main.options.group, main.options.time))
    groups, times = (None if cells is None else cells.iloc[rows] for cells in roles)
    return split_rows(
        len(y),
        classes=target.encode(y) if target.is_classification else None,
        class_names=target.classes,
        groups=groups,
        times=times,
        test_share=test_share,
        validation_share=validation_share,
        random_state=derive_seed(seed, 4),
    )


def _own_split(
    origins: Sequence[Origin | None], main: LabelledTable, test: LabelledTable | None, reuse: bool
) -> Split | None:
    """The first fitted model's record of its split. Only rows that all held out are held out."""
    splits = [
        origin.split()
        if origin and origin.data_sha256 == main.sha256 and len(origin.roles) == len(main.frame)
        else None
        for origin in origins
    ]
    first = splits[0] if reuse else None
    if test or not origins:
        return first
    held_out = first.test if first else np.arange(0)
    if len(held_out) and all(each and np.isin(held_out, each.test).all() for each in splits):
        return first
    raise _nothing_held_out()


def _nothing_held_out() -> InputError:
    return InputError(
        "The model may have trained on any row of this table, so none can be called held out. "
        "Give rows that it has never seen with --test TABLE (test= in Python)."
    )


def _read_test(
    test: Any, main: LabelledTable, features: Schema, origins: Sequence[Origin | None]
) -> LabelledTable:
    try:
        other = read_test(test, main, features)
    except InputError as error:
        raise InputError(f"In the test table: {error}") from None
    if other.sha256 in (main.sha256, *(origin.data_sha256 for origin in origins if origin)):
        raise _test_is_training()
    return other


def _check_test(test: Rows, target: Target, separate: bool) -> None:
    remedy = (
        "Give --test more rows with a target" if separate else "Raise --test-share, or add rows"
    )
    if len(test) < _MIN_TEST_ROWS:
        raise InputError(
            f"{counted(len(test), 'row')} would be held out, and a score needs "
            f"{_MIN_TEST_ROWS}. {remedy}."
        )
    if not target.is_classification and test.y.min() == test.y.max():
        raise InputError(
            f"The target {target.name!r} is {float(test.y[0]):g} in every held-out row, so R² is "
            f"undefined. {remedy}."
        )


def _check_differ(rows: Rows, test: Rows) -> None:
    """The hashes differ when one table comes as a file and the other as a frame."""
    if torch.equal(rows.y, test.y) and torch.equal(
        rows.values.nan_to_num(), test.values.nan_to_num()
    ):
        raise _test_is_training()


def _test_is_training() -> InputError:
    return InputError(
        "The test table is the table used for training, so its rows are not held out. "
        "Give --test other rows, or leave it out."
    )


def opening(data: DataSummary) -> str:
    """The choices made in reading, so that a wrong one is seen before the wait for training."""
    lines = [
        data.target.description + ".",
        f"Rows: {data.train_rows:,} for training, {data.validation_rows:,} for validation and "
        f"{data.test_rows:,} held out, split {data.split}.",
    ]
    if aside := [column.name for column in data.columns if not column.used]:
        lines.append(f"Set aside: {listed(aside)}.")
    return "\n".join(printable(f"  {line}") for line in (*lines, *data.notes))


def about_test_table(
    main: LabelledTable, test: LabelledTable, target: Target, options: TableOptions
) -> tuple[str, ...]:
    notes = [f"Test table: {note}" for note in test.notes]
    if target.is_classification:
        counts = np.bincount(target.encode(test.y), minlength=len(target.classes))
        if absent := [target.classes[code] for code in np.flatnonzero(counts == 0)]:
            notes.append(f"Test table: no row has the class {listed(absent)}, so it is not scored.")
    if options.group in test.frame:
        known = set(main.frame[options.group].dropna())
        if shared := int(test.frame[options.group].isin(known).sum()):
            notes.append(
                f"{shared:,} test rows share their {options.group} with training rows, so scores "
                "may be too good for new groups."
            )
    return tuple(notes)


def about_reused_split(split: Split, options: TableOptions) -> tuple[str, ...]:
    """A fitted model fixes the held-out rows, whatever split is asked for now."""
    return tuple(
        f"The model's own split is used again, and it was not made by {name!r}."
        for name in (options.group, options.time)
        if name is not None and f"({name})" not in split.description
    )
