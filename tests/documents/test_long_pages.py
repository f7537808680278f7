"""Very tall and wide pages, and the cost of long files."""

import pickle
import subprocess
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin, TiffImagePlugin

from files import encoded, noise, one_page_pdf, scanned_pdf
from pages import QWEN, SMOL, keeps_its_plain_key, pages, planned, same, sheets_of
from skimrank import Limits, SkimrankError
from skimrank_engine.documents import plan
from skimrank_engine.scoring import encoding

SMALL = {"max_pixels": 128 * 128, "batch_tokens": 64}  # a batch for each page


def counted(monkeypatch, owner, name):
    """The arguments of each call."""
    calls, original = [], getattr(owner, name)

    def spy(*arguments):
        calls.append(arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, spy)
    return calls


@pytest.mark.parametrize("page", [QWEN, SMOL])
@pytest.mark.parametrize(
    "size", [(2480, 3508), (1920, 1080), (8064, 6048), (1170, 2532), (904, 2316), (3440, 1440), (728, 90), (2118, 16)]
)
def test_ordinary_pages_are_whole(page, size):
    document = encoded(Image.new("1", size), "TIFF", compression="group4")
    assert keeps_its_plain_key(document, page)
    assert [sheet.size for sheet in sheets_of(document, page)] == [page.fit_image(*size)]


@given(
    st.integers(1, 5000),
    st.floats(1, 300),
    st.booleans(),
    st.sampled_from([QWEN, SMOL, replace(QWEN, max_pixels=4096), replace(SMOL, max_pixels=2 * 512**2)]),
)
def test_windows_overlap_cover_the_page_and_fit_the_budget(short, ratio, wide, page):
    size = (round(short * ratio), short) if wide else (short, round(short * ratio))
    for views in (list(page.image_views(*size)), list(page.page_views(*size))):
        assert all(0 < np.prod(page.canvas(view.size)) <= page.max_pixels for view in views)
        spans = [(view.box or (0, 0, 1, 1))[not wide :: 2] for view in views]
        assert (spans[0][0], spans[-1][1]) == (0, 1)
        for (start, end), (following, _) in pairwise(spans):
            assert start < following < end - (end - start) / 10


@pytest.mark.parametrize("wide", [False, True])
def test_a_window_shows_its_box_at_the_images_own_scale(wide):
    image = noise(*(320, 9000)[:: -1 if wide else 1])
    sheets = sheets_of(image)
    assert len(sheets) == 3
    for sheet, drawn in zip(sheets, pages(image), strict=True):
        region = np.round(np.multiply(sheet.box, image.size * 2))
        assert np.abs(drawn.astype(int) - image.crop(tuple(region))).max() <= 1


def test_a_screenshots_text_stays_legible():
    capture = encoded(Image.new("1", (1280, 16000)))
    for page in (QWEN, SMOL):
        assert min(sheet.width for sheet in sheets_of(capture, page)) >= 1024


@pytest.mark.parametrize(("size", "corner"), [((600, 9000), (100, 2250)), ((9000, 600), (6750, 100))])
def test_a_long_pdf_pages_windows_show_what_their_boxes_hold(size, corner):
    document = one_page_pdf(f"{corner[0]} {corner[1]} 10 10 re f", size)
    mark = np.array([(corner[0] + 5) / size[0], 1 - (corner[1] + 5) / size[1]])
    assert {section.page for section in planned(document)[1].sections} == {1}
    found = []
    for sheet, drawn in zip(sheets_of(document), pages(document), strict=True):
        if len(ink := np.argwhere(drawn[..., 0] < 128)):
            start, end = np.reshape(sheet.box, (2, 2))
            found.append(start + (end - start) * ink.mean(axis=0)[::-1] / sheet.size)
            assert len(ink) > 17 * 17
    assert found
    assert np.abs((np.array(found) - mark) * size).max() < 1


def test_the_result_says_where_the_best_window_lies(load, tmp_path):
    image, reranker = noise(128, 800), load(store=tmp_path, **SMALL)
    reranker.index({"tall": image})
    (result,) = load(store=tmp_path, **SMALL).rank("what?", ids=["tall"])
    crops = [image.crop(tuple(np.round(np.multiply(part.box, image.size * 2)))) for part in result.parts]
    logits = reranker.score("what?", crops)
    assert len(logits) == 7
    assert [part.logit for part in result.parts] == pytest.approx(logits, abs=1e-3)
    assert (result.box, result.page, result.truncated) == (result.parts[np.argmax(logits)].box, None, False)
    assert reranker.rank("what?", [noise(64, 64)])[0].box is None


