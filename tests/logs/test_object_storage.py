"""Logs in object storage, on a real S3 server."""

import io
import json
import os
import shutil
import uuid

import pytest
from s3fs import S3FileSystem

from harness.object_store import BUCKET, object_store
from tests.logs.samples import FEATURES, LINES, Shop, clean_frame, csv_of


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not shutil.which("weed"):
        advice = "These tests need SeaweedFS's `weed` on the PATH. conda-forge has it as seaweedfs."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
    with object_store(tmp_path_factory.mktemp("store")) as started:
        yield started


@pytest.fixture
def url(store, shop, monkeypatch):
    """A folder with half of the clean log as CSV, and half as Hive's Parquet."""
    (client, environment), url = store, f"s3://{BUCKET}/{uuid.uuid4().hex}"
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    clean_frame().tail(60).write_parquet(parquet := io.BytesIO())
    client.pipe(f"{url}/a b.csv", csv_of(LINES[:60]).encode())
    client.pipe(f"{url}/dt=2026-03-05/000000_0", parquet.getvalue())
    client.pipe({f"{url}/{name}": b"junk" for name in ("_temporary/x.csv", "notes.txt")})
    client.pipe(f"{url}-other/x.csv", b"junk")
    shop.configure(f'{FEATURES}[logs]\npaths = ["{url}"]')
    return url


def test_init_ingest_and_withdraw_take_urls(url, clean, evalgen, tmp_path):
    project = ("--project", tmp_path / "new")
    assert evalgen("init", tmp_path / "new", "--logs", url)[0] == 0
    code, out, said = evalgen("ingest", "--json", *project)
    assert (code, json.loads(out)) == (0, clean.totals.model_dump(mode="json"))
    assert f"Passed over {url}/notes.txt:" in said
    for command, lists in (("withdraw", 20), ("restore", 40)):
        assert evalgen(command, f"{url}/a b.csv", *project)[0] == 0
        assert json.loads(evalgen("ingest", "--json", *project)[1])["lists"] == lists


def test_only_what_is_new_is_fetched(url, store, shop, monkeypatch):
    shop.ingest()
    fetched, get_file = [], S3FileSystem._get_file

    async def noting(self, path, *more, **options):
        fetched.append(path.rpartition("/")[2])
        await get_file(self, path, *more, **options)

    monkeypatch.setattr(S3FileSystem, "_get_file", noting)
    assert (shop.ingest().loaded, fetched) == ([], [])
    store[0].pipe(f"{url}/a b.csv", csv_of(LINES[:60]).replace("i3,0", "i3,1", 1).encode())
    assert (shop.ingest().column("click", "r0")[0], fetched) == (True, ["a b.csv"])


def test_a_listing_that_fails_or_lacks_files_loses_nothing(url, store, shop, clean, monkeypatch):
    shop.ingest()
    with monkeypatch.context() as wrong:
        wrong.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        shop.drop("local.csv", csv_of(["new,,u,1,i,1,c,1"]))
        assert "could not be listed" in shop.ingest().refused[url]
        assert shop.totals.lists == 41
    store[0].rm(url, recursive=True)
    assert (shop.ingest().totals.lists, shop.refused) == (41, {})


def test_other_urls_and_passwords(shop, clean, evalgen):
    other = Shop(shop.root.with_name("other"))
    other.configure(f'{FEATURES}[logs]\npaths = ["{(clean.root / "logs").as_uri()}"]')
    assert other.ingest().totals == clean.totals
    shop.configure('[logs]\npaths = ["s3://key:hunter2@shop"]')
    code, _, said = evalgen("ingest", "--project", shop.root)
    assert code == 1 and "no password" in said and "hunter2" not in said
