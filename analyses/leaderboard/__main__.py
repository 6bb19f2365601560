"""Measure what is missing, and write the page.

    OMP_NUM_THREADS=1 python -m analyses.leaderboard --data FOLDER --arena FOLDER

Each finished fit is a line of a CSV file beside the page, so an interrupted run resumes, and more
`--splits` or `--seeds` extend it. Delete those files to start again.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

import gandalf_explain as ge
from analyses.leaderboard import arena
from analyses.leaderboard.fits import MODELS, TABLES, Task, measure
from analyses.leaderboard.page import real_section
from analyses.leaderboard.truth import SYNTHETIC, WIDE, recover, synthetic_section


def keep(file: Path, key: dict[str, Any], work: Callable[[], dict[str, Any]]) -> None:
    """Add a line for `key`, unless the file has it."""
    if file.exists() and (pd.read_csv(file)[list(key)] == pd.Series(key)).all(axis=1).any():
        return
    line = pd.DataFrame([key | work()])
    line.to_csv(file, mode="a", header=not file.exists(), index=False, float_format="%.6g")


def run_split(data: Path, file: Path, split: int) -> None:
    for table, source in TABLES.items():
        task = Task.read(data, source, split)
        for model in MODELS:
            key = {"split": split, "table": table, "model": model}
            keep(file, key, partial(measure, task, model))


def run_synthetic(file: Path, seeds: int) -> None:
    for seed, shape in [*[(0, WIDE)] * bool(seeds), *product(range(seeds), SYNTHETIC)]:
        key = dict(zip(("kind", "informative", "noise"), shape, strict=True))
        keep(file, key | {"seed": seed}, partial(recover, *shape, seed))


def run_arena(folder: Path, file: Path) -> None:
    for table, published in arena.published(folder).iterrows():
        keep(file, {"table": table}, partial(arena.measure, folder, published))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    parser.add_argument("--arena", type=Path, help="TabArena's tables, with published.csv")
    parser.add_argument("--out", type=Path, default=Path("reports/leaderboard"))
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=20, help="for each synthetic table")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    outside, fits, truth = (given.out / f"{name}.csv" for name in ("arena", "fits", "truth"))
    warnings.simplefilter("ignore", ge.GandalfWarning)
    if given.arena:
        run_arena(given.arena, outside)
    for split in range(given.splits if given.data else 0):
        run_split(given.data, fits, split)
    run_synthetic(truth, given.seeds)
    sections = {outside: arena.section, fits: real_section, truth: synthetic_section}
    parts = ["# Leaderboard"]
    for file, section in sections.items():
        parts += section(pd.read_csv(file)) if file.exists() else []
    parts.append("Made by `python -m analyses.leaderboard --data FOLDER --arena FOLDER`.")
    (given.out / "README.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
