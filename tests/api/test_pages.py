import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from files import encoded, noise, pdf
from readouts import with_margin_readout
from skimrank import Limits, Reranker, SkimrankError, UnknownIdError, read_run
from skimrank_bench.random_model import random_text
from skimrank_engine.base.page_ids import page_id, pick_ids
from skimrank_engine.engine import RankOptions
from skimrank_engine.pairs.allowance import Allowance, TooLargeError
from skimrank_engine.pairs.layout import Layout, Section
from skimrank_engine.pairs.outline import Outline

QUERY = "ferry fare?"
DECK = pdf(["owls hunt", "a ferry ticket", "bread and salt", "tide tables"])
FAX = encoded(noise(64, 64), "TIFF", save_all=True, append_images=[noise(64, 96, 1)])
DOCUMENTS = {
    "deck": DECK,
    "fax": FAX,
    "note": "a ticket costs 4 euros",
    "photo": noise(64, 64, 2),
    "report": ["a caption", pdf(["first", "second"])],
}
MODES = ["exact", "fast", "cascade"]
SETTINGS = {"dtype": "float32", "max_pixels": 96 * 96}


@pytest.fixture(scope="module", params=["query-first", "document-first"])
def reranker(qwen, request):
    with Reranker(qwen, order=request.param, **SETTINGS) as reranker:
        with_margin_readout(reranker).index(DOCUMENTS)
        yield reranker


def derived_tokens(reranker):
    (activity,) = reranker.engine.activity()
    return [activity.stages[name].tokens.total for name in ("encode", "prefix")]


def places(ranking):
    return [(result.id, result.page) for result in ranking]


@pytest.mark.parametrize("mode", MODES)
def test_a_page_has_the_logit_of_its_part_and_nothing_is_encoded_again(reranker, mode):
    whole = {}
    for own in ("exact", "fast"):
        for result in reranker.rank(QUERY, ids=["deck", "fax", "report"], mode=own):
            whole |= {(own, result.id, part.page): part.logit for part in result.parts}
    before = derived_tokens(reranker)

    pages = [("deck", 3), ("fax", 2), ("deck", 1), ("report", 2), ("deck", 4)]
    stored = reranker.rank(QUERY, ids=pages, mode=mode, rescore=2)
    inline = reranker.rank(QUERY, [(DOCUMENTS[id_], page) for id_, page in pages], mode=mode, rescore=2)
    assert places(sorted(stored, key=lambda result: result.index)) == pages
    assert {result.mode for result in stored} == ({"exact", "fast"} if mode == "cascade" else {mode})
    for result in [*stored, *inline]:
        assert len(result.parts) == 1
        assert result.logit == pytest.approx(whole[result.mode, *pages[result.index]], abs=1e-4)
    assert derived_tokens(reranker) == before


@pytest.mark.parametrize("mode", ["exact", "fast"])
def test_per_page_ranks_every_part_of_every_candidate(reranker, mode):
    whole = reranker.rank(QUERY, ids=list(DOCUMENTS), mode=mode)
    want = sorted(((part.logit, result.id, part.page) for result in whole for part in result.parts), reverse=True)
    ranking = reranker.rank(QUERY, ids=list(DOCUMENTS), mode=mode, per_page=True)
    assert places(ranking) == [(id_, page) for _, id_, page in want]
    assert [result.logit for result in ranking] == pytest.approx([logit for logit, _, _ in want], abs=1e-4)
    assert [list(DOCUMENTS)[result.index] for result in ranking] == [result.id for result in ranking]
    assert sum(result.tokens for result in ranking) == sum(result.tokens for result in whole)
    assert places(reranker.rank(QUERY, ids=list(DOCUMENTS), mode=mode, per_page=True, top_k=3)) == places(ranking)[:3]


def test_a_cascade_of_pages_rescores_the_best_pages_and_not_their_documents(reranker):
    def rank(mode):
        return reranker.rank(QUERY, ids=list(DOCUMENTS), mode=mode, per_page=True, rescore=3)

    fast = places(rank("fast"))
    cascade = rank("cascade")
    assert places(cascade)[:3] == [place for place in places(rank("exact")) if place in fast[:3]]
    assert places(cascade)[3:] == fast[3:]
    assert [result.mode for result in cascade] == ["exact"] * 3 + ["fast"] * (len(fast) - 3)
    assert all(np.diff([result.score for result in cascade]) <= 0)


def test_pages_take_their_candidates_retriever_score(reranker):
    ranking = reranker.rank(QUERY, ids=["deck", "fax"], retriever_scores=[1, 9], fusion_weight=0.01, per_page=True)
    assert [result.id for result in ranking] == ["fax"] * 2 + ["deck"] * 4


