"""Test, compare and time the GPU path, and write reports/gpu.md."""

import argparse
import sys
import tempfile
from pathlib import Path

from analyses.gpu_check import plan
from analyses.gpu_check.page import page
from analyses.gpu_check.plan import Findings, Setup
from analyses.gpu_check.worker import run

REPORT = Path(__file__).resolve().parents[2] / "reports" / "gpu.md"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m analyses.gpu_check", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny, on a simulated device")
    parser.add_argument("--out", type=Path, help="by default reports/gpu.md, unless rehearsing")
    options = parser.parse_args(arguments)
    out = options.out or (None if options.rehearse else REPORT)
    if options.rehearse and out and out.resolve() == REPORT:
        parser.error("A rehearsal measures nothing, so it cannot be written to reports/gpu.md.")

    def save() -> None:
        if out and isinstance(findings.results[plan.MACHINE], dict):
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(page(findings), encoding="utf-8")

    with tempfile.TemporaryDirectory() as folder:
        findings = Findings((Setup.rehearsing if options.rehearse else Setup)(Path(folder)))
        # Once the machine is known to have no GPU, no further task starts.
        tasks = (t for t in plan.tasks() if plan.MACHINE not in findings.failures())
        run(tasks, findings, plan.TOTAL_SECONDS, save)
    if cause := findings.failures().get(plan.MACHINE):
        print(f"Nothing was measured or written. {cause}", file=sys.stderr)
        return 1
    print(page(findings))
    return int(bool(findings.failures()))


if __name__ == "__main__":
    sys.exit(main())
