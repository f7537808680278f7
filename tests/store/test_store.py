import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from files import encoded, noise, pdf
from skimrank import SkimrankError, StoreError, UnknownIdError
from skimrank_engine.base.lru import Lru

QUERY = "ferry fare?"
DOCUMENTS = {"text": "The ferry costs 4 euros.", "image": noise(96, 64), "both": ["A caption.", noise(64, 64, 1)]}
IDS = list(DOCUMENTS)


def entries(store):
    return sorted(store.rglob("*.safetensors"))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x40
    path.write_bytes(data)


@pytest.fixture
def store(load, tmp_path):
    with load(store=tmp_path / "store", text_as="pixels") as reranker:
        reranker.index(DOCUMENTS)
    return tmp_path / "store"


@pytest.fixture
def reopen(load, store):
    return lambda **settings: load(**{"store": store, "text_as": "pixels"} | settings)


@pytest.fixture
def want(load):
    return pytest.approx(load(text_as="pixels").score(QUERY, list(DOCUMENTS.values())), abs=1e-4)


def test_what_is_stored_is_never_encoded_again(reopen, want):
    reranker = reopen()
    reranker.index(DOCUMENTS | {"copy": DOCUMENTS["image"]})
    assert reranker.score(QUERY, ids=IDS) == want
    assert reranker.score(QUERY, list(DOCUMENTS.values())) == want
    assert "tower" not in vars(reranker.engine.model)


@pytest.mark.parametrize(
    "change", ["font_size", "line_spacing", "max_pixels", "dtype", "visual_tokens", "text_as", "model", "adapter"]
)
def test_a_changed_setting_never_gets_a_stale_entry(load, reopen, qwen, tmp_path, want, change):
    values = {"font_size": 14, "line_spacing": 1.5, "max_pixels": 4096, "dtype": "bfloat16", "visual_tokens": "int8"}
    makers = {
        "model": lambda: tiny.save_model(tmp_path / "other", tiny.config("qwen"), seed=1),
        "adapter": lambda: tiny.save_adapter(tmp_path / "adapter", qwen, target_modules=["qkv"]),
    }
    settings = {change: makers[change]() if change in makers else values.get(change, "tokens")}
    uncached = load(**{"text_as": "pixels"} | settings).score(QUERY, list(DOCUMENTS.values()))
    assert uncached != want
    assert reopen(**settings).score(QUERY, ids=IDS) == pytest.approx(uncached, abs=1e-4 if change != "dtype" else 0.02)


def test_a_changed_file_behind_a_path_is_seen(load, tmp_path):
    reranker, path = load(store=tmp_path / "store"), tmp_path / "page.png"
    for seed in (0, 1):
        path.write_bytes(encoded(noise(64, 64, seed)))
        assert reranker.score(QUERY, [path]) == load().score(QUERY, [noise(64, 64, seed)])


def test_int8_visual_tokens_are_a_quarter_of_float32_and_score_closely(load, store, tmp_path, want):
    reranker = load(store=tmp_path / "int8", text_as="pixels", visual_tokens="int8")
    reranker.index(DOCUMENTS)
    sizes = [sum(path.stat().st_size for path in entries(folder)) for folder in (tmp_path / "int8", store)]
    assert sizes[0] < 0.3 * sizes[1]
    np.testing.assert_allclose(reranker.score(QUERY, ids=IDS), want.expected, atol=0.03)


@pytest.mark.parametrize("damage", ["header", "tensor", "cut", "gone", "swapped"])
def test_a_damaged_entry_is_built_again(cli, reopen, store, want, damage):
    def spoil():
        first, second, *_ = entries(store)
        if damage in ("header", "tensor"):
            flip(first, 20 if damage == "header" else -9)
        elif damage == "gone":
            first.unlink()
        else:
            first.write_bytes(first.read_bytes()[:500] if damage == "cut" else second.read_bytes())

    spoil()
    assert reopen().score(QUERY, ids=IDS) == want
    assert "4 entries checked; 0 were damaged" in cli("store", "verify", "--store", store).out
    spoil()
    assert "1 were damaged" in cli("store", "verify", "--store", store).out


def test_a_damaged_source_is_reported_and_mended_by_indexing_again(cli, reopen, store, want):
    with sqlite3.connect(store / "catalogue.sqlite") as database:
        database.execute("UPDATE items SET kind = 'pdf' WHERE kind = 'text'")
        database.execute("UPDATE layouts SET data = substr(data, 2)")
    with pytest.raises(StoreError, match="'text': its stored copy is damaged"):
        reopen().score(QUERY, ids=IDS)
    verified = cli("store", "verify", "--store", store)
    assert (verified.status, "'both'" in verified.err, "'image'" in verified.err) == (1, True, False)
    reopen().index(DOCUMENTS)
    assert reopen().score(QUERY, ids=IDS) == want


def test_a_quota_costs_time_and_never_a_document(load, tmp_path, want):
    settings = {"store": tmp_path, "text_as": "pixels", "disk_cache_bytes": 12_000, "host_cache_bytes": 0}
    load(**settings).index(DOCUMENTS)
    for _ in range(2):
        assert load(**settings).score(QUERY, ids=IDS) == want
        assert sum(path.stat().st_size for path in entries(tmp_path)) <= 12_000


def test_inline_documents_are_evicted_before_indexed_ones(reopen, store):
    indexed = entries(store)
    reranker = reopen(disk_cache_bytes=sum(path.stat().st_size for path in indexed) + 10_000)
    reranker.score(QUERY, [noise(64, 64, seed) for seed in range(10, 20)])
    assert set(indexed) < set(entries(store))
    assert len(entries(store)) == len(indexed) + 2


