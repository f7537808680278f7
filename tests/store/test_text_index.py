"""BM25 over the stored pages. Most of this needs no model."""

import json
import sqlite3
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from operator import itemgetter

import bm25s
import pytest
from hypothesis import given
from hypothesis import strategies as st

from files import encoded, noise, one_page_pdf, pdf, real_data
from skimrank import DocumentFiles, Limits
from skimrank_engine.datasets.queries import read_queries
from skimrank_engine.datasets.trec import read_qrels
from skimrank_engine.documents.page_text import page_texts, text_of_page
from skimrank_engine.documents.source import read_source
from skimrank_engine.store import postings
from skimrank_engine.store.formats import FORMAT, STEPS
from skimrank_engine.store.store import Addition, Store
from skimrank_engine.store.terms import count_terms, source_terms

WORDS = ["owl", "ferry", "tide", "moth", "the", "kelp"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)


def source(document):
    return read_source(document, "", Limits())


def add(store, documents):
    sources = {id_: source(document) for id_, document in documents.items()}
    store.add([Addition(id_, own, None, source_terms(own)) for id_, own in sources.items()], "", [], replace=False)
    return store


def found(store, query):
    return [hit[:3] for hit in store.text.search(query, 100)]


@given(st.lists(st.dictionaries(st.sampled_from("abcdefgh"), st.none() | TEXTS), max_size=5), TEXTS.filter(bool))
def test_scores_are_those_of_bm25s_after_any_changes(changes, query):
    store = Store(None)
    held = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(postings, "_BLOCK_PAGES", 4)
        for change in changes:
            store.delete([id_ for id_, text in change.items() if text is None and id_ in held])
            add(store, {id_: text for id_, text in change.items() if text is not None})
            held = {id_: text for id_, text in (held | change).items() if text is not None}
            assert store.text.textless(0).count == list(held.values()).count("")
        hits = store.text.search(query, 100)
        assert store.text.search(query, 2) == hits[:2]
    expected = {}
    if texts := sorted(set(held.values()) - {""}):
        oracle = bm25s.BM25()
        oracle.index([text.split() for text in texts], show_progress=False)
        scores = dict(zip(texts, oracle.get_scores(query.split()), strict=True))
        expected = {id_: scores[text] for id_, text in held.items() if scores.get(text)}
    assert {hit.id: hit.score for hit in hits} == pytest.approx(expected, rel=1e-5)
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert {hit.id for hit in store.text.textless(100).pages} == {id_ for id_, text in held.items() if not text}


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Ferries sailed", "FERRY sailing"),
        ("Le café ﬁn", "cafe fin"),
        ("Straße", "STRASSE"),
        ("co\u00adoperate", "cooperate"),
        ("渡轮每天早上出发", "渡轮几点"),
        ("我的猫很小", "猫"),
        ("iPhone手机", "iphone"),
        ("フェリーの料金", "ﾌｪﾘｰ"),
        ("도서관에서 책을", "도서관"),
        ("ราคาเรือข้ามฟาก", "เรือ"),
        ("وَصَلَ الكِتَـــاب", "كتاب"),
        ("ﺍﻟﻜﺘﺎﺏ", "الكتاب"),
        ("שָׁלוֹם", "שלום"),
        ("Новый корабль", "новая"),
        ("हिन्दी किताबें", "किताब"),
    ],
)
def test_words_are_found_in_every_script(text, query):
    store = add(Store(None), {"it": text, "other": "unrelated 无关 слово नमस्ते"})
    assert found(store, query) == [("it", None, None)]


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from('"*^:()-+{}\0')))
def test_a_query_is_only_text(noise):
    store = add(Store(None), {"a": "owl", "b": "not near"})
    assert {id_ for id_, *_ in found(store, f'{noise} "owl* NOT')} == {"a", "b"}


