import json
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import gandalf_explain as ge

REPORT = "report t.csv --target churn --quick --out r"
SMALL = "--stages 2 --epochs 15"


def results(folder="r"):
    return json.loads(Path(folder, "results.json").read_text())


def test_help_loads_neither_torch_nor_pandas():
    command = [sys.executable, "-X", "importtime", "-m", "gandalf_explain", "report", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"torch", "pandas", "numpy"}
    assert "--target" in done.stdout


def test_the_answer_need_not_wait_for_matplotlib():
    script = "import sys, gandalf_explain.pipeline; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_public_name_loads():
    assert all(getattr(ge, name) is not None for name in ge.__all__)


def test_report_then_predict_render_and_report_again(command, customers):
    done = command(f"{REPORT} {SMALL} --id customer --row C0-00007")
    assert done.exit_code == 0 and done.stdout.strip().endswith("r/report.html")
    assert "1. plan" in done.stdout and "Training" in done.stderr and "Training" not in done.stdout
    answer = done.stderr.partition("The answer\n")[2].partition("Finding effects")[0]
    first = results()
    assert "Shapley values: plan " in answer and f"masks: {first['verdict']['status']}." in answer
    assert first["row_explanations"][0]["row"] == "C0-00007"

    assert command("predict r t.csv --out p.csv --attributions").exit_code == 0
    predicted = pd.read_csv("p.csv")
    assert list(predicted.prediction) == list(ge.load_model("r").predict(customers()))
    assert predicted.filter(like="attribution_").abs().mean().idxmax() == "attribution_plan"

    Path("r/report.html").unlink()
    assert command("render r").exit_code == 0 and Path("r/report.html").exists()

    assert command(f"{REPORT} --model r/model.safetensors --overwrite --seed 4").exit_code == 0
    assert results()["scores"]["gandalf"] == first["scores"]["gandalf"]


def test_flags_reach_the_model_and_the_table(command):
    flags = "--members 1 --masking all --drop noise --keep customer --class-weight yes=3"
    flags += " --category-encoding target --test-share 0.25 --seed 5 --no-row-values"
    assert command(f"{REPORT} {SMALL} {flags}").exit_code == 0
    saved, model = results(), ge.load_model("r")
    assert (model.masking, model.n_stages, model.class_weight) == ("all", 2, {"yes": 3})
    assert set(saved["importance"]["mask"]) == {"customer", "plan", "tenure", "shop"}
    assert (saved["run"]["seed"], saved["data"]["test_rows"]) == (5, 100)
    assert not saved["row_explanations"]


def test_synth_writes_a_truth_that_report_reads(command):
    assert command("synth duplicated --out s.csv --rows 400 --informative 2").exit_code == 0
    line = f"report s.csv --target target --quick {SMALL} --truth s.truth.csv"
    assert command(line).exit_code == 0
    assert results("out/s")["informative"] == ["x1", "x2"]
    assert command("synth linear --out s.csv").exit_code == 2


def test_demo_needs_no_file(command):
    assert command("demo --quick").exit_code == 0
    assert results("out/demo")["scores"]["gandalf"] > 0.9


def test_inspect_shows_names_as_typed(command):
    Path("odd.csv").write_text("[bold]a;y\n1,5;u\n2,5;v\n;u\n")
    shown = command("inspect odd.csv --target y").stdout
    assert "[bold]a" in shown and "1.5 to 2.5" in shown and "classification" in shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report t.csv --target chrun", "Did you mean 'churn'"),
        ("report none.csv --target churn", "none.csv"),
        (f"{REPORT} --thorough", "Choose one"),
        (f"{REPORT} --device cuda:{torch.cuda.device_count()}", "--device cpu"),
        (f"{REPORT} --masking some", "gates, all"),
        (f"{REPORT} --task regression", "--task classification"),
        (f"{REPORT} --class-weight heavy", "LABEL=N"),
        (f"{REPORT} --numeric plan --categorical plan", "Choose one"),
        (f"{REPORT} --model t.csv", "not a model file"),
        (f"{REPORT} --truth t.csv", "not a truth file"),
        ("report t.csv --target churn --out t.csv/r", "t.csv"),
        ("synth cubic --out s.csv", "linear"),
        ("render .", "results.json"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_leaves_nothing(command, line, message):
    done = command(line)
    assert done.exit_code == 2 and message in done.stderr and done.stderr.count("Error:") == 1
    assert "Training" not in done.stderr and [p.name for p in Path().iterdir()] == ["t.csv"]


def test_an_earlier_report_survives_a_refusal_and_ctrl_c(command):
    assert command(f"{REPORT} {SMALL}").exit_code == 0
    Path("r/mine.txt").write_text("keep me")

    def contents():
        return {path: path.read_bytes() for path in Path("r").rglob("*") if path.is_file()}

    before = contents()
    assert "--overwrite" in command(REPORT).stderr
    line = [sys.executable, "-m", "gandalf_explain", *f"{REPORT} --overwrite --epochs 9999".split()]
    with subprocess.Popen(
        line,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        assert any("Training GANDALF" in said for said in running.stderr)
        running.send_signal(signal.SIGINT)
        ending = running.stderr.read()
    assert running.returncode == 130 and "Interrupted" in ending and "Traceback" not in ending
    assert contents() == before
