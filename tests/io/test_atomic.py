import errno
import os

import pytest

from gandalf_explain.core.errors import InputError
from gandalf_explain.io import atomic


def test_a_file_appears_only_when_it_is_complete(tmp_path):
    path = tmp_path / "new" / "scores.csv.gz"
    with atomic.replacing(path) as temporary:
        temporary.write_text("whole")
        assert temporary.name.endswith(".csv.gz")
        assert not path.exists()
    assert path.read_text() == "whole"
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Disk full"), InputError)],
)
def test_a_failed_write_keeps_the_earlier_file(tmp_path, failure, raised):
    path = tmp_path / "model"
    path.write_text("earlier")
    with pytest.raises(raised), atomic.replacing(path) as temporary:
        temporary.write_text("ha")
        raise failure
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_links_and_permissions_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("earlier")
    real.chmod(0o600)
    link.symlink_to(real)
    atomic.write_bytes(link, b"later")
    assert link.is_symlink()
    assert real.read_text() == "later"
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    atomic.write_bytes(pipe, b"rows")
    assert os.read(reader, 10) == b"rows"
    os.close(reader)


def test_checking_creates_nothing(tmp_path):
    atomic.check_writable(tmp_path / "a" / "b" / "file.csv")
    assert not list(tmp_path.iterdir())


def test_impossible_paths_are_refused_by_name(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a folder"):
        atomic.check_writable(tmp_path)
    with pytest.raises(InputError, match="file' is not a folder"):
        atomic.check_writable(tmp_path / "file" / "below" / "out.csv")


def test_a_file_that_appears_meanwhile_stays_and_so_does_ours(tmp_path):
    path = tmp_path / "scores.csv"
    with pytest.raises(InputError) as refusal, atomic.replacing(path, overwrite=False) as temporary:
        temporary.write_text("ours")
        path.write_text("theirs")
    (kept,) = set(tmp_path.iterdir()) - {path}
    assert (path.read_text(), kept.read_text()) == ("theirs", "ours")
    assert str(kept) in str(refusal.value)


def test_only_finished_files_are_said_to_be_on_disk(tmp_path):
    with atomic.watching() as on_disk:
        with atomic.replacing(tmp_path / "scores.csv") as temporary:
            temporary.write_text("whole")
            assert on_disk().startswith("Nothing was saved")
        assert on_disk().endswith("scores.csv' was written in full.")
