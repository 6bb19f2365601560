import re
from dataclasses import replace
from pathlib import Path

from gandalf_explain.pipeline import options

GUIDE = Path(__file__).resolve().parents[2] / "docs" / "guide.md"


def test_the_commands_run_as_written(command, customers, monkeypatch):
    """On a small table with Telco's names, and with little effort."""
    slight = replace(options.EFFORTS["quick"], members=1, epochs=0.05, random_orders=2)
    monkeypatch.setitem(options.EFFORTS, "default", replace(slight, shapley_draws=4))
    names = {"customer": "customerID", "churn": "Churn", "plan": "SeniorCitizen"}
    for seed, file in enumerate(("customers.csv", "new.csv")):
        table = customers(150, seed).drop(columns=["noise", "shop"])
        table.rename(columns=names).to_csv(file, index=False)

    sections = re.split(r"^## ", GUIDE.read_text(), flags=re.M)[1:]
    asked = 0
    for section in sections:
        lines = re.findall(r"^gandalf-explain ([^#\n]*)", section, flags=re.M)
        asked += bool(lines) and section.partition("\n")[0].endswith("?")
        # The one that needs a model file of the reader's own has its test with the adapters.
        for line in (line for line in lines if "--compare" not in line):
            done = command(line)
            assert done.exit_code == 0, f"{line}\n{done.output}"
    assert asked == 7
