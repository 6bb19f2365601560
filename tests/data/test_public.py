import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

from gandalf_explain.core.errors import InputError
from gandalf_explain.data import public
from gandalf_explain.data.public import load_public

ARFF = b"""@relation tiny
@attribute row numeric
@attribute outcome {no,yes}
@attribute size numeric
@attribute region {1,2}
@data
1,no,0.5,1
2,yes,?,2
3,yes,2.5,2
4,no,3.5,1
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, body = self.server.pages.get(self.path, (412, b"{}"))
        if passing := self.server.passing.get(self.path):
            status, body = passing.pop()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class OpenML(HTTPServer):
    """Serves one table as id 44122."""

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.cache = f"http://127.0.0.1:{self.server_port}", cache
        self.requests, self.pages = [], {"/file": (200, ARFF)}
        self.passing = {}
        self.describe()

    def describe(self, **changes):
        description = {
            "url": f"{self.url}/file",
            "md5_checksum": hashlib.md5(ARFF).hexdigest(),
            "default_target_attribute": "outcome",
            "row_id_attribute": "row",
        }
        body = json.dumps({"data_set_description": description | changes}).encode()
        self.pages["/api/v1/json/data/44122"] = (200, body)

    def load(self, table="pol", folder=None):
        return load_public(table, folder, cache=self.cache, server=self.url)

    def hang_up(self):
        """Connections are accepted and closed, so that the port stays this test's own."""
        self.verify_request = lambda *_: False


@pytest.fixture
def openml(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(public, "_PAUSES_SECONDS", (0, 0, 0))
    with OpenML(tmp_path / "cache") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("table", ["pol", 44122, "44122"])
def test_a_table_is_fetched_by_name_or_id_and_typed(openml, table):
    loaded = openml.load(table)
    assert (loaded.name, loaded.y.name) == ("pol", "outcome")
    assert list(loaded.y) == ["no", "yes", "yes", "no"]
    assert list(loaded.X) == ["size", "region"]
    assert list(loaded.X["size"].isna()) == [False, True, False, False]
    assert list(loaded.X["region"].cat.categories) == ["1", "2"]


def test_the_cache_serves_offline(openml):
    first = openml.load()
    openml.hang_up()
    pd.testing.assert_frame_equal(openml.load().X, first.X)
    assert len(openml.requests) == 2


def test_offline_without_a_copy_says_so(openml):
    openml.hang_up()
    with pytest.raises(InputError, match=r"may be offline\. Pass a folder"):
        openml.load()


def test_a_damaged_copy_is_fetched_again(openml):
    openml.load()
    next(openml.cache.rglob("*.arff")).write_bytes(ARFF[:-12])
    assert len(openml.load().X) == 4


def test_a_cut_download_is_refused_and_not_kept(openml):
    openml.pages["/file"] = (200, ARFF[:-12])
    with pytest.raises(InputError, match="checksum"):
        openml.load()
    assert not [path for path in openml.cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ((412, b"{}"), "has no table 44122"),
        ((503, b""), "refused table 44122"),
        ((200, b"<html>Sign in to this network"), "did not answer as OpenML"),
    ],
)
def test_a_failing_server_is_explained(openml, page, message):
    openml.pages["/api/v1/json/data/44122"] = page
    with pytest.raises(InputError, match=message):
        openml.load()


BUSY = (412, b'{"error": {"code": "107", "message": "Database connection error"}}')
BUSY_IN_XML = (412, b"<oml:error><oml:code>107</oml:code></oml:error>")


@pytest.mark.parametrize("path", ["/api/v1/json/data/44122", "/file"])
@pytest.mark.parametrize("failure", [BUSY, (404, b""), (503, b""), (429, b""), (200, b"cut")])
def test_a_passing_failure_is_tried_again(openml, path, failure):
    openml.passing[path] = [failure] * 3
    assert len(openml.load().X) == 4


@pytest.mark.parametrize("failure", [BUSY, BUSY_IN_XML, (404, b"")])
def test_a_lasting_failure_of_the_server_is_not_blamed_on_the_id(openml, failure):
    openml.pages["/api/v1/json/data/44122"] = failure
    with pytest.raises(InputError, match=r"server may be overloaded or down\. Try again later"):
        openml.load()
    assert len(openml.requests) == 4


def test_an_unknown_id_is_refused_at_once(openml):
    openml.pages["/api/v1/json/data/44122"] = (412, b'{"error":{"code":"111"}}')
    with pytest.raises(InputError, match=r"has no table 44122\. Check the id"):
        openml.load()
    assert len(openml.requests) == 1


def test_only_web_addresses_are_followed(openml, tmp_path):
    (tmp_path / "own.arff").write_bytes(ARFF)
    openml.describe(url=(tmp_path / "own.arff").as_uri())
    with pytest.raises(InputError, match="no web address"):
        openml.load()


def test_a_folder_replaces_the_server(openml, tmp_path):
    frame = pd.DataFrame({"AGE": [20, 30, 40], "SEX": [0, 1, 0], "default": [1, 0, 1]})
    frame.to_csv(tmp_path / "default_credit_cat.csv.gz", index=False)
    loaded = openml.load(45036, tmp_path)
    assert [str(dtype) for dtype in loaded.X.dtypes] == ["float64", "category"]
    assert list(loaded.y) == [1, 0, 1]
    with pytest.raises(InputError, match=r"has no pol\.csv\.gz"):
        openml.load("pol", tmp_path)
    assert openml.requests == []


@pytest.mark.parametrize(
    ("table", "message"), [("helok", "Did you mean 'heloc'"), ("adult", "Pass a folder")]
)
def test_tables_that_cannot_be_fetched_are_named(openml, table, message):
    with pytest.raises(InputError, match=message):
        openml.load(table)
