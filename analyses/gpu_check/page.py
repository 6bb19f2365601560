"""The findings as Markdown. A rehearsal's page shows no time at all."""

from collections.abc import Iterator
from datetime import date
from typing import Any

from analyses.gpu_check import plan
from analyses.gpu_check.plan import Failure, Findings
from analyses.markdown import markdown_table

_REHEARSAL = """# REHEARSAL: no GPU was used

This ran at tiny sizes on the tests' simulated device, which computes on the CPU. It shows that the
check works. It measures nothing, so it gives no times, and its gaps say nothing about a GPU."""
_METHOD = """## Method

- **The table** is made up, in the shape of `pol`: {s.rows:,} rows, {s.columns} columns of whole
  numbers of which most are sparse, and two classes.
- **A report's time** is that of its steps, without imports, figures and files. The first one
  includes what CUDA loads on first use.
- **The steps** share one default model of {s.epochs} epochs, and XGBoost has {rounds} rounds.
  Shapley values explain {s.shapley_rows:,} rows and the other attributions {s.explained:,}, against
  {s.background} background rows. GradientSHAP takes {samples} samples a row. A time is the median
  of up to three calls after a first one, from a table on the host to a result on the host.
- **A gap** is the L1 distance from the CPU's result, as a share of that result's size. More is
  allowed where the devices draw different random numbers.
- **Captum** gets the same network as a plain module, with rows that are already encoded and on the
  GPU, in batches of {batches} rows. The fastest counts."""


class _Page:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._setup = findings, findings.setup

    def parts(self) -> Iterator[str]:
        setup = self._setup
        yield _REHEARSAL if setup.rehearsal else f"# The GPU path, measured on {date.today()}"
        yield "`make gpu-check` writes this page."
        yield markdown_table(["Machine", ""], self._result(plan.MACHINE).items())
        yield f"**The `gpu` tests:** {self._result(plan.TESTS) or self._absent(plan.TESTS)}."
        yield "## Aims, which are for an H100"
        yield markdown_table(["Work", "Seconds", "Aim", "Outcome"], self._aims())
        yield "## Each step on both devices"
        names = ["Step", "CPU, s", "GPU, s", "Speed-up", "Gap", "Allowed", "Agrees", "On the host"]
        yield markdown_table(names, map(self._comparison, plan.COMPARED))
        yield "## Against Captum, both on the GPU"
        names = ["Method", "Ours, s", "Captum, s", "Speed-up", "Captum's rows a batch"]
        yield markdown_table(names, map(self._race, plan.RACED))
        yield from self._reports()
        warned = {name: "\n".join(each) for name, each in self._findings.warnings.items() if each}
        for heading, notes in ("Failures", self._findings.failures()), ("Warnings", warned):
            if notes:
                yield f"## {heading}"
                yield from (f"{name}:\n\n{_indented(note)}" for name, note in notes.items())
        batches = ", ".join(f"{size:,}" for size in setup.captum_batches)
        yield _METHOD.format(
            s=setup, samples=plan.SAMPLES, batches=batches, rounds=10 * setup.epochs
        )

    def _result(self, name: str) -> Any:
        result = self._findings.results.get(name)
        return None if isinstance(result, Failure) else result

    def _absent(self, name: str) -> str:
        return "**failed**" if name in self._findings.results else "not run"

    def _time(self, seconds: float) -> str:
        return "–" if self._setup.rehearsal else f"{seconds:.3g}"

    def _times(self, slow: float, fast: float) -> str:
        return "–" if self._setup.rehearsal else f"{slow / fast:.1f}×"

    def _aims(self) -> Iterator[list[object]]:
        aims = dict.fromkeys([plan.FIRST_REPORT, plan.SECOND_REPORT], plan.REPORT_AIM)
        for name, aim in (aims | dict.fromkeys(plan.MANY_ROWS, plan.GRADIENT_SHAP_AIM)).items():
            work = name.replace("many", f"{self._setup.many_rows:,}")
            if (result := self._result(name)) is None:
                yield [work, "", aim, self._absent(name)]
                continue
            seconds = getattr(result, "seconds", result)
            outcome = "met" if seconds <= aim else "**missed**"
            yield [
                work,
                self._time(seconds),
                aim,
                "not measured" if self._setup.rehearsal else outcome,
            ]

    def _comparison(self, name: str) -> list[object]:
        if (found := self._result(name)) is None:
            return [name, *[""] * 5, self._absent(name), ""]
        times = found.cpu_seconds, found.gpu_seconds
        gaps = f"{found.gap:.1e}", f"{found.allowed:g}", "yes" if found.agrees else "**no**"
        return [name, *map(self._time, times), self._times(*times), *gaps, found.on_host]

    def _race(self, name: str) -> list[object]:
        if (found := self._result(name)) is None:
            return [plan.RACED[name], "", "", self._absent(name), ""]
        ours, theirs = found.seconds, found.captum_seconds
        times = self._time(ours), self._time(theirs), self._times(theirs, ours)
        return [plan.RACED[name], *times, found.batch]

    def _reports(self) -> Iterator[str]:
        names = {"GPU": plan.FIRST_REPORT, "GPU again": plan.SECOND_REPORT, "CPU": plan.CPU_REPORT}
        runs = {key: run for key, name in names.items() if (run := self._result(name))}
        if not runs:
            return
        yield "## The default report, in seconds"
        steps = dict.fromkeys(step for run in runs.values() for step in run.steps)
        rows = [
            [step, *(self._time(r.steps.get(step, 0)) for r in runs.values())] for step in steps
        ]
        rows.append(["All", *(self._time(run.seconds) for run in runs.values())])
        yield markdown_table(["Step", *runs], rows)
        if gpu := runs.get("GPU"):
            yield "\n".join(f"- On {on}: {', '.join(work)}." for on, work in gpu.devices.items())
        if gpu and (cpu := runs.get("CPU")):
            gap = sum(abs(a - b) for a, b in zip(gpu.importance, cpu.importance, strict=True))
            yield (
                "The two devices train different models, as two seeds do. The gap between their "
                f"Shapley importances is {gap / sum(cpu.importance):.1%}."
            )


def _indented(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def page(findings: Findings) -> str:
    return "\n\n".join(_Page(findings).parts()) + "\n"
