"""A store that is rebuilt, backed up, mounted read-only or out of room while it is in use."""

import json
import random
import shutil
import sqlite3
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from files import noise
from skimrank import StoreError

HERE = Path(__file__).parent
HANG_SECONDS = 30  # what waits for the other connection waits for 120


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def test_a_store_rebuilt_under_a_reranker(load, store):
    server = load(store=store)
    server.index({"old": "ferry", "both": "ferry"})
    shutil.rmtree(store)
    for call in (server.count, lambda: server.index({"lost": "owls"}), lambda: server.delete(["old"])):
        with pytest.raises(StoreError, match="deleted or moved"):
            call()
    load(store=store).index({"both": "owls"})
    assert server.score("query", ids=["both"]) == server.score("query", ["owls"])
    server.index({"new": "river"})
    server.close()
    assert list(load(store=store).ids()) == ["both", "new"]


def test_closing_on_a_deleted_store_spares_the_new_ones_log(load, store):
    server = load(store=store)
    server.index({"old": "ferry"})
    shutil.rmtree(store)
    load(store=store).index({"new": "owls"})
    server.close()
    assert list(load(store=store).ids()) == ["new"]


def test_indexing_that_spans_a_rebuild_is_not_acknowledged(load, store, monkeypatch):
    server, forget = load(store=store), []

    def rebuild(_):
        if not forget:
            forget.append(shutil.rmtree(store))
            load(store=store)

    monkeypatch.setattr(server.engine, "forget", rebuild)
    with pytest.raises(StoreError, match="was replaced"):
        server.index({"a": "ferry"})


def test_a_rebuilt_stores_readout_is_not_taken_for_the_old_one(load, released):
    settings = {"model": HERE / "format-1" / "model", "text_as": "pixels", "max_pixels": 8192}
    server = load(store=(store := released(1)), **settings)
    readout = server.engine.readouts.require(None)
    shutil.rmtree(store)
    load(store=store, **settings).engine.readouts.save(replace(readout, offset=readout.offset + 1))
    assert server.engine.readouts.require(None).offset == pytest.approx(readout.offset + 1)


def test_a_backup_holds_up_nothing_and_the_log_is_scrubbed_after_it(load, store):
    reranker = load(store=store)
    reranker.index({"a": "ferry", "secret-id": "owls", "c": "river"})
    with ThreadPoolExecutor() as threads, closing(sqlite3.connect(store / "catalogue.sqlite")) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM documents").fetchall()
        threads.submit(reranker.index, {"a": "bridge"}).result(HANG_SECONDS)
        threads.submit(reranker.delete, ["secret-id"]).result(HANG_SECONDS)
        assert len(threads.submit(reranker.rank, "query", ids=["a", "c"]).result(HANG_SECONDS)) == 2
    reranker.index({"d": "night"})
    assert not any(b"secret-id" in path.read_bytes() for path in store.glob("catalogue*"))


