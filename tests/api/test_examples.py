import runpy
import sys
from functools import partial
from pathlib import Path

from PIL import Image

import skimrank
from files import pdf

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_examples_go_from_a_folder_to_its_pages(smol, tmp_path, monkeypatch, capsys):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "deck.pdf").write_bytes(pdf(["owls hunt", "the ferry fare"]))
    (tmp_path / "questions.tsv").write_text("question\tfile\tpages\nferry?\tdeck.pdf\t2\nowls?\tdeck.pdf\t2\n")
    monkeypatch.chdir(tmp_path)
    tiny = partial(skimrank.Reranker, smol, max_pixels=512**2)
    monkeypatch.setattr(skimrank, "Reranker", lambda _, **settings: tiny(**settings))

    def run(name, argument):
        monkeypatch.setattr(sys, "argv", [name, "docs", argument])
        runpy.run_path(EXAMPLES / name)
        return capsys.readouterr().out

    assert run("best_pages.py", "ferry?") == "best-1.png: deck.pdf, page 2\n"
    with Image.open("best-1.png") as image:
        assert image.width == 1600
    assert "search: of 2, 1 first and 1 among the best three" in run("count_found.py", "questions.tsv")
