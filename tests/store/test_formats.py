"""Every released format opens whole, and its migration survives a kill and a race."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load_file

from skimrank import DocumentFiles, SkimrankError
from skimrank_engine.store import connections
from skimrank_engine.store.entry import Entry
from skimrank_engine.store.formats import FORMAT
from skimrank_engine.store.maintenance import Maintenance
from skimrank_engine.store.store import Store

HERE = Path(__file__).parent
MODEL = HERE / "format-1" / "model"
SETTINGS = {"text_as": "pixels", "max_pixels": 8192}


def files(store, axes):
    entries = store.rglob("*.safetensors")
    return {path.name: path.read_bytes() for path in entries if load_file(path)["values"].ndim == axes}


def state(store):
    with closing(Maintenance(store)) as maintenance:
        findings, summary = maintenance.verify(), maintenance.summary()
    assert (findings.dropped, findings.problems) == (0, [])
    return summary.format, summary.documents, summary.indexed_bytes, summary.readouts, files(store, 3), files(store, 4)


@pytest.fixture
def migrated():
    visual = files(HERE / "format-1" / "store", 3)
    return FORMAT, 5, sum(map(len, visual.values())), 1, visual, {}


def test_the_migration_keeps_visual_tokens_and_drops_prefixes(released, migrated):
    store = released(1)
    assert len(files(store, 4)) == 6
    assert state(store) == migrated


def test_a_migration_killed_at_each_step(released, visit, tmp_path, migrated):
    visit("kill_at_each_step", released(1), tmp_path / "killed")
    stores = list((tmp_path / "killed").iterdir())
    assert {len(files(store, 4)) for store in stores} == set(range(7)), "killed between any two removals"
    for store in stores:
        assert state(store) == migrated


def test_processes_that_open_an_old_store_at_once(released, visit, migrated):
    store = released(1)
    assert visit("open_at_once", store).split() == ["0"] * 4
    assert state(store) == migrated


def test_a_damaged_entry_does_not_stop_the_migration(released):
    store = released(1)
    first, second, *_ = sorted(store.rglob("*.safetensors"))
    first.write_bytes(b"\xff" * 100)
    second.unlink()
    with closing(Maintenance(store)) as maintenance:
        assert (maintenance.summary().format, maintenance.verify().dropped) == (FORMAT, 1)


def test_a_document_of_format_1_is_adopted_by_its_own_file_and_no_other(released, load, tmp_path):
    reranker = load(MODEL, store=released(1), **SETTINGS)
    catalogue = reranker.engine.store.catalogue
    stored = catalogue.source(catalogue.sources_of(["text"])["text"]).items[0].text
    (file := tmp_path / "text").write_text("something else")
    with pytest.raises(SkimrankError, match=r"(?s)unknown origin.*--replace"):
        reranker.index(DocumentFiles([file]))
    file.write_text(stored)
    assert reranker.index(DocumentFiles([file])).unchanged == 1
    file.write_text("edited")
    assert reranker.index(DocumentFiles([file])).replaced == 1


def test_the_format_2_store_opens_whole(released, load, tmp_path):
    store, expected = released(2), json.loads((HERE / "format-2" / "scores.json").read_text())
    prefixes = files(store, 4)
    reranker = load(MODEL, store=store, **SETTINGS)
    assert list(reranker.ids()) == expected["ids"]
    for mode in ("exact", "fast"):
        assert reranker.score("ferry fare?", ids=expected["ids"], mode=mode) == pytest.approx(expected[mode], abs=1e-3)
    assert "tower" not in vars(reranker.engine.model), "its visual tokens must not be encoded again"
    assert prefixes
    assert prefixes.items() <= files(store, 4).items()
    (tmp_path / "fare.txt").write_text("another")
    with pytest.raises(SkimrankError, match=r"holds /corpus/fare\.txt"):
        reranker.index(DocumentFiles([tmp_path / "fare.txt"]))


def test_the_format_3_store_opens_whole(released, load, caplog):
    store = released(3)
    expected = json.loads((HERE / "format-3" / "scores.json").read_text())
    packs = {path: path.read_bytes() for path in store.rglob("*.pack")}
    reranker = load(MODEL, store=store, text_as="tokens", max_pixels=8192)
    assert list(reranker.ids()) == expected["ids"]
    for mode in ("exact", "fast"):
        assert reranker.score("ferry fare?", ids=expected["ids"], mode=mode) == pytest.approx(expected[mode], abs=1e-3)
    for query, hits in expected["search"].items():
        assert reranker.engine.store.text.search(query, 9) == [(*hit[:3], pytest.approx(hit[3])) for hit in hits]
    assert "tower" not in vars(reranker.engine.model), "its visual tokens must not be encoded again"
    assert packs
    assert packs == {path: path.read_bytes() for path in store.rglob("*.pack")}, "nor its codes"
    assert caplog.messages == []


def test_entries_are_recorded_by_kind(released, load):
    store = released(1)
    load(MODEL, store=store, **SETTINGS).score("ferry", ids=["text", "pdf"], mode="fast")
    with closing(sqlite3.connect(store / "catalogue.sqlite")) as database:
        kinds = dict(database.execute("SELECT kind, SUM(bytes) FROM entries GROUP BY kind"))
    assert kinds == {kind: sum(map(len, files(store, axes).values())) for kind, axes in (("visual", 3), ("prefix", 4))}
    with closing(Maintenance(store)) as maintenance:
        assert maintenance.summary().prefix_bytes == kinds["prefix"]


def test_a_process_that_waited_for_anothers_migration_can_write(released, monkeypatch):
    store = released(1)
    upgrade = connections.upgrade

    def lose_the_race(connection, folder):
        with closing(sqlite3.connect(store / "catalogue.sqlite", isolation_level=None)) as winner:
            upgrade(winner, folder)
        upgrade(connection, folder)

    monkeypatch.setattr(connections, "upgrade", lose_the_race)
    disk = Store(store).disk
    disk.write([Entry("key", "source", torch.zeros(1, 2, 3)).blob(kept=True)], True)
    assert disk.is_intact(*disk.records(["key"]))
