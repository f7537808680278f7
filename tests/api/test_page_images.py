import io
import json
import random

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from files import encoded, noise, pdf
from skimrank import Limits, Reranker, SkimrankError, UnknownIdError
from skimrank_bench.random_model import random_text
from skimrank_engine.documents.source import Item, Source
from skimrank_engine.scoring.options import PageOptions
from skimrank_engine.workflows.pages import read_page

QUERY = "ferry fare?"
DECK = pdf(["owls hunt", "a ferry\nticket", "bread"], size=(288, 144))
FRAMES = [noise(64, 64), noise(64, 96, 1)]
LONG = random_text(9000, random.Random(0))
DOCUMENTS = {
    "deck": DECK,
    "turned": pdf(["sideways"], size=(288, 144), rotate=90),
    "fax": encoded(FRAMES[0], "TIFF", save_all=True, append_images=FRAMES[1:]),
    "photo": ["a caption", FRAMES[1]],
    "note": "A ticket costs 4 euros.",
    "both": ["a cover note", DECK, pdf(["another file"])],
    "long": LONG,
}
SETTINGS = {"dtype": "float32", "max_pixels": 96 * 96}


@pytest.fixture(scope="module")
def reranker(qwen, tmp_path_factory):
    limits = Limits(pixels=20_000_000)
    with Reranker(qwen, store=tmp_path_factory.mktemp("paged"), limits=limits, **SETTINGS) as reranker:
        reranker.index(DOCUMENTS)
        yield reranker


def test_a_pdfs_page_is_drawn_at_the_size_asked_for(reranker):
    page = reranker.page("deck", 2, size=1152)
    assert (page.id, page.number, page.text, page.image.mode) == ("deck", 2, "a ferry\nticket", "RGB")
    with pypdfium2.PdfDocument(DECK) as document:
        np.testing.assert_array_equal(page.image, document[1].render(scale=4).to_pil().convert("RGB"))
    assert reranker.page("deck", 2).image.size == (600, 300)
    assert reranker.page("deck#page=2", size=1152) == page
    assert reranker.page("turned", 1, size=200).image.size == (100, 200)


def test_an_image_comes_back_as_it_was(reranker):
    np.testing.assert_array_equal(reranker.page("fax", 2).image, FRAMES[1])
    page = reranker.page("photo", 1, size=192)
    assert (page.number, page.text, page.image.size) == (None, "a caption", (128, 192))


def test_a_text_is_typeset(reranker):
    page = reranker.page("note", size=640)
    assert (page.number, page.text, page.truncated, page.image.width) == (None, DOCUMENTS["note"], False, 640)
    assert np.asarray(page.image).min() < 128
    long = reranker.page("long")
    assert (long.text, long.truncated) == (LONG, True)


def test_a_sheet_keeps_its_rows_and_a_long_one_is_shown_from_the_best_window():
    def drawn(rows, start=None):
        sheet = Source((Item("pages", "\n".join(rows).encode()),))
        return read_page("book", sheet, PageOptions(1, start=start), Limits())

    rows = [f"row | {number:03}" for number in range(305)]
    assert drawn(rows[:3]).image.height > drawn(rows[:2]).image.height
    late = drawn(rows, start=len("row | 000\n") * 302 + 4)
    assert (late.text.splitlines(), late.truncated) == (rows, True)
    np.testing.assert_array_equal(late.image, drawn(rows[302:]).image)


def test_every_result_leads_to_its_page(reranker):
    ranking = reranker.rank(QUERY, ids=["both", "photo", "fax"], per_page=True)
    texts = sorted(reranker.page(result, size=32).text for result in ranking)
    assert texts == ["", "", "a caption", "a cover note", "a ferry\nticket", "another file", "bread", "owls hunt"]
    (cut,) = reranker.rank(QUERY, ids=["long"], max_document_tokens=20)
    assert reranker.page(cut).text == LONG[: cut.parts[0].end]
    with pytest.raises(SkimrankError, match="came with the query"):
        reranker.page(reranker.rank(QUERY, ["text"])[0])


def test_a_page_that_two_files_of_a_document_have_needs_its_item(reranker):
    assert reranker.page("both", 3).text == "bread"
    assert reranker.page("both", 1, item=2).text == "another file"
    with pytest.raises(SkimrankError, match=r"'both' has a page 1 in each of its items \[1, 2\]"):
        reranker.page("both", 1)


@pytest.mark.parametrize(
    ("place", "options", "error", "message"),
    [
        (("gone", 1), {}, UnknownIdError, "unknown id: 'gone'"),
        (("deck", 4), {}, UnknownIdError, "'deck' has no page 4; its last is page 3"),
        (("note", 2), {}, UnknownIdError, "'note' has no page 2; its last is page 1"),
        (("deck", 1), {"item": 1}, UnknownIdError, "'deck' has no item 1"),
        (("deck", 0), {}, SkimrankError, "a page must be at least 1"),
        (("deck", "1"), {}, SkimrankError, "a page must be a whole number"),
        (("deck", 1), {"size": 0}, SkimrankError, "size must be between 1"),
        (("deck", 1), {"size": 8000}, SkimrankError, "'deck': 32,000,000 pixels is over the limit"),
    ],
)
def test_a_page_that_cannot_be_given_is_refused(reranker, place, options, error, message):
    with pytest.raises(error, match=message):
        reranker.page(*place, **options)


def test_render_writes_a_page_of_a_file_or_of_the_store_with_no_model(reranker, cli, tmp_path):
    (deck := tmp_path / "deck").with_suffix(".pdf").write_bytes(DECK)
    store = reranker.engine.settings.store
    ways = [(f"{deck}.pdf", "--page", 2), (f"{deck}.pdf#page=2",), ("--store", store, "--id", "deck#page=2")]
    for number, way in enumerate([*ways, ("--store", store, "--id", "deck", "--page", 2)]):
        assert cli("render", *way, "--size", 500, "-o", tmp_path / str(number)).status == 0
        (written,) = (tmp_path / str(number)).iterdir()
        assert written.name.endswith("-002.png")
        image = Image.open(io.BytesIO(written.read_bytes()))
        np.testing.assert_array_equal(image, reranker.page("deck", 2, size=500).image)
    assert "deck.pdf has no page 9" in cli("render", f"{deck}.pdf", "--page", 9, "-o", tmp_path).err


def test_rank_takes_and_gives_pages_on_the_command_line(reranker, cli, qwen, tmp_path):
    (deck := tmp_path / "deck.pdf").write_bytes(DECK)
    flags = "--model", qwen, "--dtype", "float32", "--max-pixels", 96 * 96, "--json"
    want = [(r.page, pytest.approx(r.logit, abs=1e-4)) for r in reranker.rank(QUERY, ids=["deck"], per_page=True)]

    def pages(ran, name):
        rows = json.loads(ran.out)
        assert {row["id"] for row in rows} == {name}
        return [(row["page"], row["logit"]) for row in rows]

    assert pages(cli("rank", QUERY, deck, "--per-page", *flags), "deck.pdf") == want
    assert pages(cli("rank", QUERY, *(f"{deck}#page={page}" for page in (3, 1, 2)), *flags), "deck.pdf") == want
    ids = [f"--id=deck#page={page}" for page in (1, 2, 3, 4)]
    ran = cli("rank", QUERY, "--store", reranker.engine.settings.store, *ids, "--skip-unknown", *flags)
    assert pages(ran, "deck") == want
    assert "skipped an unknown id: deck#page=4" in ran.err
