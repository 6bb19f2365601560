"""Writing files so that a failure or a kill never leaves half of one."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gandalf_explain.core.errors import InputError

PathLike = str | os.PathLike[str]

_LONGEST_KEPT_NAME = 50


class WriteError(InputError, OSError):
    """A file could not be written: a full disk, a missing permission, a wrong path."""


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write; it takes the place of `path` if the block succeeds.

    The temporary name ends as `path` does, for writers that choose a format by the suffix.
    """
    path = Path(path).expanduser()
    with explaining_failure(path):
        if _is_stream(path):
            yield path
            return
        final = path.resolve()  # write through a link, not over it
        final.parent.mkdir(parents=True, exist_ok=True)
        temporary = final.with_name(f".{secrets.token_hex(4)}-{path.name[-_LONGEST_KEPT_NAME:]}")
        try:
            yield temporary
            flush_to_disk(temporary)
            with suppress(FileNotFoundError):
                shutil.copymode(final, temporary)
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def check_writable(path: PathLike) -> None:
    """Refuse now a file that could not be written later. Nothing is created."""
    path = Path(path).expanduser()
    with explaining_failure(path):
        if path.is_dir():
            raise WriteError(f"{str(path)!r} is a folder. Give the name of a file.")
        if not _is_stream(path):
            check_writable_folder(path.resolve().parent)


def check_writable_folder(folder: PathLike) -> None:
    """Refuse now a folder that could not be made or written in. Nothing is created."""
    folder = Path(folder).expanduser()
    with explaining_failure(folder):
        places = (folder, *folder.absolute().parents)
        nearest = next(place for place in places if place.exists() or place.is_symlink())
        if not nearest.is_dir():
            raise WriteError(
                f"Cannot write in {str(folder)!r}: {str(nearest)!r} is not a folder. "
                "Choose another path."
            )
        # Permission bits miss read-only mounts and full disks, so try it.
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
            probe.write(b"0")


def flush_to_disk(path: Path) -> None:
    """Without this a power cut can keep a rename and lose the content."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Turn the system's error into one that names the path and the remedy."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(
            f"Cannot write {str(path)!r}: {error.strerror or error}. "
            "Check the free space and the permissions, or choose another path."
        ) from error


def _is_stream(path: Path) -> bool:
    """A pipe or a device, which a rename would destroy."""
    return path.is_fifo() or path.is_char_device()
