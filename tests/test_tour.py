from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest

TOUR = Path(__file__).parents[1] / "examples" / "tour.ipynb"


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_tour_runs_and_finds_the_truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    notebook, names = nbformat.read(TOUR, as_version=4), {}
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            assert not cell.outputs
            exec(cell.source, names)
            plt.close("all")
    assert set(names["ranking"].nlargest(4).index) == set(names["truth"].informative)
    assert (tmp_path / "tour-report" / "report.html").is_file()
