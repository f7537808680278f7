"""`prune` removes what has gone from a source, and only that."""

import json
import os
import shutil
from pathlib import Path

import pytest

from files import pdf
from skimrank import DocumentFiles, IndexingError, SkimrankError


def write(path, text="ferry"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture
def reranker(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("docs/a.txt", "docs/b.txt", "docs/sub/c.txt", "docs2/d.txt", "docs-old/e.txt"):
        write(name, name)
    reranker = load(store="store", max_pixels=8192)
    reranker.index(DocumentFiles(["docs", "docs2", "docs-old"]))
    reranker.index({"named": "by a program"})
    return reranker


@pytest.fixture
def prune(reranker):
    def removed(*paths, **options):
        before = set(reranker.ids())
        counts = reranker.index(DocumentFiles(paths, **options), prune=True)
        gone = before - set(reranker.ids())
        assert counts.removed == len(gone)
        return gone

    return removed


def test_only_what_has_left_this_source_goes(reranker, prune):
    for name in ("docs/a.txt", "docs/sub/c.txt", "docs2/d.txt", "docs-old/e.txt"):
        Path(name).unlink()
    assert reranker.index(DocumentFiles("docs")).removed == 0
    assert prune("docs/b.txt") == set()
    assert prune("docs/../docs") == {"a.txt", "sub/c.txt"}
    assert {hit.id for hit in reranker.engine.store.text.search("docs", 9)} == {"b.txt", "e.txt"}


@pytest.mark.parametrize("state", ["missing", "empty", "only other files", "a missing file", "an empty table"])
def test_a_missing_or_empty_source_is_refused_before_anything_changes(reranker, prune, state):
    before = list(reranker.ids())
    write("docs/new.txt")
    Path("docs/a.txt").unlink()
    shutil.rmtree("docs2")
    source = {"a missing file": "docs2/d.txt", "an empty table": "rows.jsonl"}.get(state, "docs2")
    if state == "empty":
        Path("docs2").mkdir()
    elif state in ("only other files", "an empty table"):
        write("docs2/notes.bin")
        write("rows.jsonl", "")
    with pytest.raises(SkimrankError, match=source):
        prune("docs", source)
    assert list(reranker.ids()) == before


def test_a_subfolder_that_is_not_mounted_is_refused(reranker, prune, monkeypatch):
    with monkeypatch.context() as mounted:
        mounted.setattr(os.path, "ismount", lambda folder: Path(folder).name == "sub")
        write("docs/sub/deep/f.txt")
        assert prune("docs") == set()
        Path("docs/sub/c.txt").unlink()
        assert prune("docs") == {"sub/c.txt"}
    assert prune("docs") == set(), "its files may have moved to the disk beneath"
    shutil.rmtree("docs/sub/deep")
    with pytest.raises(SkimrankError, match="docs/sub was a mounted disk"):
        prune("docs")
    assert prune("docs2") == set()
    reranker.delete(["sub/deep/f.txt"])
    assert prune("docs") == set()


def test_a_file_that_is_there_stays_though_it_is_skipped_or_unreadable(reranker, prune):
    write("docs/.hidden.txt")
    write("docs/rows.csv", "id,text\nr1,owl\n")
    Path("docs/deck.pdf").write_bytes(pdf(["ferry"]))
    reranker.index(DocumentFiles(["docs/.hidden.txt", "docs/rows.csv", "docs/deck.pdf"]))
    write("docs/deck.pdf", "broken")
    Path("docs/a.txt").unlink()
    with pytest.raises(IndexingError) as failed:
        prune("docs")
    assert failed.value.counts.removed == 1
    assert {".hidden.txt", "r1", "deck.pdf"} <= set(reranker.ids())


def test_a_document_stays_while_a_copy_or_a_program_holds_it(reranker, prune):
    shutil.copytree("docs", "copy")
    reranker.index(DocumentFiles("copy"))
    reranker.index({"b.txt": "now a program's"})
    for name in ("docs/a.txt", "docs/b.txt"):
        Path(name).unlink()
    assert prune("docs") == set()
    Path("copy/a.txt").unlink()
    assert prune("docs") == {"a.txt"}


def test_a_renamed_file_and_every_id_of_a_deleted_one(reranker, prune):
    reranker.index(DocumentFiles("docs", prefix="v2"))
    Path("docs/a.txt").rename("docs/z.txt")
    assert prune("docs") == {"a.txt", "v2/a.txt"}
    assert "z.txt" in list(reranker.ids())


def test_rows_that_a_table_has_lost(prune):
    def table(name, numbers):
        write(name, "".join(json.dumps({"id": f"{name}{number}", "text": "owl"}) + "\n" for number in numbers))

    table("t.jsonl", range(1200))
    table("t.jsonl.jsonl", [0])
    assert prune("t.jsonl", "t.jsonl.jsonl") == set()
    table("t.jsonl", range(0, 1200, 2))
    assert prune("t.jsonl") == {f"t.jsonl{number}" for number in range(1, 1200, 2)}


def test_a_workbooks_rows_stay_when_its_folder_reads_it_as_a_document(reranker, prune):
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["id", "text"])
    workbook.active.append(["r1", "owl"])
    workbook.save("docs/rows.xlsx")
    reranker.index(DocumentFiles("docs/rows.xlsx"))
    assert prune("docs") == set()
    assert {"r1", "rows.xlsx"} <= set(reranker.ids())


def test_documents_that_are_not_files_cannot_be_pruned(reranker):
    with pytest.raises(SkimrankError, match="prune needs DocumentFiles"):
        reranker.index({"a": "text"}, prune=True)


def test_the_command_line_prunes_and_lists(reranker, cli, qwen, tmp_path):
    Path("docs/a.txt").unlink()
    Path("docs/sub/deck.pdf").write_bytes(pdf(["ferry", "", "owl"]))
    ran = cli("index", "docs", "--prune", "--store", "store", "--model", qwen, "--max-pixels", 8192)
    assert "1 added, 0 replaced, 2 unchanged, 1 removed" in ran.out
    lines = cli("store", "list", "--store", "store", "--prefix", "sub/").out.splitlines()
    assert lines[1:] == [
        f"sub/c.txt\t1\t0\t{tmp_path}/docs/sub/c.txt",
        f"sub/deck.pdf\t3\t1\t{tmp_path}/docs/sub/deck.pdf",
    ]
    rows = [json.loads(line) for line in cli("store", "list", "--store", "store", "--json").out.splitlines()]
    assert [row["id"] for row in rows] == list(reranker.ids())
    assert {"id": "named", "pages": 1, "textless_pages": 0, "origins": []} in rows