def test_a_waiting_writer_holds_up_no_query(load, store):
    reranker = load(store=store)
    reranker.index({"a": "ferry", "b": "owls"})
    unprepared = load(store=store, text_as="pixels")  # it has layouts and entries to cache
    with ThreadPoolExecutor() as threads, closing(sqlite3.connect(store / "catalogue.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        deleting = threads.submit(reranker.delete, ["b"])
        with pytest.raises(TimeoutError):
            deleting.result(0.2)
        assert len(threads.submit(reranker.rank, "query", ids=["a", "b"]).result(HANG_SECONDS)) == 2
        assert len(threads.submit(reranker.rank, "query", [noise(64, 64)]).result(HANG_SECONDS)) == 1
        assert len(threads.submit(unprepared.rank, "query", ids=["a"]).result(HANG_SECONDS)) == 1
        other.rollback()
        deleting.result(HANG_SECONDS)
    assert list(reranker.ids()) == ["a"]


def read_only(source, target):
    return f"mount --bind '{source}' '{target}' && mount -o remount,bind,ro '{target}'"


def test_stores_on_a_read_only_mount_answer(released, visit, tmp_path):
    stores = [released(1, "1"), released(2, "2"), tmp_path / "logged"]
    # As a copy of a running store is: its last commit is only in the log, which has no index beside it.
    with closing(sqlite3.connect(released(1, "live") / "catalogue.sqlite", isolation_level=None)) as live:
        live.execute("UPDATE documents SET id = 'z' WHERE id = 'text'")
        shutil.copytree(tmp_path / "live", stores[2], ignore=shutil.ignore_patterns("*-shm"))
    printed = visit("answer", HERE / "format-1" / "model", *stores, mount=read_only(tmp_path, tmp_path))
    answers = [json.loads(line) for line in printed.splitlines()]
    for version, got in zip((1, 2, 1), answers, strict=True):
        want = json.loads((HERE / f"format-{version}" / "scores.json").read_text())
        assert got["exact"] + got["fast"] == pytest.approx(want["exact"] + want["fast"], abs=1e-3)
        assert (got["format"], got["others"]) == (version, len(want["ids"]) + 1)
        assert "is read-only" in got["refusal"]
    assert answers[2]["ids"][-1] == "z"


def test_a_read_only_view_sees_what_is_written_behind_it(released, visit, tmp_path):
    (view := tmp_path / "view").mkdir()
    store = released(1)
    assert visit("follow", store, view, mount=read_only(store, view)).split() == ["5", "4", "3"]


@pytest.mark.parametrize("case", ["delete", "delete with no spare room", "delete text", "compact"])
def test_a_full_disk_can_be_freed(load, store, visit, tmp_path, case):
    with load(store=store) as reranker:
        if case == "delete text":  # it has no entries, and is larger than the spare room
            big = random.Random(0).randbytes(1_500_000)
            reranker.index({"small": "ferry", "big": "owls"})
            reranker.engine.store.catalogue.query("UPDATE items SET data = ? WHERE rowid = 2", big)
        else:
            reranker.index({"small": noise(32, 32), "big": noise(512, 512)})
            reranker.score("query", [noise(512, 512, 1)])
    if "no spare" in case:  # as in a store that has not been opened since format 1
        (store / "spare").unlink(missing_ok=True)
    (disk := tmp_path / "disk").mkdir()
    ids = [] if case == "compact" else ["big"]
    printed = visit("free_a_full_disk", store, disk, *ids, mount=f"mount -t tmpfs -o size=6m none '{disk}'")
    gained, left, problems = json.loads(printed)
    assert (left, problems) == (["small"] if ids else ["big", "small"], [])
    assert gained > (700_000 if ids else 60_000)


def test_a_refusal_for_room_gives_sizes_that_explain_it(load, store, monkeypatch):
    reranker = load(store=store)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(200_000_000))
    with pytest.raises(StoreError, match=r"need about \d+\.\d kB, .* 200\.0 MB free, .* 268\.4 MB"):
        reranker.index({"a": noise(64, 64)})


@pytest.mark.parametrize("more", [[], ["--id", "a"], ["--samples", "--mode", "fast"]])
def test_ranking_a_mistyped_store_makes_none(cli, qwen, store, more):
    ran = cli("rank", "query", "--model", qwen, "--store", store, *more)
    assert (ran.status, "not a store" in ran.err, store.exists()) == (1, True, False)


def test_calibrating_a_mistyped_store_makes_none(cli, qwen, store):
    ran = cli("calibrate", "--model", qwen, "--store", store)
    assert (ran.status, "not a store" in ran.err, store.exists()) == (1, True, False)


def test_a_sharded_store_is_not_taken_for_an_empty_one(load, tmp_path):
    (tmp_path / "shards.json").write_text("{}")
    with pytest.raises(StoreError, match="is sharded"):
        load(store=tmp_path)
