"""A table's training, validation and test rows, split as the paper's benchmarks split them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from analyses.paper.quoted import QUOTED, TABULAR_BENCHMARK

_MAX_TRAINING_ROWS, _MAX_HELD_OUT_ROWS = 10_000, 50_000


class Part(NamedTuple):
    X: pd.DataFrame
    y: pd.Series


@dataclass(frozen=True)
class Fold:
    """One split of one table. Its number also seeds every model trained on it."""

    table: str
    split: int
    is_classification: bool
    train: Part
    validation: Part
    test: Part


def make_fold(table: str, split: int, X: pd.DataFrame, y: pd.Series) -> Fold:
    is_classification = QUOTED.at[table, "task"] == "classification"
    if is_classification:
        y = pd.Series(pd.factorize(y.astype(str), sort=True)[0], y.index, name=y.name)
    in_benchmark = QUOTED.at[table, "benchmark"] == TABULAR_BENCHMARK
    parts = (benchmark_split if in_benchmark else survey_split)(len(X), split)
    train, validation, test = (Part(X.iloc[rows], y.iloc[rows]) for rows in parts)
    return Fold(table, split, is_classification, train, validation, test)


def benchmark_split(n_rows: int, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Tabular Benchmark's own split, which takes one draw from its generator first."""
    rng = np.random.RandomState(split)
    rng.randn(1)
    share = min(0.7, _MAX_TRAINING_ROWS / n_rows)
    train, rest = train_test_split(np.arange(n_rows), train_size=share, random_state=rng)
    validation, test = train_test_split(rest, train_size=0.3, random_state=rng)
    return train, validation[:_MAX_HELD_OUT_ROWS], test[:_MAX_HELD_OUT_ROWS]


def survey_split(n_rows: int, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """70/30. The paper tunes on the 30% that it reports; here a part of the 70% does that job."""
    rest, test = train_test_split(np.arange(n_rows), test_size=0.3, random_state=split)
    train, validation = train_test_split(rest, test_size=0.15, random_state=split)
    return train, validation, test
