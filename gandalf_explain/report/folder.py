"""Saving a report folder without ever losing work: the user's, the earlier run's or this one's."""

import os
import secrets
import shlex
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path, PurePosixPath

from gandalf_explain.core.errors import InputError, listed, warn
from gandalf_explain.io import atomic
from gandalf_explain.io.atomic import PathLike
from gandalf_explain.report import swap
from gandalf_explain.report.codec import Json
from gandalf_explain.report.document import dumps, parse_results, read_document, to_document
from gandalf_explain.report.results import Results

PAGE = "report.html"
RESULTS = "results.json"
MODEL = "model.safetensors"
XGBOOST = "xgboost.ubj"
PREDICTIONS = "held_out.parquet"

Writer = Callable[[Path], object]

# These cannot be made again from the results.
_KEPT = (MODEL, XGBOOST, PREDICTIONS)
_SUBFOLDERS = ("tables", "figures")


class DrawingError(InputError):
    """The results are safe, but the page and figures could not be made from them."""


class TakenError(InputError):
    """The folder holds a report, which may not be replaced."""


def check_destination(folder: PathLike, overwrite: bool = False) -> None:
    """Refuse, before any work is done, a folder in which the report could not be saved."""
    folder = Path(folder).expanduser()
    for place in (folder, *(folder / name for name in _SUBFOLDERS)):
        atomic.check_writable_folder(place)
    for name in (PAGE, RESULTS, *_KEPT):
        if (folder / name).is_dir():
            raise InputError(
                f"{str(folder / name)!r} is a folder. Move it, or choose another --out."
            )
    if (taken := _main_files(folder)) and not overwrite:
        raise TakenError(
            f"{str(folder)!r} already holds {', '.join(taken)}. Choose another folder, or pass "
            "--overwrite (overwrite=True in Python) to replace an earlier report."
        )


def save_folder(
    folder: PathLike,
    results: Results,
    kept: Mapping[str, Writer],
    overwrite: bool = False,
) -> Path:
    """Write the whole folder and return the page's path. `kept` writes models and predictions."""
    folder = Path(folder).expanduser()
    check_destination(folder, overwrite)
    with atomic.explaining_failure(folder), atomic.locked(folder):
        if overwrite or not _main_files(folder):
            _save(folder, results, kept)
            return folder / PAGE
    raise kept_aside(folder, lambda place: save_folder(place, results, kept))


def kept_aside(folder: Path, save: Callable[[Path], object]) -> InputError:
    """Save in a subfolder a run whose folder another has taken, and build the refusal."""
    save(place := _new_place(folder.expanduser(), "refused"))
    return InputError(
        f"Another run saved its report in {str(folder)!r} first, and that is unchanged. "
        f"This run's report is kept in {str(place)!r}."
    )


def _save(folder: Path, results: Results, kept: Mapping[str, Writer]) -> None:
    document = to_document(results)
    _tidy(folder)
    saved = _watch(folder)
    with swap.staging(folder) as staged:
        core = _write_core(staged, document, kept)
        replacing = bool(_main_files(folder))
        if not replacing:
            swap.swap_in(folder, staged, core, [])
        try:
            _publish(folder, results, document, staged if replacing else folder)
        except BaseException as error:
            earlier = replacing and not saved()
            place = _rescue(folder, staged, core) if earlier else folder
            if isinstance(error, Exception):
                raise _drawing_error(place, error, earlier) from error
            raise


def _watch(folder: Path, earlier: bool = False) -> Callable[[], bool]:
    """Prepare what Ctrl-C will say, and return a test of whether new results are in the folder."""
    saved, drawn = atomic.changed(folder / RESULTS), atomic.changed(folder / PAGE)

    def on_disk() -> str:
        if drawn():
            return f"The new report is whole: {str(folder / PAGE)!r}."
        return _undrawn(folder, earlier) if saved() else ""

    atomic.watch(on_disk)
    return saved


def render(folder: PathLike) -> Path:
    """Draw a folder's page, figures and tables again from its results; return the page's path."""
    folder = report_folder(folder)
    check_destination(folder, overwrite=True)
    with atomic.explaining_failure(folder), atomic.locked(folder):
        document = read_document(swap.settled_path(folder, RESULTS))
        results = parse_results(document, folder / RESULTS)
        try:
            _tidy(folder)
            _watch(folder)
            _publish(folder, results, document, folder)
        except Exception as error:
            raise _drawing_error(folder, error, earlier=False) from error
    return folder / PAGE


def read_results(folder: PathLike) -> Results:
    folder = report_folder(folder)
    return parse_results(read_document(swap.settled_path(folder, RESULTS)), folder / RESULTS)


