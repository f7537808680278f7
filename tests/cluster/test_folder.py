"""The sharded store on disk, and its owner's lock. Nothing here starts Ray."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("ray")

from skimrank import Limits, SkimrankError
from skimrank.cluster.folder import RECORD, Folder, by_shard
from skimrank.cluster.shard import Owner, Replica, Shard
from skimrank_engine.scoring.ranking import RankOptions
from skimrank_engine.settings import Settings


def test_the_hash_that_finds_stored_documents_never_changes():
    assert by_shard(["a", "b", "c", "deck.pdf", "été", "文書"], 5) == {1: [0, 2], 2: [1, 5], 4: [3, 4]}


@given(st.lists(st.text()), st.integers(1, 9))
def test_each_id_has_one_shard_whatever_comes_with_it(ids, shards):
    owned = by_shard(ids, shards)
    assert sorted(position for own in owned.values() for position in own) == list(range(len(ids)))
    assert all(by_shard([ids[position]], shards) == {shard: [0]} for shard, own in owned.items() for position in own)


def test_numbered_ids_spread_evenly():
    sizes = [len(own) for own in by_shard(map(str, range(8000)), 8).values()]
    assert 900 < min(sizes) <= max(sizes) < 1100


def test_the_count_of_shards_is_recorded_and_checked(tmp_path):
    with pytest.raises(SkimrankError, match="give its count of shards"):
        Folder.open(tmp_path, None)
    with pytest.raises(SkimrankError, match="shards must be between"):
        Folder.open(tmp_path, 0)
    assert Folder.open(tmp_path, 3) == Folder.open(tmp_path, None) == Folder.open(tmp_path, 3)
    with pytest.raises(SkimrankError, match="has 3 shards, not 2"):
        Folder.open(tmp_path, 2)


@pytest.mark.parametrize(
    ("record", "message"),
    [("{", "cannot be read"), ("[]", "cannot be read"), (json.dumps({"format": 2}), "upgrade")],
)
def test_a_damaged_or_newer_record_is_refused(tmp_path, record, message):
    (tmp_path / RECORD).write_text(record)
    with pytest.raises(SkimrankError, match=message):
        Folder.open(tmp_path, 2)


def test_other_stores_are_not_taken_over(tmp_path, load):
    load(store=tmp_path / "plain")
    with pytest.raises(SkimrankError, match="not sharded"):
        Folder.open(tmp_path / "plain", 2)
    load(store=Folder.open(tmp_path / "sharded", 3).shard_path(1))
    (tmp_path / "sharded" / RECORD).unlink()
    with pytest.raises(SkimrankError, match="has lost its"):
        Folder.open(tmp_path / "sharded", 2)


def test_a_replica_never_starts_empty_in_a_shards_place(tmp_path):
    folder = Folder.open(tmp_path / "store", 2)
    folder.shard_path(1).rmdir()
    with pytest.raises(SkimrankError, match="shard-1 is missing"):
        folder.shard_path(1)
    shutil.rmtree(folder.path)
    with pytest.raises(SkimrankError, match="not on this node"):
        folder.shard_path(0)
    Folder.open(folder.path, 2)
    with pytest.raises(SkimrankError, match="not on this node"):
        folder.shard_path(0)


def test_a_shard_has_one_owner_at_a_time(tmp_path, qwen, monkeypatch):
    monkeypatch.setattr("skimrank.cluster.shard._LOCK_SECONDS", 0)
    arguments = Folder.open(tmp_path, 1), 0, Settings(qwen)
    owner = Owner(*arguments)
    with pytest.raises(SkimrankError, match="in use by another cluster"):
        Owner(*arguments)
    owner.close()
    Owner(*arguments).close()


def test_a_folder_of_format_1_shards_opens_whole(tmp_path):
    fixture = Path(__file__).parents[1] / "store" / "format-1"
    shutil.copytree(fixture / "store", tmp_path / "shard-0")
    (tmp_path / RECORD).write_text(json.dumps({"format": 1, "shards": 1, "identity": "0" * 32}))
    settings = Settings(fixture / "model", dtype="float32", text_as="pixels", max_pixels=8192)
    owner = Owner(Folder.open(tmp_path, None), 0, settings)
    shard = Shard(owner.engine)
    want = json.loads((fixture / "scores.json").read_text())
    for mode in ("exact", "fast"):
        results = shard.score("ferry fare?", None, shard.ids(), RankOptions(mode=mode), mode).results
        assert [result.logit for result in results] == pytest.approx(want[mode], abs=1e-3)
    owner.close()


def test_a_replica_does_not_answer_for_a_rebuilt_folder(tmp_path, qwen, monkeypatch):
    monkeypatch.setattr("skimrank.cluster.shard.keep_replica_private", lambda: None)
    replica = Replica(Folder.open(tmp_path / "store", 1), 0, Settings(qwen), 1)
    shutil.rmtree(tmp_path / "store")
    Folder.open(tmp_path / "store", 2)
    assert "rebuilt" in str(asyncio.run(replica(Limits(), "count")))


def test_a_replica_whose_engine_has_stopped_asks_to_be_replaced(tmp_path, qwen, monkeypatch):
    monkeypatch.setattr("skimrank.cluster.shard.keep_replica_private", lambda: None)
    replica = Replica(Folder.open(tmp_path, 1), 0, Settings(qwen), 1)
    replica.check_health()
    replica._owner.engine.scheduler.close()
    with pytest.raises(SkimrankError, match="closed"):
        replica.check_health()
