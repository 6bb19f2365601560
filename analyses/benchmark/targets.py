"""The project's speed targets, held against what was measured."""

from collections.abc import Iterator
from dataclasses import dataclass

from analyses.benchmark import plan
from analyses.benchmark.plan import Findings

LABELS = {
    "training": "Training",
    "members": f"Training, {plan.MANY_MEMBERS} members",
    "gradient_shap": "GradientSHAP",
    "deep_lift": "DeepLIFT",
    "ablation": "MoRF and LeRF",
}
# The target, and the long-term goal.
_SPEED_UPS = {
    "training": (5, 15),
    "members": (8, 15),
    "gradient_shap": (5, 10),
    "deep_lift": (5, 10),
    "ablation": (15, None),
}
_MAX_EXTRA_BYTES = 256 * 10**6
_MAX_GROWTH = 11
_MAX_GPU_REPORT_SECONDS, _MAX_GPU_ATTRIBUTION_SECONDS = 10, 5


@dataclass(frozen=True)
class Outcome:
    """`met` is None when nothing was measured."""

    target: str
    measured: str
    met: bool | None


def peer_seconds(found: Findings, table: str, step: str) -> float:
    """The peer trains one network at a time."""
    if step == "members":
        return plan.MANY_MEMBERS * found.timings[table, "training", "peer"].seconds
    return found.timings[table, step, "peer"].seconds


def speed_up(found: Findings, table: str, step: str) -> float:
    return peer_seconds(found, table, step) / found.timings[table, step, "ours"].seconds


def megabytes(count: int) -> str:
    return f"{count / 10**6:,.0f} MB"


def outcomes(found: Findings) -> list[Outcome]:
    return [*_speed(found), *_quality(found), *_limits(found), *_gpu(found)]


def _speed(found: Findings) -> Iterator[Outcome]:
    table = found.plan.workloads[0].table
    for step, (target, goal) in _SPEED_UPS.items():
        ratio = speed_up(found, table, step)
        yield Outcome(f"{LABELS[step]}: {target}× as fast", f"{ratio:.1f}×", ratio >= target)
        if goal:
            yield Outcome(f"{LABELS[step]}, long term: {goal}×", f"{ratio:.1f}×", ratio >= goal)


def _quality(found: Findings) -> Iterator[Outcome]:
    table = found.plan.workloads[0].table
    for step in ("training", "gradient_shap", "deep_lift"):
        ours, peer = (found.timings[table, step, side].quality for side in ("ours", "peer"))
        if step == "training":
            yield Outcome("No lower a score", f"{ours:.3f} against {peer:.3f}", ours >= peer)
        else:
            name = f"{LABELS[step]}: no larger a completeness error"
            yield Outcome(name, f"{ours:.1%} against {peer:.1%}", ours <= peer)


def _limits(found: Findings) -> Iterator[Outcome]:
    most = max(found.extra_bytes.values())
    name = f"Attribution needs at most {megabytes(_MAX_EXTRA_BYTES)} beyond input and output"
    yield Outcome(name, megabytes(most), most <= _MAX_EXTRA_BYTES)
    for step, growth in found.growth.items():
        name = f"{LABELS[step]}: ten times the rows take at most {_MAX_GROWTH} times as long"
        yield Outcome(name, f"{growth:.1f} times", growth <= _MAX_GROWTH)
    if run := found.large_report:
        name = (
            f"A `--quick` report on {found.plan.large_rows:,} × {plan.SYNTHETIC_COLUMNS} runs "
            f"under a {plan.MEMORY_CAP / 10**9:.0f} GB cap"
        )
        measured = f"{megabytes(run.peak)} resident" if run.results else "it failed"
        yield Outcome(name, measured, bool(run.results))
    heavy = " and ".join(found.heavy_in_help)
    yield Outcome("`--help` imports neither torch nor pandas", heavy or "neither", not heavy)


def _gpu(found: Findings) -> Iterator[Outcome]:
    table = found.plan.workloads[0].table
    results = found.reports[table].results if found.machine.device == "cuda" else {}
    aims = {
        f"the report on {table} computes": (
            _MAX_GPU_REPORT_SECONDS,
            results["run"]["seconds"] if results else None,
        ),
        f"GradientSHAP for {found.plan.large_rows:,} rows": (
            _MAX_GPU_ATTRIBUTION_SECONDS,
            found.large_gpu_seconds,
        ),
    }
    for what, (most, seconds) in aims.items():
        name = f"On an H100, {what} in {most} s"
        if seconds is None:
            yield Outcome(name, "", None)
        else:
            yield Outcome(name, f"{seconds:.1f} s on {found.machine.name}", seconds <= most)