def kept_files(folder: Path) -> dict[str, Path]:
    """Those of the report's own models and predictions that the folder still has."""
    files = read_document(swap.settled_path(folder, RESULTS)).get("files", ())
    paths = {name: swap.settled_path(folder, name) for name in _KEPT if name in files}
    return {name: path for name, path in paths.items() if path.is_file()}


def report_folder(path: PathLike) -> Path:
    """The report's folder, given it or its page or results."""
    path = Path(path).expanduser()
    folder = path.parent if path.name in (PAGE, RESULTS) and path.is_file() else path
    if not swap.settled_path(folder, RESULTS).is_file():
        raise InputError(
            f"There is no {RESULTS} in {str(folder)!r}. Name the folder that a report was saved in."
        )
    return folder


def _main_files(folder: Path) -> list[str]:
    return [name for name in (PAGE, RESULTS, *_KEPT) if swap.settled_path(folder, name).exists()]


def _tidy(folder: Path) -> None:
    swap.undo_unfinished(folder)
    swap.remove_abandoned(folder)


def _write_core(staged: Path, document: Json, kept: Mapping[str, Writer]) -> list[str]:
    """Write what took long to compute, before anything that could fail is drawn."""
    names = [*kept, RESULTS]
    (staged / RESULTS).write_bytes(dumps({**document, "files": sorted(names)}))
    for name, write in kept.items():
        write(staged / name)
    return names


def _draw(results: Results) -> dict[str, bytes]:
    # Imported here so that reading results, and saving them, needs no drawing library.
    from gandalf_explain.report.page import draw_files

    return draw_files(results)


def _publish(folder: Path, results: Results, document: Json, source: Path) -> None:
    """Draw, swap in the new files with those kept in `source`, and delete the earlier others."""
    drawn, ours = _draw(results), _listed_files(folder)
    contents = {_free_name(folder, name, ours): content for name, content in drawn.items()}
    is_new = source != folder
    kept = [name for name in _KEPT if (source / name).exists() and (is_new or name in ours)]
    files = sorted({*contents, RESULTS, *kept})
    contents[RESULTS] = dumps({**document, "files": files})
    with swap.staging(folder) as staged:
        for name, content in contents.items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_bytes(content)
        names = sorted(contents, key=lambda name: "/" not in name)  # the main files go together
        for name in kept if is_new else ():
            swap.duplicate(source / name, staged / name)
            names.append(name)
        _keep_unknown(folder, [name for name in names if name not in ours])
        swap.swap_in(folder, staged, names, [name for name in ours if name not in files])
    if in_the_way := [name for name in drawn if name not in contents]:
        warn(
            f"Not known to be this report's, so left as they are: {listed(in_the_way, 3)} in "
            f"{str(folder)!r}. The report's own files of those names end in a number."
        )


def _listed_files(folder: Path) -> list[str]:
    """The files that the report in `folder` wrote, as far as its results still say."""
    try:
        return swap.own_names(read_document(folder / RESULTS)["files"])
    except (InputError, KeyError, TypeError):
        return []


def _free_name(folder: Path, name: str, ours: list[str]) -> str:
    """`name`, or a numbered one where a file that may be the user's is in the way."""
    if name == PAGE:
        return name
    path = PurePosixPath(name)
    numbered = (str(path.with_stem(f"{path.stem}_{n}")) if n > 1 else name for n in count(1))
    return next(free for free in numbered if free in ours or not os.path.lexists(folder / free))


def _keep_unknown(folder: Path, names: list[str]) -> None:
    """The main files cannot take other names, so what has theirs is kept in a subfolder."""
    if not (unknown := [name for name in names if os.path.lexists(folder / name)]):
        return
    (place := _new_place(folder, "earlier")).mkdir()
    for name in unknown:
        swap.duplicate(folder / name, place / name)
    warn(f"Not known to be an earlier report's, so kept in {str(place)!r}: {listed(unknown)}.")


def _new_place(folder: Path, kind: str) -> Path:
    return folder / f"{kind}-{secrets.token_hex(3)}"


def _rescue(folder: Path, staged: Path, core: list[str]) -> Path:
    """Keep the new results and model in sight, beside the earlier report."""
    (place := _new_place(folder, "undrawn")).mkdir()
    _watch(place, earlier=True)
    for name in core:  # Renames need no room, and the disk may be full.
        (staged / name).rename(place / name)
    return place


def _drawing_error(folder: Path, error: Exception, earlier: bool) -> DrawingError:
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return DrawingError(
        f"The report could not be drawn ({cause.rstrip('.')}). {_undrawn(folder, earlier)}"
    )


def _undrawn(folder: Path, earlier: bool) -> str:
    return (
        ("The earlier report is unchanged. " if earlier else "")
        + f"The results and the model are saved in {str(folder)!r}. "
        f"To draw the report, run: gandalf-explain render {shlex.quote(str(folder))}"
    )
