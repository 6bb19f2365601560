"""The measurements as a Markdown page."""

from collections.abc import Iterator

from analyses.benchmark import plan
from analyses.benchmark.plan import Findings, ReportRun, Timing, Workload
from analyses.benchmark.targets import LABELS, megabytes, outcomes, peer_seconds, speed_up
from analyses.markdown import markdown_table

TITLE = "Speed and memory, against pytorch_tabular and Captum"

_METHOD = f"""\
- **The same network.** One member of {plan.STAGES} stages, a state as wide as the table, a head \
of {plan.HEAD}, and every column read as one number. By default this toolkit narrows the state \
of a wide table, which is faster, but would not be equal work.
- **Training** times the whole of `fit`: preprocessing, AdamW at a rate of {plan.LEARNING_RATE}, \
batches of up to {plan.BATCH} rows and a validation pass each epoch. pytorch_tabular runs \
without progress bars or checkpoints, at a constant rate, and keeps its last epoch. This toolkit \
uses its schedule and keeps its best epoch. Quality is the score on the test rows, from one seed; \
after a few epochs neither side has converged. For {plan.MANY_MEMBERS} members, the peer's time \
is {plan.MANY_MEMBERS} times that of its one network.
- **GradientSHAP** takes {plan.SAMPLES} samples a row from {plan.SAMPLED_BACKGROUND:,} training \
rows, and **DeepLIFT** pairs each row with {plan.PAIRED_BACKGROUND}. Both sides explain the \
network that pytorch_tabular trained, which this toolkit imports. \
Captum gets ready tensors in one call, as in pytorch_tabular's `explain`; this \
toolkit's time includes encoding the table. Quality is the completeness error: the mean gap \
between the attributions' sum and the output minus its background mean, relative to the latter.
- **MoRF and LeRF** replace the same columns with Gaussian noise in the same steps, in order of \
correlation with the target. The peer goes through pytorch_tabular's `predict`. Quality is the \
area between the curves, which differs by the draws alone, as the network is again the same.
- **Time** is the median of the repeats after a warm-up, with the range in brackets. The two \
sides of a step run one after the other, so that they meet the machine in the same state, and \
in training on the first table they take turns at every repeat. Each \
measurement has its own process, and **peak memory** is that process's resident peak, imports \
included and GPU memory not.
- **Share of the matrix rate** is the operations of the matrix products that the work needs, \
divided by the time, as a share of the rate above. That rate is the best of the readings taken \
at the start and after each table."""


def markdown(found: Findings) -> str:
    first = found.plan.workloads[0].table
    parts = [
        f"# {TITLE}",
        _introduction(found),
        "## Targets",
        f"Speed-ups and quality are those on {first}.",
        targets_table(found),
        "## At equal work",
        "Paired cells give this toolkit first, and then the peer.",
        *(part for work in found.plan.workloads for part in _comparison(found, work)),
        "## The whole report",
        "One run of `gandalf-explain report`, from the start of its process to the last file. It "
        "trains several members and XGBoost, tests the explanations and draws the page, so the "
        "peer has no counterpart. Computing leaves out imports and drawing. The synthetic table is "
        "read from CSV and runs on two CPU threads, with its address space capped.",
        _reports(found),
        "## As tables grow",
        _growth(found),
        "## Method",
        _METHOD,
    ]
    return "\n\n".join(parts) + "\n"


def targets_table(found: Findings) -> str:
    words = {True: "met", False: "**missed**", None: "not measured"}
    rows = ([each.target, each.measured, words[each.met]] for each in outcomes(found))
    return markdown_table(["Target", "Measured", "Result"], rows)


def _introduction(found: Findings) -> str:
    machine = found.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    return (
        f"`make bench` wrote this page in one run, with {found.plan.repeats} repeats. The machine: "
        f"{machine.name} ({machine.device}), {machine.threads} threads, on which a large float32 "
        f"matrix product ran at {machine.rate / 10**9:,.0f} GFLOP/s. The software: {versions}."
    )