def test_each_window_of_a_long_text_is_a_result_in_every_mode(load, smol):
    reranker = with_margin_readout(load(smol, order="document-first", text_as="tokens"))
    text = random_text(2500, random.Random(0))
    (whole,) = reranker.rank(QUERY, [text])
    assert len(whole.parts) > 1
    for mode in MODES:
        ranking = reranker.rank(QUERY, [text, "short"], per_page=True, mode=mode, rescore=1)
        spans = sorted((r.parts[0].start, r.parts[0].end) for r in ranking if r.index == 0)
        assert spans == [(part.start, part.end) for part in whole.parts]


def test_a_cut_applies_to_each_page(reranker):
    ranking = reranker.rank(QUERY, ids=["deck"], per_page=True, max_document_tokens=8)
    assert sorted(result.page for result in ranking) == [1, 2, 3, 4]
    assert all(result.truncated for result in ranking)


def test_a_document_with_no_pages_is_its_own_first(reranker):
    whole = reranker.score(QUERY, ids=["note", "photo", "deck"])
    np.testing.assert_array_equal(reranker.score(QUERY, ids=[("note", 1), ("photo", 1), ("deck", None)]), whole)


def test_a_page_may_be_spelled_in_its_id_unless_a_document_has_that_id(load):
    reranker = load(**SETTINGS)
    reranker.index({"deck": DECK, "deck#page=2": "a note about it"})
    ranking = reranker.rank(QUERY, ids=["deck#page=3", "deck#page=2", ["deck", np.int64(2)]])
    assert places(sorted(ranking, key=lambda r: r.index)) == [("deck", 3), ("deck#page=2", None), ("deck", 2)]


@given(st.lists(st.tuples(st.text(min_size=1), st.integers(1, 10**6))))
def test_any_id_survives_being_spelled_with_a_page(pairs):
    ids, pages = pick_ids([page_id(*pair) for pair in pairs], lambda _: ())
    assert list(zip(ids, pages, strict=True)) == pairs


@pytest.mark.parametrize("page", [0, -1, 2.0, "2", True])
def test_a_page_is_a_whole_number_from_one(reranker, page):
    with pytest.raises(SkimrankError, match="id 'deck': a page is a whole number, counted from 1"):
        reranker.rank(QUERY, ids=[("deck", page)], skip_unknown=True)


def test_a_page_that_is_not_there_is_named(reranker):
    with pytest.raises(UnknownIdError, match="'deck' has no page 5; its last is page 4"):
        reranker.rank(QUERY, ids=[("deck", 5)])
    with pytest.raises(UnknownIdError, match="'note' has no page 2; its last is page 1"):
        reranker.rank(QUERY, ids=[("note", 2)])
    with pytest.raises(SkimrankError, match="document 1 has no page 5"):
        reranker.rank(QUERY, ["text", (DECK, 5)], skip_unknown=True)


@pytest.mark.parametrize("mode", MODES)
def test_unknown_ids_are_skipped_and_reported(reranker, mode):
    options = {"mode": mode, "rescore": 2}
    ids = ["gone", ("deck", 2), ("deck", 9), "note", "gone#page=1", "fax"]
    ranking = reranker.rank(QUERY, ids=ids, retriever_scores=[9, 1, 9, 2, 9, 4], skip_unknown=True, **options)
    known = reranker.rank(QUERY, ids=ids[1::2], retriever_scores=[1, 2, 4], **options)
    assert ranking.unknown == ids[::2]
    assert [(r.index, r.score) for r in ranking] == [(2 * r.index + 1, r.score) for r in known]
    nothing = reranker.rank(QUERY, ids=["gone"], skip_unknown=True, **options)
    assert (nothing, nothing.unknown, known.unknown) == ([], ["gone"], [])


def test_limits_count_only_the_pages_asked_for(reranker, load):
    for documents, ids in ((None, [("deck", 1), ("deck", 4)]), ([(DECK, 1), (DECK, 4)], None)):
        allowance = Allowance(max_pages=2)
        assert len(reranker.engine.rank(QUERY, documents, ids, RankOptions(), allowance)) == allowance.pages == 2
    with pytest.raises(TooLargeError):
        reranker.engine.rank(QUERY, None, ["deck"], RankOptions(per_page=True), Allowance(max_pages=3))
    strict = load(limits=Limits(pages=2), **SETTINGS)
    assert strict.rank(QUERY, [(DECK, 4)])[0].page == 4
    with pytest.raises(SkimrankError, match="4 pages is over the limit of 2"):
        strict.rank(QUERY, [DECK])


def test_a_file_is_read_once_for_all_its_pages(reranker, tmp_path, monkeypatch):
    (tmp_path / "deck.pdf").write_bytes(DECK)
    reads = []
    monkeypatch.setattr(type(tmp_path), "read_bytes", lambda path: reads.append(path) or DECK)
    ranking = reranker.rank(QUERY, [(tmp_path / "deck.pdf", page) for page in (1, 2, 3)])
    assert len(ranking) == 3
    assert len(reads) == 1