def test_another_reranker_sees_updates_and_deletes(load, reopen):
    reader, writer = reopen(), reopen()
    reader.score(QUERY, ids=IDS)
    writer.index({"text": noise(64, 96, 7)})
    writer.delete(["image"])
    assert reader.score(QUERY, ids=["text"]) == load().score(QUERY, [noise(64, 96, 7)])
    with pytest.raises(UnknownIdError):
        reader.score(QUERY, ids=["image"])
    with pytest.raises(UnknownIdError):
        writer.delete(["both", "image"])
    assert list(reader.ids()) == ["both", "text"]


def test_a_document_replaced_during_a_query_gets_its_new_score(load, reopen, store, monkeypatch):
    reader, writer = reopen(), reopen()
    fetch, replaced = reader.engine.tiers.fetch, []

    def replace_first(*arguments):
        if not replaced:
            replaced.append(writer.index({"image": noise(64, 96, 7)}))
        return fetch(*arguments)

    monkeypatch.setattr(reader.engine.tiers, "fetch", replace_first)
    assert reader.score(QUERY, ids=["image"]) == load().score(QUERY, [noise(64, 96, 7)])


def test_a_deleted_document_is_really_gone(load, tmp_path):
    reranker = load(store=tmp_path, text_as="pixels")
    reranker.index({"secret-id": "A secret. " * 30, "twin": "A secret. " * 30, "other": "Owls."})
    reranker.score(QUERY, ids=["twin"])
    ((source, stored),) = reranker.engine.store.catalogue.query(
        "SELECT source, data FROM items JOIN documents USING (source) WHERE id = 'twin'"
    )

    def traces():
        held = b"".join(path.read_bytes() + str(path).encode() for path in tmp_path.rglob("*") if path.is_file())
        return [trace in held for trace in (b"secret-id", source.encode(), stored)]

    assert traces() == [True, True, True]
    reranker.delete(["secret-id"])
    assert traces() == [False, True, True], "the twin still needs the source"
    reranker.delete(["twin"])
    assert traces() == [False, False, False]
    assert (len(entries(tmp_path)), reranker.engine.tiers.host.used) == (1, 0)


def test_compact_keeps_only_what_indexed_documents_need(cli, reopen, store, want):
    indexed = entries(store)
    reopen().score(QUERY, [noise(64, 64, 9)])
    shutil.copy(indexed[0], indexed[0].with_stem("orphan"))
    cli("store", "compact", "--store", store)
    assert entries(store) == indexed
    summary = json.loads(cli("store", "info", "--store", store, "--json").out)
    assert (summary["indexed_bytes"], summary["inline_bytes"]) == (sum(path.stat().st_size for path in indexed), 0)
    cli("store", "compact", "--store", store, "--drop-derived")
    assert not entries(store)
    assert reopen().score(QUERY, ids=IDS) == want


def test_a_newer_format_is_refused(reopen, store):
    with sqlite3.connect(store / "catalogue.sqlite") as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match=r"has format 99.*upgrade"):
        reopen()


def test_duplicate_ids_are_named_before_anything_is_stored(load):
    reranker = load()
    with pytest.raises(SkimrankError, match="duplicate id: 'a', 'b'"):
        reranker.index([("a", "1"), ("b", "2"), ("c", "3"), ("a", "4"), ("b", "5")])
    assert reranker.count() == 0


def test_the_expected_size_comes_first_and_a_small_disk_stops_it(load, tmp_path, monkeypatch):
    documents, estimates = {str(n): f"passage {n} " * (10 + n % 30) for n in range(200)}, []
    reranker = load(store=tmp_path, text_as="pixels")
    with monkeypatch.context() as patch:
        patch.setattr(reranker.engine.store.disk, "free_bytes", lambda: 1_000_000)
        with pytest.raises(StoreError, match="need about"):
            reranker.index(documents)
    assert not entries(tmp_path)
    reranker.index(documents | {"pdf": pdf(["one"], size=(900, 40))}, on_estimate=estimates.append)
    assert estimates[0].bytes == pytest.approx(sum(path.stat().st_size for path in entries(tmp_path)), rel=0.3)
    assert reranker.score(QUERY, ids=["7"]) == pytest.approx(
        load(text_as="pixels").score(QUERY, [documents["7"]]), abs=1e-4
    )


def test_the_format_1_store_opens_whole(load, tmp_path):
    """The fixture is what users have on disk. Never write it again: a later format must open it as it is."""
    fixture = Path(__file__).parent / "format-1"
    store, expected = (
        shutil.copytree(fixture / "store", tmp_path / "store"),
        json.loads((fixture / "scores.json").read_text()),
    )
    for readout in (None, fixture / "readout.safetensors"):
        reranker = load(fixture / "model", store=store, text_as="pixels", max_pixels=8192, readout=readout)
        assert list(reranker.ids()) == expected["ids"]
        for mode in ("exact", "fast"):
            assert reranker.score(QUERY, ids=expected["ids"], mode=mode) == pytest.approx(expected[mode], abs=1e-3)
        assert "tower" not in vars(reranker.engine.model), "its visual tokens must not be encoded again"


@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.integers(0, 12))))
def test_the_cache_keeps_the_most_recent_values_that_fit(puts):
    cache, sizes = Lru(10), {}
    for key, size in puts:
        cache.put(key, size, size)
        if size <= 10:
            sizes.pop(key, None)
            sizes[key] = size
        while sum(sizes.values()) > 10:
            sizes.pop(next(iter(sizes)))
    assert (cache.get("abcdef"), cache.used) == (sizes, sum(sizes.values()))
