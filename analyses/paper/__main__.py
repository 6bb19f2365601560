"""Run the GANDALF paper's studies and write their figures, tables and verdicts."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from analyses.paper.budgets import BUDGETS
from analyses.paper.measure.lab import Lab
from analyses.paper.running import run_units, save_numbers
from analyses.paper.studies import STUDIES
from analyses.paper.writing import folder_of, write_claims, write_study
from gandalf_explain import InputError
from gandalf_explain.io.atomic import check_writable_folder


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    studies = [study for study in STUDIES if options.study in (study.name, "all")]
    lab = Lab(BUDGETS[options.budget], options.data, options.cache, options.device)
    out = options.out or Path("reports" if options.budget == "small" else f"out/{options.budget}")
    check_writable_folder(out)
    if not (options.collect or options.redraw):
        run_units(lab, studies, options.scheduler, options.jobs)
    for study in studies:
        if not options.redraw:
            save_numbers(lab, study, folder_of(study, out))
        write_study(study, out)
    write_claims(out)
    print(out / "README.md")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m analyses.paper", description=__doc__)
    add, add_shortcut = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("study", choices=["all", *(study.name for study in STUDIES)])
    add("--budget", choices=BUDGETS, default="small")
    add("--data", type=Path, help="a folder of tables; without it they come from OpenML")
    add("--out", type=Path, help="reports for the small budget, and out/BUDGET for the others")
    add("--cache", type=Path, default=Path(".cache/paper"), help="finished work is kept here")
    add("--device", default="auto")
    add("--jobs", type=int, default=1, help="processes on this machine that share the work")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers share the work")
    add_shortcut("--collect", action="store_true", help="train nothing; publish what is cached")
    add_shortcut("--redraw", action="store_true", help="publish the numbers already in --out")
    return parser


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