def test_a_text_only_model_scores_a_long_pages_windows_as_in_the_whole_file(load, cli, tmp_path):
    model = tiny.save_model(tmp_path / "model", tiny.text_config("qwen3"))
    chance = random.Random(0)
    long_page = "\n".join(random_text(10, chance) for _ in range(700))
    reranker = load(model)
    reranker.index({"deck": pdf(["owls hunt", long_page, "tide tables", ""], size=(2000, 14000))})
    (whole,) = reranker.rank(QUERY, ids=["deck"])
    for page in (1, 2, 3):
        (result,) = reranker.rank(QUERY, ids=[("deck", page)])
        want = [pytest.approx(part.logit, abs=1e-4) for part in whole.parts if part.page == page]
        assert [part.logit for part in result.parts] == want
        assert (len(want) > 1) == (page == 2)
    assert reranker.page("deck", 3).text == "tide tables"
    found = reranker.search("tides")
    assert (places(found), found.left_out) == ([("deck", 3)], 1)
    (tmp_path / "deck.pdf").write_bytes(DECK)
    assert "it reads only text" in cli("render", tmp_path / "deck.pdf", "--model", model).err


def test_calibration_takes_a_run_of_pages(load, tmp_path):
    reranker = load(**SETTINGS)
    reranker.index(DOCUMENTS)
    ids = [*(f"deck#page={page}" for page in (1, 2, 3, 4)), "fax#page=2", "note"]
    queries = {str(number): random_text(4, random.Random(number)) for number in range(6)}
    lines = [f"{query} Q0 {id_} 0 {score} tag\n" for query in queries for score, id_ in enumerate(ids)]
    (run := tmp_path / "run.trec").write_text("".join(lines))
    qrels = {query: {ids[reranker.score(text, ids=ids).argmax()]: 1} for query, text in queries.items()}
    readout = reranker.calibrate(queries, run=read_run(run), qrels=qrels, depth=4, keep=1.0).readout
    assert readout.fusion_weight > 0.5, "each page has its own margin, and the labels follow the model's"
    assert np.corrcoef(*(reranker.score(queries["0"], ids=ids, mode=mode) for mode in ("fast", "exact")))[0, 1] > 0.9


@pytest.mark.parametrize("is_older_store", [False, True])
def test_a_page_is_unpacked_without_the_rest_of_its_document(load, tmp_path, monkeypatch, is_older_store):
    first = load(store=tmp_path, **SETTINGS)
    first.index(DOCUMENTS)
    ids = [("deck", 3), ("fax", 2), ("deck", 1), ("note", 1)]
    want = first.score(QUERY, ids=ids)
    if is_older_store:
        with first.engine.store.catalogue.transaction() as connection:
            assert connection.execute("DELETE FROM layouts WHERE recipe LIKE '%/%'").rowcount == 8
        mixed = load(store=tmp_path, **SETTINGS).score(QUERY, ids=[*ids, "deck", "photo", "fax"])
        np.testing.assert_allclose(mixed, [*want, *first.score(QUERY, ids=["deck", "photo", "fax"])], atol=1e-4)
    unpacked = []
    from_json = Layout.from_json
    monkeypatch.setattr(Layout, "from_json", lambda data: unpacked.append(from_json(data)) or unpacked[-1])
    reranker = load(store=tmp_path, **SETTINGS)
    for _ in range(2):
        np.testing.assert_array_equal(reranker.score(QUERY, ids=ids), want)
    assert [len(layout.sections) for layout in unpacked] == [1] * 4
    reranker.delete(list(DOCUMENTS))
    assert reranker.engine.store.catalogue.query("SELECT * FROM layouts") == []
    assert reranker.engine.corpus._outlines._kept.used == 0


@given(st.lists(st.integers(1, 400), min_size=2, max_size=4), st.integers(150, 300), st.integers(0, 100))
def test_a_page_of_text_has_the_same_windows_alone(reranker, lengths, text_room, more_room):
    sections = [
        Section([], np.arange(length, dtype=np.int32), np.arange(length + 1, dtype=np.int32), 0, page)
        for page, length in enumerate(lengths, 1)
    ]
    outline = Outline("", Layout(sections, "tokens", (), None), reranker.engine.corpus.windower, 999)
    for room in (text_room + more_room, text_room):
        whole = outline.split(room, text_room)
        alone = [window for page in outline.each_page() for window in page.split(room, text_room)]
        assert [(window.key, window.place) for window in whole] == [(window.key, window.place) for window in alone]
        assert max(map(len, whole)) <= room
