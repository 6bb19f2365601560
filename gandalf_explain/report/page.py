"""From results to the page and the figures and tables beside it."""

import base64
import io
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import pandas as pd

from gandalf_explain.core import progress
from gandalf_explain.core.errors import counted
from gandalf_explain.io.export import write_csv
from gandalf_explain.plots.sheet import Picture, render
from gandalf_explain.plots.text import capitalised, metric_label, model_label, number, ranking_label
from gandalf_explain.report import tables, words
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections import answer, columns, effects, scores, trust, waterfalls
from gandalf_explain.report.sections.section import Exhibit
from gandalf_explain.report.sections.trust import removal_sentence

_KEPT_FOR_TABLES = 400_000
_EXHIBITS: dict[str, Callable[[Results], list[Exhibit]]] = {
    "importance": columns.importance,
    "groups": columns.groups,
    "column_tests": columns.column_tests,
    "ablation": trust.ablation,
    "ndcg": trust.ndcg,
    "stages": trust.stages,
    "diagnostics": scores.diagnostics,
    "training": scores.training,
    "tuning": scores.tuning,
    "beeswarm": effects.beeswarm,
    "interactions": effects.interactions,
    "rows": waterfalls.waterfalls,
}
# The page stays under 5 MB, which mail servers accept.
_PAGE_BYTES = 4_700_000
_BYTES_A_COLUMN = 800
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Assets:
    """What was drawn and tabulated, by name. What does not fit in the page has no address."""

    pictures: dict[str, Picture]
    tables: dict[str, bytes]
    picture_addresses: dict[str, str]
    table_addresses: dict[str, str]

    def files(self) -> dict[str, bytes]:
        files = {f"tables/{name}.csv": content for name, content in self.tables.items()}
        for name, picture in self.pictures.items():
            files[f"figures/{name}.svg"] = picture.svg.encode()
            files[f"figures/{name}.png"] = picture.png
        return files


def make_assets(
    exhibits: Iterable[Exhibit], frames: Mapping[str, pd.DataFrame], room: int, png: bool
) -> Assets:
    """Past `room` bytes, later exhibits and larger tables are left out of the page."""
    drawing = progress.track(list(exhibits), "Drawing")
    pictures = {exhibit.name: render(exhibit.draw, png=png) for exhibit in drawing}
    tables = {name: _csv(frame) for name, frame in frames.items()}
    svgs = {name: _address("image/svg+xml", p.svg.encode()) for name, p in pictures.items()}
    shown = _within(room - _KEPT_FOR_TABLES, svgs)
    by_size = sorted(tables, key=lambda name: len(tables[name]))
    csvs = {name: _address("text/csv", tables[name]) for name in by_size}
    return Assets(pictures, tables, shown, _within(room - sum(map(len, shown.values())), csvs))


def _csv(frame: pd.DataFrame) -> bytes:
    text = io.StringIO(newline="")
    write_csv(frame, text)
    # Excel takes a file without the byte-order mark for its own code page.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _within(budget: int, addresses: Mapping[str, str]) -> dict[str, str]:
    kept = {}
    for name, address in addresses.items():
        if len(address) <= budget:
            kept[name] = address
            budget -= len(address)
    return kept


def draw_files(results: Results) -> dict[str, bytes]:
    """The page, the figures and the tables, by their paths in the folder."""
    context = _context(results, png=True)
    return {**context["assets"].files(), "report.html": _page(context, embedded=False).encode()}


def notebook_page(results: Results) -> str:
    return _page(_context(results, png=False), embedded=True)


def _context(results: Results, png: bool) -> dict[str, Any]:
    exhibits = {key: build(results) for key, build in _EXHIBITS.items()}
    by_column, by_class = effects.column_views(results), effects.class_views(results)
    lists = [*by_column.values(), *(view.exhibits for view in by_class), *exhibits.values()]
    every = [exhibit for listed in lists for exhibit in listed]
    room = _PAGE_BYTES - _BYTES_A_COLUMN * min(len(results.data.columns), columns.MAX_LISTED)
    return {
        "results": results,
        "exhibits": exhibits,
        "column_views": by_column,
        "class_views": by_class,
        "column_rows": columns.column_rows(results),
        "removal_note": removal_sentence(results.ablation, label=ranking_label),
        "assets": make_assets(every, tables.report_tables(results), room, png),
    }


def _page(context: dict[str, Any], embedded: bool) -> str:
    page = _environment().get_template("page.html").render(context, embedded=embedded)
    return _CONTROL_CHARACTERS.sub("\ufffd", page)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gandalf_explain.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        capitalised=capitalised,
        counted=counted,
        decimals=words.decimals,
        metric_label=metric_label,
        model_label=model_label,
        number=number,
        percent=words.percent,
        quoted=words.quoted,
        ranking_label=ranking_label,
    )
    environment.globals.update(
        answer=answer,
        criterion_titles=trust.CRITERION_TITLES,
        largest_share=columns.largest_share,
        metric_meanings=scores.METRIC_MEANINGS,
        most_listed=columns.MAX_LISTED,
        scale_note=effects.scale_note,
        score=words.score,
        shown_rankings=columns.shown_rankings,
        table_descriptions=tables.DESCRIPTIONS,
    )
    return environment