def _comparison(found: Findings, work: Workload) -> Iterator[str]:
    shape = found.shapes[work.table]
    yield f"### {work.table}"
    yield (
        f"{shape.columns} columns; {shape.train:,} training, {shape.validation:,} validation and "
        f"{shape.test:,} test rows. Epochs: {work.epochs}. Rows explained: "
        f"{min(shape.test, work.explained_rows):,}. Rows in each curve: "
        f"{min(shape.test, work.ablation_rows):,}."
    )
    steps = [step for step in LABELS if (work.table, step, "ours") in found.timings]
    ours, peer = (
        sum(found.timings[work.table, step, side].seconds for step in plan.STEPS)
        for side in ("ours", "peer")
    )
    total = [
        "All four, one member",
        f"{ours:.3g}",
        f"{peer:.3g}",
        f"{peer / ours:.1f}×",
        "",
        "",
        "",
    ]
    names = ["Step", "Seconds", "Peer's seconds", "Speed-up", "Peak memory"]
    rows = [*(_step(found, work.table, step) for step in steps), total]
    yield markdown_table([*names, "Share of the matrix rate", "Quality"], rows)
    if batched := [*_against_batches(found, work.table)]:
        sizes = ", ".join(map(str, plan.PEER_BATCHES))
        yield (
            "The peer's times above are for one call, as pytorch_tabular makes it. A loop of one's "
            f"own can hand Captum a few rows at a time. At the best of {sizes} rows:"
        )
        yield markdown_table(["Step", "Peer's seconds", "Speed-up"], batched)


def _against_batches(found: Findings, table: str) -> Iterator[list[str]]:
    for step in plan.STEPS:
        if batched := found.timings.get((table, step, "batched peer")):
            ratio = batched.seconds / found.timings[table, step, "ours"].seconds
            yield [LABELS[step], _seconds(batched), f"{ratio:.1f}×"]


def _step(found: Findings, table: str, step: str) -> list[str]:
    ours = found.timings[table, step, "ours"]
    peer = found.timings[table, "training" if step == "members" else step, "peer"]
    training = step in ("training", "members")
    quality = found.shapes[table].metric if training else "area" if step == "ablation" else "error"
    style = ".1%" if quality == "error" else ".3f"
    return [
        LABELS[step],
        _seconds(ours),
        f"{peer_seconds(found, table, step):.3g}" if step == "members" else _seconds(peer),
        f"{speed_up(found, table, step):.1f}×",
        " / ".join(megabytes(side.peak) for side in (ours, peer)),
        " / ".join(f"{side.flop / side.seconds / found.machine.rate:.0%}" for side in (ours, peer)),
        f"{quality} {ours.quality:{style}} / {peer.quality:{style}}",
    ]


def _seconds(timing: Timing) -> str:
    return f"{timing.seconds:.3g} ({min(timing.repeats):.3g} to {max(timing.repeats):.3g})"


def _reports(found: Findings) -> str:
    rows = [_report(table, found.plan.effort, run) for table, run in found.reports.items()]
    if found.large_report:
        rows.append(_report("synthetic", "quick", found.large_report))
    names = ["Table", "Effort", "Rows", "Seconds", "Of them computing", "Peak memory"]
    return markdown_table([*names, "GANDALF / XGBoost"], rows)


def _report(table: str, effort: str, run: ReportRun) -> list[str]:
    if not run.results:
        return [table, effort, "", f"failed after {run.seconds:.0f}", "", megabytes(run.peak), ""]
    scores = run.results["scores"]
    return [
        table,
        effort,
        f"{run.results['data']['rows']:,}",
        f"{run.seconds:.0f}",
        f"{run.results['run']['seconds']:.0f}",
        megabytes(run.peak),
        f"{scores['metric']} {scores['gandalf']:.3f} / {scores['xgboost']:.3f}",
    ]


def _growth(found: Findings) -> str:
    trained, explained = found.plan.scaled_training_rows, found.plan.scaled_explained_rows
    rows = (
        [LABELS[method], f"{count:,}", megabytes(extra)]
        for (method, count), extra in found.extra_bytes.items()
    )
    return (
        f"These use one member on {plan.SYNTHETIC_COLUMNS} synthetic columns. The growth in time, "
        f"under Targets, compares a training epoch on {trained:,} and {10 * trained:,} rows, and "
        f"attribution of {explained:,} and {10 * explained:,}. Each repeat sets one large run "
        "against the mean of ten small ones around it. Extra memory is the resident peak "
        "on the CPU, less the memory in use before the call and the arrays returned. It is "
        "measured on a float32 table with two samples a row, since samples are worked in tiles of "
        "a fixed size.\n\n"
    ) + markdown_table(["Method", "Rows", "Extra memory"], rows)
