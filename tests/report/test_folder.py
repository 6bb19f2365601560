import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gandalf_explain.core.errors import InputError
from gandalf_explain.report import folder, swap

USERS = {"notes.txt": b"mine", "figures/mine.png": b"mine", "tables/deep/mine.csv": b"mine"}
CHANGES = ("replace", "rename", "unlink", "write_bytes")


@pytest.fixture(autouse=True)
def small_report(monkeypatch):
    """Each run draws one shared file and one of its own, marked with its seed."""

    def draw(results):
        seed = results.run.seed
        names = ("report.html", "figures/both.svg", f"tables/only_{seed}.csv")
        return dict.fromkeys(names, b"run %d" % seed)

    monkeypatch.setattr(folder, "_draw", draw)


@pytest.fixture
def save(make_results):
    results = make_results(weights=(1.0,), rows=40)

    def save(place, seed, overwrite=False):
        marked = replace(results, run=replace(results.run, seed=seed))
        return folder.save_folder(place, marked, lambda p: p.write_text(f"run {seed}"), overwrite)

    return save


@pytest.fixture
def earlier(tmp_path, save):
    place = tmp_path / "out"
    for name, content in USERS.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_bytes(content)
    save(place, 1)
    return place


def contents(place):
    files = {p.relative_to(place).as_posix(): p for p in place.rglob("*") if p.is_file()}
    return {name: path.read_bytes() for name, path in files.items()}


def without(files, *prefixes):
    return {name: content for name, content in files.items() if not name.startswith(prefixes)}


def before_each_change(patch, act):
    for method in CHANGES:

        def change(*args, _real=getattr(Path, method), **kwargs):  # noqa: B008
            act()
            return _real(*args, **kwargs)

        patch.setattr(Path, method, change)


def test_an_earlier_report_needs_overwrite(earlier, save):
    before = contents(earlier)
    for attempt in (lambda: folder.check_destination(earlier), lambda: save(earlier, 2)):
        with pytest.raises(InputError, match="--overwrite"):
            attempt()
    assert contents(earlier) == before


def test_overwriting_removes_our_stale_files_and_none_of_the_users(earlier, save):
    stamps = {name: (earlier / name).stat() for name in USERS}
    assert save(earlier, 2, overwrite=True) == earlier / "report.html"
    ours = ("report.html", "model.safetensors", "figures/both.svg", "tables/only_2.csv")
    assert without(contents(earlier), "results.json") == USERS | dict.fromkeys(ours, b"run 2")
    assert {name: (earlier / name).stat().st_ctime_ns for name in USERS} == {
        name: stamp.st_ctime_ns for name, stamp in stamps.items()
    }


def test_a_users_file_with_one_of_our_names_stays(earlier, save):
    (earlier / "tables/only_2.csv").write_text("mine")
    save(earlier, 2, overwrite=True)
    folder.render(earlier)
    tables = {path.name: path.read_text() for path in earlier.glob("tables/*.csv")}
    assert tables == {"only_2.csv": "mine", "only_2_2.csv": "run 2"}


def test_the_list_of_files_cannot_delete_anything_else(earlier, save):
    outside = earlier.parent / "outside.csv"
    outside.write_text("mine")
    saved = json.loads((earlier / "results.json").read_text())
    saved["files"] += ["../outside.csv", "tables/../../outside.csv", str(outside), "notes.txt", 3]
    (earlier / "results.json").write_text(json.dumps(saved))
    save(earlier, 2, overwrite=True)
    assert outside.exists()
    assert (earlier / "notes.txt").exists()


def test_impossible_destinations_are_refused_before_any_work(tmp_path):
    (tmp_path / "figures").touch()
    for place in (tmp_path, tmp_path / "figures", tmp_path / "figures" / "below"):
        with pytest.raises(InputError, match="figures' is not a folder"):
            folder.check_destination(place, overwrite=True)


def test_render_restores_drawn_files_and_keeps_the_rest(earlier):
    before = contents(earlier)
    (earlier / "report.html").unlink()
    (earlier / "figures/both.svg").write_text("cut")
    folder.render(earlier / "results.json")
    assert contents(earlier) == before


@pytest.mark.parametrize("has_earlier", [False, True])
def test_results_and_model_outlive_a_drawing_failure(tmp_path, save, monkeypatch, has_earlier):
    if has_earlier:
        save(tmp_path, 1)
    before = contents(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(folder.DrawingError) as failure:
        patch.setattr(folder, "_draw", lambda results: 1 / 0)
        save(tmp_path, 2, overwrite=True)
    saved = Path(str(failure.value).split("gandalf-explain render ")[1])
    assert contents(tmp_path).items() >= before.items()
    assert (saved / "model.safetensors").read_text() == "run 2"
    assert folder.render(saved).read_text() == "run 2"


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "Disk full"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_earlier_report(earlier, save, monkeypatch, failure):
    before = contents(earlier)
    for failing in itertools.count():
        steps = itertools.count()

        def fail(steps=steps, failing=failing):
            if next(steps) == failing:
                raise failure

        try:
            with monkeypatch.context() as patch:
                before_each_change(patch, fail)
                save(earlier, 2, overwrite=True)
            break
        except (InputError, KeyboardInterrupt):
            assert without(contents(earlier), "undrawn-") == before
    assert failing > 10
    assert folder.read_results(earlier).run.seed == 2
    assert all(folder.read_results(kept).run.seed == 2 for kept in earlier.glob("undrawn-*"))


@pytest.mark.parametrize("links", [True, False])
def test_a_kill_at_any_step_leaves_the_earlier_report(earlier, save, monkeypatch, links):
    """A copy of the folder before each step is what a kill there would leave."""
    before, left = contents(earlier), []

    def copy():
        left.append(shutil.copytree(earlier, earlier.parent / f"killed_{len(left)}"))

    def refuse(*_, **__):
        raise PermissionError

    with monkeypatch.context() as patch:
        before_each_change(patch, copy)
        if not links:
            patch.setattr(os, "link", refuse)
        save(earlier, 2, overwrite=True)
    assert any((place / swap.JOURNAL).exists() for place in left)
    for place in left:
        assert {name: swap.settled_path(place, name).read_bytes() for name in before} == before
        folder.render(place)
        assert without(contents(place), ".gandalf-staging") == before


SWAP_AND_SIGNAL = """
import os, sys
from pathlib import Path
from gandalf_explain.report import swap

place, names, replace = Path(sys.argv[1]), ["model.safetensors", "report.html"], Path.replace
Path.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), int(sys.argv[2])))
with swap.staging(place) as staged:
    for name in names:
        (staged / name).write_text("run 2")
    swap.swap_in(place, staged, names, [])
"""


@pytest.mark.parametrize(("number", "run"), [(signal.SIGTERM, 2), (signal.SIGKILL, 1)])
def test_a_real_signal_among_the_renames_mixes_nothing(earlier, number, run):
    command = [sys.executable, "-c", SWAP_AND_SIGNAL, earlier, str(int(number))]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -number
    swap.undo_unfinished(earlier)
    for name in ("model.safetensors", "report.html"):
        assert (earlier / name).read_text() == f"run {run}"


def test_what_a_killed_run_staged_is_cleared_once_it_is_old(earlier):
    old, recent = earlier / ".gandalf-staging-old", earlier / ".gandalf-staging-recent"
    old.mkdir()
    recent.mkdir()
    os.utime(old, (0, 0))
    folder.render(earlier)
    assert (old.exists(), recent.exists()) == (False, True)
