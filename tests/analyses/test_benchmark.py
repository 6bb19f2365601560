"""The benchmark's arithmetic and its page. The peer's side needs `make bench`'s environment."""

from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from analyses.benchmark import page, plan, targets
from analyses.benchmark.plan import Findings, Machine, ReportRun, Shape, Timing, Workload
from gandalf_explain import GandalfNetwork

timing = pytest.importorskip("analyses.benchmark.timing", reason="needs a Unix")

RESULTS = {
    "data": {"rows": 100},
    "scores": {"metric": "r2", "gandalf": 0.9, "xgboost": 0.8},
    "run": {"seconds": 12.0},
}


@pytest.fixture
def found():
    """Everything is six times as fast as the peer, and 8 members take four times as long as one."""
    ours, peer = Timing((1.0, 9.0, 0.5), 10**8, 0.1, 5e9), Timing((6.0,), 10**9, 0.2, 5e9)
    timings = {("pol", step, "ours"): ours for step in plan.STEPS}
    timings |= {("pol", step, "peer"): peer for step in plan.STEPS}
    timings["pol", "members", "ours"] = replace(ours, repeats=(4.0,))
    timings["pol", "deep_lift", "batched peer"] = replace(peer, repeats=(3.0,))
    return Findings(
        plan.SMOKE,
        Machine("a processor", "cpu", 2, 1e10, {"torch": "2"}),
        {"pol": Shape(26, 700, 90, 210, "accuracy")},
        timings,
        {"pol": ReportRun(20.0, 10**9, RESULTS)},
        ReportRun(3.0, 10**9, {}),
        {"training": 11.5, "deep_lift": 9.0},
        {("deep_lift", 10): 10**7, ("deep_lift", 100): 3 * 10**8},
    )


def test_targets_are_met_or_missed_by_the_numbers(found):
    outcomes = {each.target: (each.measured, each.met) for each in targets.outcomes(found)}
    assert outcomes["Training: 5× as fast"] == ("6.0×", True)
    assert outcomes["Training, 8 members: 8× as fast"] == ("12.0×", True)
    assert outcomes["MoRF and LeRF: 15× as fast"] == ("6.0×", False)
    assert outcomes["No lower a score"] == ("0.100 against 0.200", False)
    assert outcomes["DeepLIFT: no larger a completeness error"][1] is True
    missed = {measured for measured, met in outcomes.values() if met is False}
    assert {"300 MB", "11.5 times", "it failed"} <= missed
    assert "9.0 times" not in missed


def test_the_page_gives_medians_and_claims_no_gpu(found):
    text = page.markdown(found)
    assert "| Training | 1 (0.5 to 9) | 6 (6 to 6) | 6.0× | 100 MB / 1,000 MB | 50% / 8% |" in text
    assert "| DeepLIFT | 3 (3 to 3) | 3.0× |" in text
    assert text.count("| not measured |") == 2
    on_gpu = replace(found, machine=replace(found.machine, device="cuda"), large_gpu_seconds=4.0)
    assert [each.met for each in targets.outcomes(on_gpu)[-2:]] == [False, True]


def test_the_operation_count_is_pytorchs():
    network = GandalfNetwork(10, n_stages=plan.STAGES, head=plan.HEAD, random_state=0)
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(3, 10))
    copying_x_to_the_state = 2 * 10 * 10
    assert counter.get_total_flops() == 3 * (timing.forward_flop(10) + copying_x_to_the_state)


def test_this_toolkits_side_runs(tmp_path, monkeypatch):
    from analyses.benchmark import ours, tables

    monkeypatch.chdir(tmp_path)
    work = Workload("synthetic", epochs=1, explained_rows=5, ablation_rows=10, most_rows=200)
    assert tables.prepare(work, None) == Shape(50, 140, 18, 42, "R²")
    assert len(timing.time_training("ours", work, 2, "cpu").repeats) == 2
    ours.save(ours.fit(tables.Table.load("synthetic"), 1, "cpu"), "synthetic")
    assert timing.time_attribution("ours", work, 1, "cpu", "deep_lift").quality < 1e-3
    assert timing.time_ablation("ours", work, 1, "cpu").flop == 10 * 80 * timing.forward_flop(50)
