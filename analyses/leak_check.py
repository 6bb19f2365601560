"""The leak check on real tables, as they are and with a leak planted in each.

python -m analyses.leak_check --data FOLDER
"""

import argparse
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from analyses.markdown import markdown_table
from gandalf_explain.checks.leak import check_leak
from gandalf_explain.data.codebook import Codebook
from gandalf_explain.data.samples import Rows
from gandalf_explain.data.split import split_rows
from gandalf_explain.data.table import load_table
from gandalf_explain.data.target import Target

TARGETS = {
    "raw/bike-sharing-daily.csv": "cnt",
    "pol.csv.gz": "binaryClass",
    "cpu_act.csv.gz": "usr",
    "heloc.csv.gz": "RiskPerformance",
    "adult.csv.gz": "income",
    "california_housing.csv.gz": "MedHouseVal",
    "covertype_15120.csv.gz": "Cover_Type",
    "mercedes_benz.csv.gz": "y",
    "raw/Telco-Customer-Churn.csv": "Churn",
    "raw/titanic.csv": "Survived",
    "raw/bank-additional.csv": "y",
    "raw/credit.g.arff": "class",
}
PARTS = ("part_a", "part_b")


def named_columns(table: pd.DataFrame, name: str, seed: int) -> tuple[str, ...]:
    """The columns that the check names on one random split."""
    loaded = load_table(table, target=name)
    schema = loaded.schema.select([column for column in loaded.schema.used if column != name])
    codebook, target = Codebook.fit(loaded.frame, schema), Target.fit(loaded.frame[name])
    rows = Rows(codebook.values(loaded.frame), torch.from_numpy(target.encode(loaded.frame[name])))
    split = split_rows(len(rows), random_state=seed)
    return check_leak(codebook, target, rows.take(split.train), rows.take(split.test), seed).columns


def with_leak(table: pd.DataFrame, name: str, seed: int) -> pd.DataFrame:
    """Add two columns that are mostly noise, and whose sum is the target or its class's number."""
    codes = Target.fit(table[name]).encode(table[name])
    noise = 5 * codes.std() * np.random.default_rng(seed).normal(size=len(table))
    parts = pd.DataFrame(np.column_stack([codes + noise, -noise]), table.index, list(PARTS))
    return pd.concat([table, parts], axis=1)


def measure(path: Path, name: str, seeds: int) -> list[object]:
    table = load_table(path, target=name).frame
    plain = [named_columns(table, name, seed) for seed in range(seeds)]
    planted = [named_columns(with_leak(table, name, seed), name, seed) for seed in range(seeds)]
    columns = ", ".join(f"`{column}`" for column in sorted(set().union(*plain)))
    found = "" if any(plain) else sum(named == PARTS for named in planted)
    return [path.name, sum(map(bool, plain)), columns, found]


def markdown(lines: list[list[object]], seeds: int) -> str:
    names = ["Table", "Warnings", "Columns named", "Planted leak named exactly"]
    return "\n".join(
        [
            "# The leak check on real tables\n",
            f"Counts over {seeds} random splits of each table.\n",
            markdown_table(names, lines),
            "\nThe planted leak is two added columns whose sum is the target or its class's code.",
            "Each holds noise five times the target's spread, so neither says much alone.",
            "It is not scored on a table that leaks already.",
            "\nMade by `python -m analyses.leak_check --data FOLDER` with gandalf-explain "
            f"{version('gandalf-explain')}.\n",
        ]
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Run the leak check on real tables.")
    parser.add_argument("--data", type=Path, required=True, help="the folder of real tables")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("reports/leak_check.md"))
    settings = parser.parse_args(arguments)
    tables = tqdm(TARGETS.items(), "Tables")
    lines = [measure(settings.data / file, name, settings.seeds) for file, name in tables]
    settings.out.parent.mkdir(parents=True, exist_ok=True)
    settings.out.write_text(markdown(lines, settings.seeds), encoding="utf-8")


if __name__ == "__main__":
    main()
