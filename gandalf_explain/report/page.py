"""From results to the page and the figures and tables beside it."""

import base64
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import jinja2
import pandas as pd

from gandalf_explain.core import progress
from gandalf_explain.core.errors import counted
from gandalf_explain.io.export import write_csv
from gandalf_explain.plots.sheet import Picture, render
from gandalf_explain.plots.text import number
from gandalf_explain.report import words
from gandalf_explain.report.results import Results
from gandalf_explain.report.sections import SECTIONS, columns, report_tables
from gandalf_explain.report.sections.section import Exhibit, Table
from gandalf_explain.results.labels import (
    capitalised,
    method_label,
    metric_label,
    model_label,
    ranking_label,
)

_KEPT_FOR_TABLES = 400_000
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
    exhibits: Iterable[Exhibit], listed: Iterable[Table], room: int, png: bool
) -> Assets:
    """Past `room` bytes, later exhibits and larger tables are left out of the page."""
    drawing = progress.track(list(exhibits), "Drawing")
    pictures = {exhibit.name: render(exhibit.draw, png=png) for exhibit in drawing}
    tables = {name: _csv(frame) for name, _, frame in listed if frame is not None}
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
    page, assets = _page(results, embedded=False)
    return {**assets.files(), "report.html": page.encode()}


def notebook_page(results: Results) -> str:
    return _page(results, embedded=True)[0]


def _page(results: Results, embedded: bool) -> tuple[str, Assets]:
    parts = [(section, section.exhibits(results)) for section in SECTIONS]
    every = [exhibit for _, groups in parts for group in groups.values() for exhibit in group]
    tables = report_tables(results)
    room = _PAGE_BYTES - _BYTES_A_COLUMN * min(len(results.data.columns), columns.MAX_LISTED)
    assets = make_assets(every, tables, room, png=not embedded)

    shared = {"results": results, "assets": assets, "tables": tables}
    bodies = []
    for section, exhibits in parts:
        if any(exhibits.values()) or not section.optional:
            template = _environment().select_template([f"{section.id}.html", "figures.html"])
            body = template.render(shared, exhibits=exhibits, **section.values(results))
            bodies.append((section, body))
    page = _environment().get_template("page.html").render(shared, bodies=bodies, embedded=embedded)
    return _CONTROL_CHARACTERS.sub("\ufffd", page), assets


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
        joined=words.joined,
        method_label=method_label,
        metric_label=metric_label,
        model_label=model_label,
        number=number,
        percent=words.percent,
        quoted=words.quoted,
        ranking_label=ranking_label,
    )
    environment.globals["score"] = words.score
    return environment
