"""Codes share files, and still leave nothing behind."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from skimrank_engine.base.devices import choose_placement
from skimrank_engine.documents.source import Item, Source
from skimrank_engine.store import disk
from skimrank_engine.store.backup import back_up
from skimrank_engine.store.entry import Entry
from skimrank_engine.store.maintenance import Maintenance
from skimrank_engine.store.store import Addition, Store
from skimrank_engine.store.tiers import Tiers


def source(number):
    return Source((Item("text", b"%d" % number),))


def code(number):
    values = torch.randint(256, (80, 128), dtype=torch.uint8, generator=torch.Generator().manual_seed(number))
    return Entry(str(number), source(number).key, values)


def add(store, numbers):
    store.add([Addition(str(number), source(number), None) for number in numbers], "", [], replace=False)
    store.disk.write([code(number).blob(kept=True) for number in numbers], must_write=True)
    return store


def held(store):
    """The numbers that read back, each with its own values."""
    found = Tiers(choose_placement("cpu", None), store.disk, 0, 0).fetch(list(map(str, range(100))))
    assert all(torch.equal(entry.values, code(int(key)).values) for key, entry in found.items())
    return set(map(int, found))


def packs(store):
    return sorted(path for path in store.folder.glob("packs/*/*"))


def file_bytes(store):
    return sum(path.stat().st_size for path in packs(store))


def test_they_waste_almost_no_disk(tmp_path):
    store = add(Store(tmp_path), range(100))
    assert held(store) == set(range(100))
    assert sum(path.stat().st_blocks * 512 for path in packs(store)) < 1.03 * 100 * code(0).values.nbytes
    assert not (tmp_path / "entries").exists()


@settings(max_examples=10)
@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 40))), max_size=6), st.sampled_from([None, 100_000]))
def test_the_files_hold_what_has_rows_and_nothing_else(steps, quota):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder), quota)
        stored = set()
        for adds, numbers in steps:
            add(store, numbers) if adds else store.delete(list(map(str, numbers & stored)))
            stored = stored | numbers if adds else stored - numbers
            assert held(store) <= stored if quota else held(store) == stored
            assert file_bytes(store) == sum(store.disk.usage()) == len(held(store)) * code(0).blob(True).size
            assert file_bytes(store) <= (quota or file_bytes(store))


def test_damage_costs_only_the_entry_that_it_hits(tmp_path):
    store = add(Store(tmp_path), range(5))
    (pack,) = packs(store)
    data = bytearray(pack.read_bytes())
    data[15_000] ^= 1
    pack.write_bytes(data)
    assert held(store) == {0, 2, 3, 4}
    with closing(Maintenance(tmp_path)) as maintenance:
        assert maintenance.verify().dropped == 1
    assert held(store) == {0, 2, 3, 4}


def test_a_write_that_never_commits_leaves_nothing_of_a_deleted_document(tmp_path, monkeypatch):
    store = add(Store(tmp_path), [0])
    with monkeypatch.context() as patch:
        patch.setattr(disk.Disk, "_evict", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            add(store, range(1, 60))
    assert len(packs(store)) == 4
    store.delete(["59"])
    assert (len(packs(store)), held(store)) == (1, {0})


def test_compacting_and_backing_up(tmp_path):
    store = add(Store(tmp_path / "store"), range(30))
    store.disk.write([code(50).blob(kept=False)], must_write=True)
    back_up(store.folder, tmp_path / "copy")
    assert held(Store(tmp_path / "copy")) == set(range(30))
    packs(store)[0].with_suffix(".partial").write_text("left by a kill")
    with closing(Maintenance(store.folder)) as maintenance:
        maintenance.compact(drop_visual_tokens=True)
        assert (held(store), file_bytes(store)) == (set(range(30)), maintenance.summary().prefix_bytes)
        maintenance.compact(drop_derived=True)
    assert packs(store) == []
