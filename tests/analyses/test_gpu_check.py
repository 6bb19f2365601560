"""The workers import this file for its tasks, so it loads no PyTorch."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from analyses.gpu_check import __main__ as command
from analyses.gpu_check import plan, worker
from analyses.gpu_check.page import page
from analyses.gpu_check.plan import Comparison, Failure, Findings, Race, ReportRun, Setup, Task

HERE = "tests.analyses.test_gpu_check"


def act(setup, how):
    if how == "raises":
        raise RuntimeError("CUDA error: an illegal memory access")
    if how == "crashes":
        os._exit(1)
    if how == "hangs":
        time.sleep(600)
    return os.getpid()


def test_the_rest_go_on_in_a_new_process_whatever_happens_to_a_task(tmp_path):
    ways = ["works", "hangs", "raises", "crashes", "works again"]
    tasks = [Task(how, f"{HERE}:act", 0.2 if how == "hangs" else 300, (how,)) for how in ways]
    findings, saved = Findings(Setup(tmp_path)), []
    worker.run(tasks, findings, 500, lambda: saved.append(len(findings.results)))
    assert list(findings.failures()) == ways[1:4]
    assert "illegal memory access" in findings.failures()["raises"]
    assert saved == [1, 2, 3, 4, 5]
    for process in {findings.results["works"], findings.results["works again"]}:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_nothing_starts_once_the_time_is_up(tmp_path):
    findings = Findings(Setup(tmp_path))
    worker.run(plan.tasks(), findings, 0, lambda: None)
    assert set(findings.failures().values()) == {"There was no time left for it."}
    assert plan.TOTAL_SECONDS < 8 * 60


@pytest.fixture
def in_this_process(monkeypatch, tmp_path):
    """It spares a worker's imports. The `gpu` tests and the repeated reports are left out."""
    left_out = (plan.TESTS, plan.SECOND_REPORT, plan.CPU_REPORT)
    tasks = [task for task in plan.tasks() if task.name not in left_out]
    monkeypatch.setattr(plan, "tasks", lambda: tasks)
    monkeypatch.setattr(worker, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(worker, "_simulation", lambda: None)
    monkeypatch.setattr(command, "REPORT", tmp_path / "gpu.md")


def test_a_rehearsal_runs_every_step_and_shows_no_time(simulated, in_this_process, capsys):
    assert command.main(["--rehearse"]) == 0
    text = capsys.readouterr().out
    assert text.startswith("# REHEARSAL: no GPU was used")
    assert text.count("| – | – | – |") == len(plan.COMPARED) + len(plan.RACED)
    assert text.count("| yes |") == len(plan.COMPARED)
    assert "| The default report | – | 10 | not measured |" in text
    assert not command.REPORT.exists()
    with pytest.raises(SystemExit):
        command.main(["--rehearse", "--out", str(command.REPORT)])


def test_without_a_gpu_nothing_is_written(in_this_process, monkeypatch, capsys):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert command.main([]) == 1
    assert "Nothing was measured or written" in capsys.readouterr().err
    assert not command.REPORT.exists()


def test_the_page_judges_aims_and_gaps(tmp_path):
    default, single = plan.MANY_ROWS
    results = {
        plan.MACHINE: {"GPU": "A card"},
        plan.FIRST_REPORT: ReportRun({"Training": 7, "Explaining": 4}, {}, [3, 1]),
        plan.CPU_REPORT: ReportRun({"Training": 70, "Explaining": 40}, {}, [2, 2]),
        default: 4.0,
        single: Failure("OutOfMemoryError"),
        "DeepLIFT": Comparison(6, 2, float("nan"), 0.002, ""),
        "DeepLIFT against Captum": Race(2, 9, 128),
    }
    findings = Findings(Setup(tmp_path), results)
    text = page(findings)
    assert "| The default report | 11 | 10 | **missed** |" in text
    assert "1,000,000 rows, default model | 4 | 5 | met |" in text
    assert "| DeepLIFT | 6 | 2 | 3.0× | nan | 0.002 | **no** |" in text
    assert "| DeepLIFT | 2 | 9 | 4.5× | 128 |" in text
    assert "Shapley importances is 50.0%" in text
    assert list(findings.failures()) == [single, "DeepLIFT"]
