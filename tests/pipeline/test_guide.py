import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from gandalf_explain.pipeline import options

GUIDE = Path(__file__).resolve().parents[2] / "docs" / "guide.md"


def test_each_questions_command_runs_as_written(command, customers, monkeypatch):
    """On a small table with Telco's names, and with little effort."""
    slight = replace(options.EFFORTS["quick"], members=1, epochs=0.05, random_orders=2)
    monkeypatch.setitem(options.EFFORTS, "default", replace(slight, shapley_draws=4))
    names = {"customer": "customerID", "churn": "Churn", "plan": "SeniorCitizen"}
    for seed, file in enumerate(("customers.csv", "new.csv")):
        table = customers(150, seed).drop(columns=["noise", "shop"])
        table.rename(columns=names).to_csv(file, index=False)

    questions = re.findall(r"^## [^\n]*\?\n(.*?)(?=^## )", GUIDE.read_text(), flags=re.M | re.S)
    commands = [re.findall(r"^gandalf-explain ([^#\n]*)", text, flags=re.M) for text in questions]
    assert len(commands) == 7 and all(commands)
    for line in (line for lines in commands for line in lines):
        done = command(line)
        assert done.exit_code == 0, f"{line}\n{done.output}"

    assert set(pd.read_csv("out/fair/tables/segments.csv").column) == {"SeniorCitizen", "tenure"}
    assert len(pd.read_csv("out/stable/tables/repeats.csv")) == 3
    assert list(pd.read_csv("curves.csv").ranking.unique()) == ["shapley", "mask", "xgboost_gain"]
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert command("select customers.csv --target Churn --figure curves.png").exit_code == 2