def test_a_text_too_long_for_a_posting_keeps_its_proportions():
    store = add(Store(None), {"long": "owl " + "tide " * 70_000, "short": "owl tide"})
    assert [id_ for id_, *_ in found(store, "owl")] == ["short", "long"]
    assert [id_ for id_, *_ in found(store, "tide")] == ["long", "short"]


def test_indexing_gives_every_page_of_the_layout_its_place(load):
    frames = encoded(noise(40, 40), "TIFF", save_all=True, append_images=[noise(40, 40, 1)])
    deck = pdf(["one", "", "three", "four", "five", "the ferry"])
    documents = {"deck": deck, "copy": deck, "photo": noise(40, 40), "fax": frames, "list": ["owls", pdf(["moth"])]}
    reranker = load(max_pixels=8192)
    reranker.index(documents)
    store = reranker.engine.store
    assert found(store, "ferry") == [("copy", 0, 6), ("deck", 0, 6)]
    assert found(store, "owl moths") == [("list", None, None), ("list", 1, 1)]
    textless = [("copy", 0, 2), ("deck", 0, 2), ("photo", None, None), ("fax", 0, 1), ("fax", 0, 2)]
    assert [hit[:3] for hit in store.text.textless(9).pages] == textless
    assert (len(store.text.textless(2).pages), store.text.textless(2).count) == (2, 5)
    for candidate in reranker.engine.corpus.stored(list(documents)):
        pages = page_texts(source(documents[candidate.id]))
        assert [page[:2] for page in pages] == [(own.item, own.page) for own in candidate.outline.layout.sections]
        assert all(text_of_page(source(documents[candidate.id]), item, page) == text for item, page, text in pages)


def test_a_forms_values_and_broken_words_are_text():
    field = "<< /Subtype /Widget /FT /Tx /T (a) /V (Lovelace) /Rect [10 100 210 120] >>"
    store = add(Store(None), {"form": one_page_pdf(annotations=[field]), "prose": pdf(["the break-\nfast room"])})
    assert found(store, "lovelace") == [("form", 0, 1)]
    assert found(store, "breakfast") == [("prose", 0, 1)]


@pytest.mark.parametrize("change", ["delete", "replace"])
def test_deleted_words_leave_the_file(tmp_path, change):
    store = add(Store(tmp_path), {str(number): f"owl w{number}" for number in range(300)})
    secret = " ".join(f"secret{number}" for number in range(300))
    add(store, {"secret": f"owl {secret}"})

    def traces():
        data = b"".join(path.read_bytes() for path in tmp_path.glob("catalogue*"))
        return sum(term.to_bytes(8, "little") in data for term in count_terms(secret))

    assert traces() > 290  # a few span two of the file's pages
    store.delete(["secret"]) if change == "delete" else add(store, {"secret": "owl"})
    assert traces() == 0
    assert not store.catalogue.lookup("SELECT key FROM postings WHERE key IN", list(count_terms(secret)))
    assert len(store.text.search("owl", 999)) == 300 + (change == "replace")


@pytest.mark.slow
def test_a_full_disk_lets_go_of_a_documents_words_too(visit, tmp_path):
    """Its postings lie on more of the file's pages than the log has room for."""
    words = [f"w{number}" for number in range(120_000)]
    store = add(Store(tmp_path / "store"), {"big": " ".join(words), "small": "w1 owl"})
    store.catalogue.close()
    (disk := tmp_path / "disk").mkdir()
    printed = visit("search_after_a_full_disk", store.folder, disk, mount=f"mount -t tmpfs -o size=12m none {disk}")
    assert json.loads(printed) == [["small"], 2]


def test_a_damaged_source_counts_as_textless_until_it_is_mended(tmp_path):
    store = Store(tmp_path)
    store.add([Addition("a", source("owl"), None)], "", [], replace=False)
    with closing(sqlite3.connect(tmp_path / "catalogue.sqlite")) as database, database:
        database.execute("UPDATE items SET data = x'00'")
    assert (found(store, "owl"), store.text.textless(1).count) == ([], 1)
    store.add([Addition("a", source("owl"), None)], "", [], replace=False)
    assert (found(store, "owl"), store.text.textless(1).count) == ([("a", None, None)], 0)