def test_windows_count_as_pages(load):
    with pytest.raises(SkimrankError, match="pages is over the limit of 3"):
        load(limits=Limits(pages=3), **SMALL).score("what?", [noise(128, 800)])
    with pytest.raises(SkimrankError, match="pages is over the limit"):
        planned(one_page_pdf(size=(400, 10**9)))


def test_a_tall_image_is_decoded_once_for_all_its_windows(load, monkeypatch):
    document = encoded(noise(128, 2000, 7))
    decodes = counted(monkeypatch, PngImagePlugin.PngImageFile, "load_end")
    assert len(load(**SMALL).rank("what?", [document])[0].parts) > 10
    assert len(decodes) <= 2, "once for its tags, which may follow the pixels, and once to be drawn"


def test_a_pdf_is_not_sent_for_each_batch(load, monkeypatch):
    document = scanned_pdf(60, 100)
    calls = counted(monkeypatch, plan, "in_worker")
    load(**SMALL).index({"scan": document})
    assert len(calls) >= 60
    assert sum(len(pickle.dumps(call)) for call in calls) < 12 * len(document)


def test_a_long_file_among_many_documents_is_not_sent_for_each_batch(load, monkeypatch):
    document = scanned_pdf(20, 340)
    calls = counted(monkeypatch, encoding, "outcomes")
    reranker = load(**SMALL)
    reranker.index({"scan": document, "photo": noise(64, 64)} | {str(number): "text" for number in range(200)})
    sent = [source.size for _, batch, bulk in calls if bulk for source, *_ in batch]
    assert 0 < sum(sent) < len(document)
    assert reranker.score("what?", ids=["scan"]) == pytest.approx(load(**SMALL).score("what?", [document]), abs=1e-4)


def test_a_pdf_that_is_kept_open_makes_no_noise_at_exit():
    program = (
        "import files; from skimrank_engine.documents import geometry, pdf; "
        "pdf.rasterise('key', files.pdf(['text']), [(0, geometry.View((8, 8)))])"
    )
    ran = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True)
    assert (ran.returncode, ran.stderr) == (0, b"")


def test_a_tiffs_frames_are_not_walked_for_each_batch(load, monkeypatch):
    frames = [noise(128, 128, seed) for seed in range(80)]
    document = encoded(frames[0], "TIFF", save_all=True, append_images=frames[1:])
    reads = counted(monkeypatch, TiffImagePlugin.ImageFileDirectory_v2, "load")
    load(**SMALL).index({"fax": document})
    assert len(reads) < 15 * len(frames)


@pytest.mark.parametrize("kind", ["pdf", "text"])
def test_a_stored_source_is_read_once_for_a_request(load, tmp_path, monkeypatch, kind):
    document = scanned_pdf(12, 40) if kind == "pdf" else "ferry " * 4000
    settings = {"text_as": "pixels", "batch_tokens": 64, "max_pixels": 128 * 128}
    load(store=tmp_path, **settings).index({"long": document})
    reranker = load(store=tmp_path, visual_tokens="int8", **settings)
    reads = counted(monkeypatch, reranker.engine.corpus, "stored_source")
    reranker.score("what?", ids=["long"])
    assert len(reads) == 1


def test_pages_drawn_apart_and_out_of_order_are_the_same():
    document = scanned_pdf(4, 40)
    source, sheets = planned(document)[0], sheets_of(document)
    apart = [np.asarray(plan.draw_sheets(source, [sheet], QWEN)[0]) for sheet in reversed(sheets)]
    assert same(apart[::-1], pages(document + b"\n"))


def test_what_was_kept_open_is_let_go(monkeypatch):
    from skimrank_engine.documents import recent

    monkeypatch.setattr(recent, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(recent, "_shelf", recent._Shelf())
    with recent.kept("key", lambda: "document", len), recent.kept("other", lambda: "document", len):
        pass
    deadline = time.monotonic() + 30
    while recent._shelf._slots.used:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    with recent.kept("key", lambda: "opened again", len) as value:
        assert value == "opened again"
