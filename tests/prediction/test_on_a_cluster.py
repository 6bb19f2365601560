import os
import socket
import sys

import numpy as np
import pytest

import gandalf_explain as ge
from gandalf_explain.core import cluster
from gandalf_explain.core.errors import warn
from gandalf_explain.prediction import predict

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
FORKED = {"distributed.worker.multiprocessing-method": "forkserver"}


@pytest.fixture(scope="module")
def client():
    # Workers that start as copies of one process need not each import torch.
    with dask.config.set(FORKED):
        distributed.utils.get_mp_context().set_forkserver_preload(
            ["distributed", predict.__module__]
        )
    with (
        dask.config.set(FORKED),
        # Otherwise a worker may spend half a minute calling the one that was killed.
        dask.config.set({"distributed.comm.timeouts.connect": "4s"}),
        # Two are killed, and Dask does not always start them again.
        distributed.LocalCluster(n_workers=3, processes=True, **LOCAL) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def killed(client, tmp_path):
    """One worker process ends abruptly, on starting a piece of work. Gives a proof of that."""
    proof = tmp_path / "killed"

    class Killer(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and "run-" in str(key):
                try:
                    proof.touch(exist_ok=False)
                except FileExistsError:
                    return
                os._exit(1)

    client.wait_for_workers(2, timeout=60)
    client.register_plugin(Killer(), name="killer")
    return proof


def test_results_come_in_order_from_other_processes_and_items_are_drawn_lazily(client):
    drawn = []
    items = (drawn.append(n) or n for n in range(20))
    results = cluster.ordered_map(lambda n: (n, os.getpid()), items, client.scheduler.address)
    first = next(results)
    assert len(drawn) < 10
    numbers, processes = zip(first, *results, strict=True)
    assert numbers == tuple(range(20))
    assert os.getpid() not in processes


def test_a_passing_failure_is_retried_and_a_lasting_one_is_raised(client, tmp_path):
    def flaky(path):
        if not path.exists():
            path.touch()
            raise OSError("not yet")
        return path.name

    def mistaken(_):
        raise ge.InputError("a mistake")

    assert list(cluster.ordered_map(flaky, [tmp_path / "a"], client)) == ["a"]
    with pytest.raises(FileNotFoundError):
        list(cluster.ordered_map(flaky, [tmp_path / "no folder" / "a"], client))
    with pytest.raises(ge.InputError, match="a mistake"):
        list(cluster.ordered_map(mistaken, [1], client))
    assert client.status == "running"


def test_a_workers_warning_is_repeated_here_once(client):
    with pytest.warns(ge.GandalfWarning) as caught:
        list(cluster.ordered_map(warn, ["slow", "slow", "odd"], client))
    assert [str(each.message) for each in caught] == ["slow", "odd"]


def test_attributions_equal_local_ones_though_a_worker_dies(client, killed, models, parts):
    options = {"attributions": True, "keep_columns": ["id"], "n_samples": 8, "device": "cpu"}
    here, there = parts.parent / "here.csv", parts.parent / "there.csv"
    predict(models["multiclass"], parts, here, **options)
    predict(models["multiclass"], parts, there, scheduler=client.scheduler.address, **options)
    assert killed.exists()
    assert there.read_bytes() == here.read_bytes()


def test_members_equal_local_ones_though_a_worker_dies(client, killed, table):
    X, y = table.drop(columns="id"), table["size"].fillna(0) > table["age"] % 2
    options = {"n_stages": 2, "n_members": 3, "max_epochs": 20, "patience": 2, "dropout": 0.1}
    options |= {"learning_rate": 0.05, "device": "cpu", "random_state": 1}
    for masking in "gates", "all":
        here = ge.GandalfClassifier(**options, masking=masking).fit(X, y)
        there = ge.GandalfClassifier(**options, masking=masking).fit(X, y, scheduler=client)
        assert killed.exists()
        assert (len(set(here.history_.best_epochs)) > 1) == (masking == "gates")
        assert there.history_.best_epochs == here.history_.best_epochs
        np.testing.assert_array_equal(there.history_.validation, here.history_.validation)
        np.testing.assert_array_equal(there.predict_proba(X), here.predict_proba(X))


def test_another_release_on_a_worker_is_refused(client, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "0.0.0")
    with pytest.raises(ge.InputError, match="same release"):
        list(cluster.ordered_map(abs, [1], client))


def test_a_scheduler_without_workers_is_given_up(monkeypatch):
    monkeypatch.setattr(cluster, "_NO_WORKER_SECONDS", 0.0)
    with (
        distributed.LocalCluster(n_workers=0, **LOCAL) as empty,
        pytest.raises(ge.InputError, match=r"dask worker tcp://127\.0\.0\.1"),
    ):
        list(cluster.ordered_map(abs, [1], empty.scheduler_address))


def test_a_scheduler_that_stops_is_reported(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 2.0)
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOCAL) as brief:
        results = cluster.ordered_map(abs, range(100), brief.scheduler_address)
        next(results)
    with pytest.raises(ge.InputError, match="was lost"):
        list(results)


def test_an_address_where_nothing_listens_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ge.InputError, match=f"No Dask scheduler answers at '{address}'"):
            list(cluster.ordered_map(abs, [1], address))


def test_dask_is_needed_only_with_a_scheduler(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert list(cluster.ordered_map(abs, [-1], None)) == [1]
    with pytest.raises(ge.InputError, match=r"gandalf-explain\[dask\]"):
        list(cluster.ordered_map(abs, [1], client.scheduler.address))