def answers(store):
    hits = [list(hit) for hit in store.text.search("ferry", 10)]
    return [hits, store.text.textless(0).count, [own.id for own in store.listing()]]


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_store_answers_as_a_new_one(released, version):
    old = Store(released(version))
    assert not old.catalogue.query("SELECT * FROM pages"), "opening it reads no source"
    new = add(
        Store(None),
        {id_: old.catalogue.source(key) for id_, key in sorted(old.catalogue.documents(), key=itemgetter(1))},
    )
    assert answers(old) == answers(new)
    assert answers(old)[0]


def test_reading_an_old_stores_text_goes_on_after_a_kill(released, visit):
    visit("killed_while_reading_text", killed := released(1, "killed"), "2")
    store = Store(killed)
    assert store.catalogue.query("SELECT COUNT(DISTINCT source) FROM pages") == [(2,)]
    assert answers(store) == answers(Store(released(1)))


def test_a_read_only_store_is_searched_in_any_format(released, visit, tmp_path):
    stores = [released(1, "all/1"), released(2, "all/2"), released(2, "all/unread")]
    Store(stores[-1]).catalogue.close()
    mount = f"mount --bind -o ro {tmp_path}/all {tmp_path}/all"
    printed = visit("search", "ferry", *stores, mount=mount).splitlines()
    expected = [[*answers(Store(store)), version] for store, version in zip(stores, (1, 2, FORMAT), strict=True)]
    assert list(map(json.loads, printed)) == expected


def test_a_read_only_view_follows_a_deletion(released, visit, tmp_path):
    ids = [id_ for id_, *_ in found(Store(released(1, "twin")), "ferry")]
    store = released(1)
    (view := tmp_path / "view").mkdir()
    printed = visit("follow_search", store, view, "ferry", ids[0], mount=f"mount --bind -o ro {store} {view}")
    before, after = json.loads(printed)
    assert (before, set(after)) == (ids, set(ids) - {ids[0]})


@pytest.mark.slow
def test_a_large_store_of_format_2(tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalogue.sqlite")) as database, database:
        for step in STEPS[:2]:
            step(database, None)
        database.execute("PRAGMA user_version = 2")
        for number in range(20_000):
            own = source(f"the ferry w{number} leaves at {number % 24}")
            database.execute("INSERT INTO documents VALUES (?, ?)", (str(number), own.key))
            database.execute("INSERT INTO items VALUES (?, 0, 'text', ?)", (own.key, zlib.compress(own.items[0].data)))
    with closing(sqlite3.connect(tmp_path / "catalogue.sqlite")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    stores = [Store(tmp_path) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        deleting = pool.submit(stores[0].delete, ["7"])
        answered = list(pool.map(lambda store: found(store, "ferry w19999")[0], stores))
    deleting.result()
    assert answered == [("19999", None, None)] * 3
    assert stores[0].catalogue.query("SELECT COUNT(*) FROM pages") == [(19_999,)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["xquad-en", "xquad-zh", "xquad-ar"])
def test_real_questions_find_their_paragraphs(name):
    folder = real_data(f"data/{name}")
    store = add(Store(None), dict(DocumentFiles(folder)))
    queries = read_queries(folder / "queries.jsonl")
    qrels = read_qrels(folder / "qrels" / "test.tsv")
    hits = [any(hit.id in judged for hit in store.text.search(queries[id_], 10)) for id_, judged in qrels.items()]
    print(name, sum(hits) / len(hits))
    assert sum(hits) / len(hits) > 0.95


def test_what_was_indexed_without_a_stemmer_is_found_once_there_is_one(load, monkeypatch):
    reranker = load()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "Stemmer", None)
        reranker.index({"a": "unheard zebras", "b": "other words"})
        reranker.warm_up()
    assert [result.id for result in reranker.search("zebra")] == ["a"]
