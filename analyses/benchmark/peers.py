"""Equal work: the paper's network, beside pytorch_tabular and Captum at their best."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

import gandalf_explain as ge
from analyses.benchmark import peer, plan, tables
from analyses.benchmark.plan import Workload
from analyses.benchmark.run import Measurement, Run, Work, in_turns
from analyses.benchmark.tables import Table


def measure(run: Run) -> None:
    for work in run.plan.workloads:
        comparison = Comparison(run, work)
        run.measure(f"{work.table}/training", comparison.training)
        for method in ("gradient_shap", "deep_lift"):
            run.measure(f"{work.table}/{method}", partial(comparison.attribution, method))


class Comparison:
    """The measurements on one table."""

    def __init__(self, run: Run, work: Workload) -> None:
        self._run, self._work = run, work

    @cached_property
    def table(self) -> Table:
        return Table.load(self._work, self._run.data)

    @cached_property
    def peers_model(self) -> Any:
        return _fit_peer(self.table, self._work.epochs, torch.get_num_threads())

    def training(self, turns: int) -> Measurement:
        table, epochs = self.table, self._work.epochs
        _fit_peer(table.head(2 * plan.BATCH), 1, 1)
        best, tried = _fastest(partial(_fit_peer, table, epochs), {1, torch.get_num_threads()})
        members = {"ours": 1}
        if self._work is self._run.plan.workloads[0]:
            members["members"] = plan.MANY_MEMBERS
        sides: dict[str, Work] = {"peer": partial(_fit_peer, table, epochs, best)}
        for side, count in members.items():
            table.fit_as_the_peer(1, count)
            sides[side] = partial(table.fit_as_the_peer, epochs, count)
        found, models = in_turns(sides, turns)
        self.peers_model = models.pop("peer")
        predicted = {side: model.predict(table.test) for side, model in models.items()}
        predicted["peer"] = peer.predict(self.peers_model, table.test)
        found.facts = {
            "tried": tried,
            "quality": {side: table.score(each) for side, each in predicted.items()},
            "metric": "accuracy" if table.is_classification else "R²",
            "columns": len(table.columns),
            "rows": len(table.train),
            "epochs": epochs,
        }
        return found

    def attribution(self, method: str, turns: int) -> Measurement:
        """Both sides explain the peer's network, so that they explain the same function."""
        rows, training = self.table.test.head(self._work.explained_rows), self.table.train
        network = peer.Network(self.peers_model)
        x, background = map(network.inputs, (rows, tables.background_of(method, training)))
        imported = ge.from_pytorch_tabular(self.peers_model, "cpu")
        ours = partial(tables.attribute, imported, method, rows, training)
        theirs = partial(network.attribute, method, x, background)
        np.random.seed(0)  # noqa: NPY002  Captum draws from the global generator.
        ours()
        theirs(plan.PEER_BATCHES[1])
        best, tried = _fastest(theirs, {min(size, len(rows)) for size in plan.PEER_BATCHES})
        found, results = in_turns({"peer": partial(theirs, best), "ours": ours}, turns)
        quality = {
            "ours": float(results["ours"].completeness_error()),
            "peer": network.completeness_error(results["peer"], x, background),
        }
        found.facts = {"tried": tried, "quality": quality, "rows": len(rows)}
        return found


def _fit_peer(table: Table, epochs: int, threads: int) -> Any:
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return peer.fit(table.train, table.validation, epochs)
    finally:
        torch.set_num_threads(usual)


def _fastest(work: Callable[[int], Any], choices: Iterable[int]) -> tuple[int, dict[str, float]]:
    """The choice that suits the peer best, and the seconds of one run with each."""
    found, _ = in_turns({str(choice): partial(work, choice) for choice in sorted(choices)}, 1)
    tried = {choice: round(found.median(choice), 3) for choice in found.seconds}
    return int(min(tried, key=found.median)), tried
