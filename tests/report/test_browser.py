import os
import shutil

import pytest

from gandalf_explain.plots.sheet import render
from gandalf_explain.report import page as page_module
from gandalf_explain.report.report import Report

pytestmark = pytest.mark.browser

SCRIPT = "</script><script>window.ran=1</script>"
IMAGE = '"><img src=x onerror="window.ran=1">'
NAMES = (SCRIPT, IMAGE, "W" * 119 + "a", "年齢", "cost_$_per_$", "{{ 7*7 }}", "a<x & b")
CLASSES = ("<b>bold</b>", "plain", "z" * 60)

OVERFLOWING = """() => [...document.querySelectorAll("body *")]
    .filter((part) => part.getBoundingClientRect().right > innerWidth + 0.5)
    .map((part) => part.outerHTML.slice(0, 80))"""


def unavailable(reason):
    (pytest.fail if os.environ.get("GANDALF_REQUIRE_BROWSER") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        unavailable("Chromium is not installed")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("Playwright is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def saved(make_results, with_every_option, tmp_path_factory):
    rival = (1.0, 2.0, 3.0, 0.5, 0.25, 0.1, 0.05)
    results = make_results(names=NAMES, classes=CLASSES, rival=rival, name="<i>target</i>")
    with pytest.MonkeyPatch.context() as patch:  # the page has no use for the PNG files
        patch.setattr(page_module, "render", lambda draw, png: render(draw, png=False))
        return Report(with_every_option(results)).save(tmp_path_factory.mktemp("report"))


@pytest.fixture
def visit(browser, saved):
    """Opens a page offline, and afterwards fails on any console message, error or request."""
    trouble, pages = [], []

    def visit(path=saved, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        pages.append(page)
        own = (path.as_uri(), "data:")
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(own) or trouble.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert not trouble


def listed(page):
    return page.locator("#column-table tbody tr:visible bdi").all_text_contents()


def test_names_stay_text_and_every_picture_loads(visit):
    page = visit()
    assert set(listed(page)) == {*NAMES, "constant"}
    assert page.locator("h1").inner_text() == "What predicts <i>target</i>?"
    assert page.evaluate("[window.ran, document.scripts.length]") == [None, 1]
    pictures = page.evaluate("[...document.images].map((i) => [i.naturalWidth, i.alt.length])")
    assert len(pictures) == page.locator("figure").count() > 20
    assert all(width > 100 and alt > 30 for width, alt in pictures)


def test_the_table_sorts_and_searches(visit):
    page = visit()
    heading = page.locator("#column-table").get_by_role("button", name="GANDALF")
    by_rank = listed(page)[:-1]
    heading.click()
    heading.click()
    assert listed(page) == [*reversed(by_rank), "constant"]
    page.get_by_label("Find a column").fill("COST_$")
    assert listed(page) == ["cost_$_per_$"]
    assert page.locator("output").inner_text() == "1 of 8 columns"


def test_pickers_show_one_panel_each(visit):
    page = visit()

    def shown(picker):
        return page.locator(f"#{picker}-picker figure:visible").evaluate_all(
            "f => f.map(x => x.id)"
        )

    assert shown("member") == ["figure-stages_member_1"]
    page.locator("#member-picker select").select_option(label="Member 2")
    assert shown("member") == ["figure-stages_member_2"]
    page.locator("#class-picker select").select_option(label="plain")
    assert shown("class") == ["figure-beeswarm_class_2"]
    page.locator("#row-picker").get_by_role("radio", name="The worst error").check()
    assert shown("row") == ["figure-row_2"]


def test_navigation_and_downloads(visit, saved):
    page = visit()
    page.locator("nav").get_by_text("Scores").click()
    assert 0 <= page.locator("#scores").bounding_box()["y"] < 50
    with page.expect_download() as started:
        page.locator("#figure-ndcg").get_by_role("link", name="ndcg.csv").click()
    assert started.value.path().read_bytes() == (saved.parent / "tables/ndcg.csv").read_bytes()


@pytest.mark.parametrize("scripts", [True, False])
def test_nothing_overflows_on_a_phone(visit, scripts):
    page = visit(width=390, java_script_enabled=scripts)
    assert page.evaluate(OVERFLOWING) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("printing", [True, False])
def test_print_and_no_scripts_show_everything_and_no_dead_control(visit, printing):
    page = visit(java_script_enabled=printing)
    page.emulate_media(media="print" if printing else "screen")
    assert page.locator("figure:visible").count() == page.locator("figure").count()
    assert page.locator("select:visible, input:visible").count() == 0


def test_the_notebook_frame_works_in_its_sandbox(visit, results, tmp_path, blank_pictures):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f'<meta charset="utf-8">{Report(results)._repr_html_()}', encoding="utf-8")
    frame = visit(notebook).frame_locator("iframe[sandbox]")
    frame.get_by_role("link", name="Which columns matter").click()
    frame.get_by_label("Find a column").fill("x2")
    assert listed(frame) == ["x2"]
