"""What the commands show of users' names, and of where a score came from."""

import re

import pytest

from skimrank import Part, Result
from skimrank.cli.results import _where

NAME = "a\x1b[2J\x9b\u202e\n1  0.9999  forged"


def assert_harmless(ran):
    shown = ran.out + ran.err
    assert "forged" in shown
    assert not re.search(r"[\x1b\x9b\u202e]|^\s*1  0\.9999", shown, re.MULTILINE)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".txt", b"ferry"),
        (".txt", b"caf\xe9 au lait"),
        (".png", b"torn"),
        (".csv", b"id,text\n1,a,b"),
        (".parquet", b""),
    ],
)
def test_a_files_name_never_reaches_the_terminal_raw(cli, qwen, tmp_path, suffix, content):
    (file := tmp_path / f"{NAME}{suffix}").write_bytes(content)
    store = "--store", tmp_path / NAME
    assert_harmless(cli("rank", "ferry", file, "--model", qwen))
    assert_harmless(cli("index", file, "--model", qwen, *store))
    assert_harmless(cli("store", "info", *store))


def test_a_tables_ids_never_reach_the_terminal_raw(cli, qwen, tmp_path):
    (table := tmp_path / "t.csv").write_text(f'id,text\n"{NAME}",ferry\n')
    assert_harmless(cli("rank", "ferry", table, "--model", qwen))
    assert_harmless(cli("index", table, "--model", qwen, "--store", tmp_path / "store"))
    assert_harmless(cli("store", "delete", NAME, "--store", tmp_path / "store"))


def test_a_folders_name_never_reaches_the_terminal_raw(cli, qwen, tmp_path):
    (folder := tmp_path / NAME).mkdir()
    (folder / "corpus.csv").write_text("id,text\na,ferry\nb,owl\n")
    (folder / "queries.csv").write_text("id,text\nq,ferry\n")
    (folder / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\nq\ta\t1\n")
    for ran in (
        cli("eval", folder, "--mode", "none", "--output", tmp_path / "eval"),
        cli("render", folder, "--model", qwen, "--output", folder / "pages"),
    ):
        assert ran.status == 0, ran.err
        assert_harmless(ran)


@pytest.mark.parametrize(
    ("page", "box", "shown"),
    [(None, (0, 0.25, 1, 0.4), "25%-40% down"), (2, (0.5, 0, 1, 1), "page 2, 50%-100% across"), (2, None, "page 2")],
)
def test_rank_says_where_the_best_window_lies(page, box, shown):
    parts = [Part(0.0, None, page, None, None, box)]
    assert _where(Result(0, None, 0.5, 0.0, False, "exact", 0, parts, None, (), 1)) == shown


def test_rank_tells_apart_files_of_one_name(cli, qwen, tmp_path):
    for year in ("2023", "2024"):
        (tmp_path / year).mkdir()
        (tmp_path / year / "report.txt").write_text(year)
    shown = cli("rank", "ferry", tmp_path / "2023", tmp_path / "2024", "--model", qwen).out
    assert "2023/report.txt" in shown
    assert "2024/report.txt" in shown
