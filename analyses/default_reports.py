"""The command's default and quick reports on real tables, and the example that is kept.

    python -m analyses.default_reports --data FOLDER

Reports go to out/. One that is already there is not made again, so remove it for a fresh time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import gandalf_explain as ge
from analyses.markdown import frame_table

TARGETS = {
    "pol": "binaryClass",
    "cpu_act": "usr",
    "heloc": "RiskPerformance",
    "adult": "income",
    "covertype_15120": "Cover_Type",
    "mercedes_benz": "y",
}
EXAMPLE, EXAMPLE_FIGURE = "adult", "importance.png"
_TRUST_STEP = "Checking the explanations"


def timed_report(data: Path, name: str, folder: Path, *flags: str) -> float:
    """The seconds that the whole command took."""
    record = folder / "seconds.json"
    if not record.exists():
        table = ["report", str(data / f"{name}.csv.gz"), "--target", TARGETS[name]]
        output = ["--out", str(folder), "--overwrite", *flags]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "gandalf_explain", *table, *output], check=True)
        record.write_text(json.dumps(time.perf_counter() - started))
    return float(json.loads(record.read_text()))


def measure(data: Path, name: str, out: Path) -> dict[str, str]:
    seconds = timed_report(data, name, out / name)
    quick_seconds = timed_report(data, name, out / f"{name}-quick", "--quick")
    report, quick = ge.load_report(out / name), ge.load_report(out / f"{name}-quick")
    metric, trust = report.results.scores.metric, report.results.run.steps[_TRUST_STEP]
    scores = report.scores.loc[metric]
    return {
        "Table": name,
        "Score": metric,
        "GANDALF": f"{scores['gandalf']:.4f}",
        "XGBoost": f"{scores['xgboost']:.4f}",
        "Difference": f"{scores['gandalf'] - scores['xgboost']:+.4f}",
        "Masks": report.verdict.status,
        "Seconds": f"{seconds:.0f}",
        "Checks add": f"{trust / (seconds - trust):.0%}",
        "Page, MB": f"{(out / name / 'report.html').stat().st_size / 1e6:.1f}",
        "Quick: GANDALF": f"{quick.scores.loc[metric, 'gandalf']:.4f}",
        "Quick: seconds": f"{quick_seconds:.0f}",
    }


def keep_example(out: Path, reports: Path) -> None:
    """The page alone, without row-level values, since the table is not ours to pass on."""
    shared, kept = out / f"{EXAMPLE}-without-rows", reports / "example"
    ge.load_report(out / EXAMPLE).save(shared, overwrite=True, row_values=False)
    kept.mkdir(parents=True, exist_ok=True)
    shutil.copy(shared / "report.html", kept)
    shutil.copy(shared / "figures" / EXAMPLE_FIGURE, kept)


def page(rows: list[dict[str, str]]) -> str:
    parts = [
        "# Default reports on real tables",
        f"One run of `gandalf-explain report` on each, with seed 0 and {os.cpu_count()} CPU cores. "
        "Scores are on the held-out fifth of the rows. Seconds are the whole command's. The checks "
        "are the verdict, the stage split, the intervals and the checks with ids.",
        frame_table(pd.DataFrame(rows)),
        f"[The report on {EXAMPLE}](example/report.html) is kept as an example, without its "
        "row-level parts. That table is Becker and Kohavi's, from the 1994 US census.",
        "Made by `python -m analyses.default_reports --data FOLDER` with gandalf-explain "
        f"{ge.__version__}.",
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder of real tables")
    parser.add_argument("--out", type=Path, default=Path("out"))
    parser.add_argument("--reports", type=Path, default=Path("reports"))
    given = parser.parse_args()
    rows = [measure(given.data, name, given.out) for name in TARGETS]
    keep_example(given.out, given.reports)
    (given.reports / "default_reports.md").write_text(page(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
