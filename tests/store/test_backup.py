"""A backup is a store, as the original was at one moment."""

import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from files import noise, pdf
from skimrank_engine.store import backup
from skimrank_engine.store.maintenance import Maintenance
from skimrank_engine.store.store import Store

DOCUMENTS = {"note": "The ferry costs 4 euros.", "deck": pdf(["owls", "ferry"]), "photo": noise(64, 64)}
SETTINGS = {"max_pixels": 8192, "text_as": "pixels"}


def is_sound(store):
    with closing(Maintenance(store)) as maintenance:
        findings = maintenance.verify()
    return (findings.dropped, findings.problems) == (0, [])


@pytest.fixture
def live(load, tmp_path):
    reranker = load(store=tmp_path / "store", **SETTINGS)
    reranker.index(DOCUMENTS)
    return reranker


@pytest.mark.parametrize("flag", ["--derived", "--no-derived"])
def test_a_restored_store_answers_alike(live, load, cli, tmp_path, flag):
    want = live.score("ferry?", ids=list(DOCUMENTS))
    hits = live.engine.store.text.search("ferry", 9)
    ran = cli("store", "backup", "--store", tmp_path / "store", tmp_path / "backups" / "monday", flag)
    assert f"3 documents, {4 if flag == '--derived' else 0} entries" in ran.out
    live.delete(list(DOCUMENTS))
    restored = load(store=(tmp_path / "backups" / "monday").rename(tmp_path / "restored"), **SETTINGS)
    assert restored.score("ferry?", ids=list(DOCUMENTS)) == pytest.approx(want, abs=1e-5)
    assert restored.engine.store.text.search("ferry", 9) == hits
    assert ("tower" in vars(restored.engine.model)) == (flag == "--no-derived")
    assert not list((tmp_path / "backups").iterdir())


def test_backups_under_load_are_each_of_one_moment(live, load, tmp_path):
    stop = threading.Event()
    written = threading.Semaphore(0)

    def write():
        for version in count():
            live.index({"left": f"left v{version}", "right": f"right v{version}"})  # in one commit
            written.release()
            if stop.is_set():
                return

    def query():
        while not stop.is_set():
            live.score("ferry?", ids=list(DOCUMENTS))

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(write), pool.submit(query)]
        try:
            for number in range(4):
                assert written.acquire(timeout=120)
                backup.back_up(tmp_path / "store", tmp_path / str(number))
        finally:
            stop.set()
    assert [job.result() for job in running] == [None, None]
    for number in range(4):
        assert is_sound(tmp_path / str(number))
        restored = load(store=tmp_path / str(number), **SETTINGS)
        version = restored.engine.source("left").items[0].text.split()[1]
        assert {hit.id for hit in restored.engine.store.text.search(version, 9)} == {"left", "right"}
        inline = live.score("ferry?", [f"right {version}", DOCUMENTS["deck"]])
        assert restored.score("ferry?", ids=["right", "deck"]) == pytest.approx(inline, abs=1e-4)


def test_a_document_that_is_deleted_midway_is_still_whole_in_the_backup(live, load, tmp_path, monkeypatch):
    want = live.score("ferry?", ids=["deck"])
    copy_entries = backup._copy_entries
    monkeypatch.setattr(backup, "_copy_entries", lambda *given: (live.delete(["deck"]), copy_entries(*given)))
    assert backup.back_up(tmp_path / "store", tmp_path / "copy").entries == 2
    assert is_sound(tmp_path / "copy")
    assert load(store=tmp_path / "copy", **SETTINGS).score("ferry?", ids=["deck"]) == pytest.approx(want, abs=1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_store_and_its_backup_keep_their_format(released, tmp_path, version):
    store = released(version)
    made = backup.back_up(store, tmp_path / "copy")
    assert made.entries == len(list(store.rglob("*.safetensors")))
    for folder in (store, tmp_path / "copy"):
        with closing(sqlite3.connect(folder / "catalogue.sqlite")) as database:
            assert database.execute("PRAGMA user_version").fetchall() == [(version,)]
    assert is_sound(tmp_path / "copy")


def test_a_sharded_folder(released, tmp_path):
    released(2, "sharded/shard-0")
    (tmp_path / "sharded/shard-1").mkdir()
    (tmp_path / "sharded/shards.json").write_text(record := json.dumps({"format": 1, "shards": 2, "identity": "a"}))
    made = backup.back_up(tmp_path / "sharded", tmp_path / "copy")
    assert made.documents == Store(tmp_path / "copy/shard-0").catalogue.count() > 0
    assert (tmp_path / "copy/shards.json").read_text() == record
    assert (tmp_path / "copy/shard-1").is_dir()


def test_it_overwrites_nothing_and_leaves_no_half(released, cli, tmp_path, monkeypatch):
    store = released(2)
    for target in (released(1, "used"), store / "inside", store):
        assert "needs a new or empty folder" in cli("store", "backup", "--store", store, target).err

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(backup, "_copy_file", fail)
    assert "No space left" in cli("store", "backup", "--store", store, tmp_path / "copy").err
    assert {path.name for path in tmp_path.iterdir()} == {"store", "used"}
