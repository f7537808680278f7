"""No file overwrites another unasked, and none is left stale or stored twice."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import skimrank
from skimrank import DocumentFiles, IndexingError, SkimrankError


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def texts(reranker):
    catalogue = reranker.engine.store.catalogue
    return {id_: catalogue.source(source).items[-1].text for id_, source in catalogue.documents()}


@pytest.fixture
def reranker(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("2023/report.txt", "old")
    write("2024/report.txt", "new")
    return load(store="store")


@pytest.fixture
def index(reranker):
    return lambda *paths, replace=None, **options: reranker.index(
        DocumentFiles(paths, **options), **{"replace": True} if replace else {}
    )


def test_a_different_file_under_a_used_id_is_refused_with_both_paths(reranker, cli, qwen, tmp_path):
    def run(*arguments):
        return cli("index", *arguments, "--model", qwen, "--store", "store")

    write("2024/a.txt", "comes first")
    assert run("2023").status == 0
    refused = run("2024")
    assert refused.status == 1
    for part in (str(tmp_path / "2023/report.txt"), "2024/report.txt", "--prefix", "--replace", "replace=True"):
        assert part in refused.err
    assert texts(reranker) == {"report.txt": "old"}
    assert "2 added, 0 replaced, 0 unchanged" in run("2024", "--prefix", "2024").out
    assert texts(reranker) == {"report.txt": "old", "2024/a.txt": "comes first", "2024/report.txt": "new"}
    write("2025/report.txt", "newer")
    assert "0 added, 1 replaced, 0 unchanged" in run("2025", "--replace").out
    assert "2025/report.txt" in run("2023").err


def test_sources_that_clash_are_both_named_and_one_given_twice_is_not(index, reranker):
    with pytest.raises(SkimrankError, match=r"duplicate id 'report.txt': 2023/report.txt and 2024/report.txt"):
        index("2023", "2024")
    write("a.csv", "id,text\n1,a\n1,b\n")
    with pytest.raises(SkimrankError, match=r"a.csv, line 2 and a.csv, line 3"):
        index("a.csv", replace=True)
    assert reranker.count() == 0
    assert index("2023", "2024/../2023/report.txt").added == 1


def test_edits_and_moves_are_no_conflict(index, reranker):
    write("2023/same.txt", "same")
    assert index("2023") == skimrank.IndexCounts(added=2)
    shutil.move("2023", "moved")
    assert index("moved") == skimrank.IndexCounts(unchanged=2)
    write("moved/report.txt", "edited")
    Path("link").symlink_to("moved")
    assert index("link") == skimrank.IndexCounts(replaced=1, unchanged=1)
    assert texts(reranker) == {"report.txt": "edited", "same.txt": "same"}


def test_a_file_that_has_gone_is_still_not_overwritten(index):
    index("2023")
    shutil.rmtree("2023")
    with pytest.raises(SkimrankError, match=r"2023/report\.txt"):
        index("2024")


def test_copies_share_an_id_until_one_changes(index, reranker):
    write("2024/report.txt", "old")
    index("2023")
    index("2024")
    write("2024/report.txt", "new")
    with pytest.raises(SkimrankError, match=r"2023/report\.txt"):
        index("2024")
    index("2024", prefix="2024-")
    assert texts(reranker) == {"report.txt": "old", "2024-report.txt": "new"}


def test_named_ids_replace_and_are_not_replaced_by_files(index, reranker):
    index("2023")
    assert reranker.index({"report.txt": Path("2024/report.txt")}) == skimrank.IndexCounts(replaced=1)
    with pytest.raises(skimrank.IdConflictError, match="unknown origin"):
        index("2023")
    reranker.delete(["report.txt"])
    assert index("2023").added == 1


@pytest.mark.parametrize("part", ["legal/sub/p.md", "legal/sub"])
def test_part_of_a_folder_updates_the_id_that_it_has(index, reranker, part):
    write("legal/sub/p.md", "first")
    index("legal")
    write("legal/sub/p.md", "second")
    index(part)
    assert texts(reranker) == {"sub/p.md": "second"}


def test_a_file_with_two_ids_is_stale_under_neither(index, reranker):
    write("legal/sub/p.md", "first")
    index("legal/sub/p.md")
    write("legal/sub/p.md", "second")
    index("legal")
    assert texts(reranker) == {"p.md": "second", "sub/p.md": "second"}
    write("legal/p.md", "another")
    with pytest.raises(SkimrankError, match=r"legal/sub/p\.md, and legal/p\.md"):
        index("legal")
    index("legal", replace=True)
    assert texts(reranker) == {"p.md": "another", "sub/p.md": "second"}


def test_rows_of_another_table_are_refused_and_only_the_first_few_named(index, reranker):
    for name in "ab":
        write(f"{name}.csv", "id,text\n" + "".join(f"{n},{name}\n" for n in range(300)))
    index("a.csv")
    with pytest.raises(SkimrankError, match=r"(?s)a\.csv, and b\.csv, line 2 .*and 290 more"):
        index("b.csv")
    assert set(texts(reranker).values()) == {"a"}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.lists(st.lists(st.sampled_from("abcdefghijkl"), min_size=1, unique=True), min_size=2, max_size=3))
def test_a_table_with_no_ids_is_stored_as_it_now_is(index, reranker, versions):
    reranker.delete(list(reranker.ids()))
    table = Path(tempfile.mkdtemp(dir="."), "t.csv")
    reranker.index({"t.csv:99": "mine"})
    for rows in versions:
        write(table, "\n".join(["text", *rows]))
        index(table)
        assert texts(reranker) == {"t.csv:99": "mine"} | {f"t.csv:{n}": row for n, row in enumerate(rows, 1)}


def test_a_table_that_replaces_another_or_gains_ids_leaves_no_row_twice(index, reranker):
    write("old/t.csv", "text\na\nb\nc\n")
    write("new/t.csv", "text\nb\nc\n")
    index("old/t.csv")
    assert index("new/t.csv", replace=True) == skimrank.IndexCounts(replaced=2, removed=1)
    write("new/t.csv", "id,text\nB,b\nC,c\n")
    index("new/t.csv")
    assert texts(reranker) == {"B": "b", "C": "c"}


def test_an_id_taken_by_another_process_after_the_check_is_not_overwritten(load, reranker):
    other = load(store="store")
    with pytest.raises(IndexingError, match=r"2023/report\.txt"):
        reranker.index(DocumentFiles(["2024"]), on_estimate=lambda _: other.index(DocumentFiles(["2023"])))
    assert texts(reranker) == {"report.txt": "old"}
