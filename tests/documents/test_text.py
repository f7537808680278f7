import hashlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from pages import QWEN, SMOL, pages, planned, same
from skimrank_engine.documents import fonts, typesetting
from skimrank_engine.documents.drawing import _visual_order
from skimrank_engine.documents.typesetting import lines

TEXT = "The harbour ferry leaves pier two every twenty minutes, and a single ticket costs four euros. " * 3


@pytest.fixture
def font_path(monkeypatch):
    def forget():
        for cached in (fonts.installed, fonts.installed_digest, fonts.fallback_for, typesetting._shape):
            cached.cache_clear()

    yield lambda folder: (monkeypatch.setenv("SKIMRANK_FONT_PATH", str(folder)), forget())
    forget()


def needs_font(character):
    if not (font := fonts.fallback_for(character)):
        pytest.skip(f"no installed font has {character}")
    return font


def test_a_page_is_896_wide_and_as_tall_as_its_lines_rounded_to_32():
    (page,) = pages(TEXT)
    assert page.shape == (64, 896, 3)
    assert (page[:16].min(), page[50:].min()) == (0, 255)
    assert page[:, :3].min() < 255, "there is no margin"


def test_a_word_is_drawn_as_pillow_draws_roboto_at_16_pixels():
    want = Image.new("L", (896, 32), 255)
    font = ImageFont.truetype(fonts.ROBOTO, 16, layout_engine=ImageFont.Layout.BASIC)
    ImageDraw.Draw(want).text((0, 13), "Harbour", 0, font, anchor="ls")
    assert np.array_equal(pages("Harbour")[0][..., 0], want)


def test_font_size_and_spacing_change_the_height():
    formats = replace(QWEN, font_size=10), QWEN, replace(QWEN, font_size=14), replace(QWEN, line_spacing=2)
    heights = [len(pages(TEXT * 5, page)[0]) for page in formats]
    assert heights == sorted(set(heights))


def test_overflow_goes_onto_further_pages():
    overflow = len(list(lines(TEXT * 30, 16, 896))) - 896 // 16
    assert [page.shape[0] for page in pages(TEXT * 30)] == [896, (overflow + 1) // 2 * 32]
    assert {page.shape for page in pages(TEXT * 30, SMOL)} == {(512, 512, 3)}


def test_whitespace_and_composition_do_not_matter():
    assert same(pages("\n caf\u0065\u0301 \t\r\n au\u00a0 la\u200bit "), pages("café au lait"))


def test_accents_on_the_first_line_are_not_cut_off():
    assert not same(pages("Ê"), pages("É"))


def test_pixels_are_the_same_in_another_process():
    program = f"import hashlib, pages; print(hashlib.sha256(pages.pages({TEXT!r})[0]).hexdigest())"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True)
    pages("other words first, to fill the caches: ferry, pier")
    assert printed.strip() == hashlib.sha256(pages(TEXT)[0]).hexdigest()


@given(st.lists(st.text("abWi.é1", min_size=1, max_size=9) | st.sampled_from([" ", "\n ", "W" * 70, "il" * 450])))
def test_lines_fit_lose_nothing_and_can_be_set_again_from_any_start(pieces):
    text = "".join(pieces)
    typeset = list(lines(text, 16, 300))
    assert all(sum(run.width for run in line.runs) <= 300 for line in typeset)
    assert "".join(run.text for line in typeset for run in line.runs).replace(" ", "") == "".join(text.split())
    for first in range(len(typeset)):
        page = typeset[first : first + 3]
        assert [line.runs for line in lines(text[page[0].start : page[-1].end], 16, 300)] == [
            line.runs for line in page
        ]


@pytest.mark.parametrize(("first", "second"), [("东京", "大阪"), ("سلام", "كتاب"), ("नमक", "कमल"), ("😀", "😢")])
def test_other_scripts_are_drawn_apart_or_go_in_as_tokens(first, second):
    _, plan = planned(first)
    if plan.text_as == "pixels":
        assert not same(pages(first), pages(second))
    else:
        assert (plan.sections[0].text, plan.sections[0].sheets, len(plan.warnings)) == (first, [], 1)


def test_arabic_is_joined_and_runs_from_the_right():
    font = ImageFont.truetype(needs_font("س"), 16)
    ((run,),) = (line.runs for line in lines("سلسل", 16, 896))
    assert run.width < sum(map(font.getlength, "سلسل"))
    assert pages("سلام")[0][:, :800].min() == 255
    (line,) = lines("سلام New York 12 كتاب", 16, 896)
    order = [run.text for run, _ in _visual_order(line.runs, right_to_left=True) if run.text != " "]
    assert order == ["كتاب", "New", "York", "12", "سلام"]


def test_with_no_font_the_text_goes_in_as_tokens_and_the_result_says_so(load, font_path, tmp_path):
    font_path(tmp_path)
    by_index = sorted(load(text_as="pixels").rank("where?", ["东京", "大阪", "Oslo"]), key=lambda result: result.index)
    assert [result.text_as for result in by_index] == ["tokens", "tokens", "pixels"]
    assert "U+4E1C" in by_index[0].warnings[0]
    assert [r.logit for r in by_index[:2]] == pytest.approx(load().score("where?", ["东京", "大阪"]), abs=1e-4)


def test_a_font_installed_later_is_used(load, font_path, tmp_path):
    font, store = needs_font("东"), tmp_path / "store"
    want = load(text_as="pixels").score("where?", ["东京"])
    font_path(tmp_path / "none")
    load(text_as="pixels", store=store).index({"a": "东京"})
    font_path(font.parent)
    assert load(text_as="pixels", store=store).score("where?", ids=["a"]) == want


@pytest.mark.parametrize(
    ("rare", "drawn"),
    [
        ("✅", "[white heavy check mark]"),
        ("❤\ufe0f", "[heavy black heart]"),
        ("\uf0b7", "[U+F0B7]"),
        ("东", "[cjk unified ideograph-4e1c]"),
        ("𝐀", "A"),
        ("a\u20dd", "a[combining enclosing circle]"),
    ],
)
def test_a_rare_character_with_no_font_is_spelled_out(font_path, tmp_path, rare, drawn):
    font_path(tmp_path)
    text = f"The ferry leaves on time {rare} today"
    _, plan = planned(text)
    assert (plan.text_as, plan.uses_installed_fonts, len(plan.warnings)) == ("pixels", True, 1)
    (line,) = lines(text, 16, 896)
    assert "".join(run.text for run in line.runs) == text.replace(rare, drawn)
    assert not same(pages(text), pages(text.replace(rare, "")))


def test_offsets_refer_to_the_users_text_and_a_page_with_names_is_set_alone(font_path, tmp_path):
    font_path(tmp_path)
    text = " ".join(f"item{number}{'✅' * (number % 9)}" for number in range(120))
    sheets = planned(text, SMOL)[1].sections[0].sheets
    assert len(sheets) > 2
    assert "".join(text[sheet.start : sheet.end] for sheet in sheets).replace(" ", "") == text.replace(" ", "")
    alone = [line.runs for sheet in sheets for line in lines(text[sheet.start : sheet.end], 16, 512)]
    assert alone == [line.runs for line in lines(text, 16, 512)]
    assert all(sum(run.width for run in runs) <= 512 for runs in alone)


def test_a_passage_in_a_script_with_no_font_is_not_spelled_out(font_path, tmp_path):
    font_path(tmp_path)
    assert planned(TEXT * 9 + "渡轮每二十分钟从二号码头出发，单程票价四欧元")[1].text_as == "tokens"
    assert planned("✅🎉")[1].text_as == "pixels"
