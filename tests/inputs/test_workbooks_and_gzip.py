"""Tables in .xlsx and .gz files give what the same rows give as CSV."""

import datetime
import gzip
import zipfile

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from skimrank import DocumentFiles, SkimrankError, read_qrels, read_queries, read_run
from skimrank_engine.datasets import delimited

CORPUS = [("id", "text"), (1, "The ferry"), ("b", "Owls")]
WANT = {"1": "The ferry", "b": "Owls"}


@pytest.fixture
def workbook(tmp_path):
    def saved(name, *sheets, change=lambda book: None):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for rows in sheets:
            sheet = book.create_sheet()
            for row in rows:
                sheet.append(row)
        change(book)
        book.save(path := tmp_path / name)
        return path

    return saved


@pytest.mark.parametrize(
    "sheets",
    [
        [CORPUS],
        [[], CORPUS],
        [[("My export",), (), (None, " Text ", "ID"), (None, "The ferry", 1.0), (), (None, "Owls", "b", None)]],
    ],
)
def test_a_sheet_of_documents(workbook, sheets):
    assert dict(DocumentFiles(workbook("a.XLSX", *sheets))) == WANT


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=10)
@given(st.lists(st.text('ab,;"é \n\t', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_whatever_a_cell_holds_comes_back(workbook, texts):
    assert [text for _, text in DocumentFiles(workbook("a.xlsx", [("id", "text"), *enumerate(texts)]))] == texts


def test_cells_are_read_as_they_are_shown(workbook):
    def pad(book):
        book.worksheets[0]["A2"].number_format = "000"

    rows = [("id", "text"), (7, "one_x000D_\ntwo"), (datetime.datetime(2024, 3, 1), 2.5), (10**15, True)]
    found = dict(DocumentFiles(workbook("a.xlsx", rows, change=pad)))
    assert found == {"007": "one\ntwo", "2024-03-01": "2.5", "1000000000000000": "TRUE"}


def test_a_wrong_recorded_size_drops_no_row(workbook, tmp_path):
    with zipfile.ZipFile(workbook("a.xlsx", CORPUS)) as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target:
        assert b'ref="A1:B3"' in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'ref="A1:B3"', b'ref="A1:B2"'))
    assert dict(DocumentFiles(tmp_path / "b.xlsx")) == WANT


def test_any_other_workbook_is_one_document(workbook):
    costs = [("id", "description", "euros"), (1, "ferry", 4)]
    for path in (workbook("budget.xlsx", [("item", "euros"), ("ferry", 4)]), workbook("two.xlsx", costs, [("note",)])):
        assert dict(DocumentFiles(path)) == {path.name: path}


def test_sheets_beside_a_table_are_reported(workbook):
    files = DocumentFiles(path := workbook("two.xlsx", [("Read me first",)], CORPUS))
    assert dict(files) == WANT
    assert files.unread_sheets == {path: ["Sheet"]}


def test_a_name_or_a_chosen_column_makes_a_workbook_a_table(workbook, tmp_path):
    sheets = [("Read me first",)], [("id", "abstract"), *CORPUS[1:]]
    assert dict(DocumentFiles(workbook("two.xlsx", *sheets), columns={"text": "abstract"})) == WANT
    workbook("Corpus.xlsx", *sheets)
    workbook("queries.xlsx", [("id", "text"), ("q", "owls")])
    assert dict(DocumentFiles(tmp_path)) == WANT


def test_queries_runs_and_judgements(workbook, write):
    judged = [("query-id", "corpus-id", "score"), (1, "a", 2), (1, 7, 0.5)]
    assert (
        read_qrels(workbook("qrels.xlsx", judged))
        == read_run(workbook("run.xlsx", judged))
        == {"1": {"a": 2, "7": 0.5}}
    )
    assert read_queries(workbook("q.xlsx", CORPUS)) == WANT
    assert read_queries(write("q.tsv.gz", gzip.compress(b"1\towls\r\n"))) == {"1": "owls"}
    assert read_qrels(write("qrels.gz", gzip.compress(b"1 0 a 2\n"))) == {"1": {"a": 2}}


def test_what_is_unclear_in_a_workbook_is_named(workbook, write):
    def hide(book):
        book.worksheets[1].sheet_state = "hidden"

    other = [("id", "text"), (5, "Barn")]
    assert read_queries(workbook("a.xlsx", CORPUS, other, change=hide)) == WANT
    for path, message in {
        workbook("b.xlsx", CORPUS, other): "the sheets 'Sheet', 'Sheet1' could each be the table",
        workbook("c.xlsx", [("id", "words"), (1, "a")]): "no column is named one of query.*it has 'id', 'words'",
        workbook("d.xlsx", [*CORPUS, (3, "=B2&B3")]): "sheet 'Sheet', row 4: a formula has no saved result",
        write("e.xlsx", "id,text\n1,a\n"): "e.xlsx: not a readable .xlsx workbook",
    }.items():
        with pytest.raises(SkimrankError, match=message):
            read_queries(path)


def test_a_compressed_beir_folder(write, tmp_path):
    # Two members, as `cat a.gz b.gz` leaves.
    lines = '\ufeff{"_id": 1, "text": "The ferry"}\r\n', '{"_id": "b", "text": "Owls"}'
    write("corpus.JSONL.GZ", b"".join(gzip.compress(line.encode()) for line in lines))
    write("queries.jsonl.gz", gzip.compress(b'{"_id": "q", "text": "owls"}'))
    write("notes.md", "not a document")
    assert dict(DocumentFiles(tmp_path)) == WANT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "plain"}', "Not a gzipped file"),
        (gzip.compress(b'{"text": "cut"}\n' * 99)[:-9], "ended before"),
        (gzip.compress(b"x")[:10] + b"\xff" * 20, "invalid block type"),
        (gzip.compress('{"text": "é"}'.encode("cp1252")), "not UTF-8"),
        (gzip.compress(b" " * 2000), "a line is over the limit of 1,000"),
    ],
    ids=["plain", "cut", "damaged", "cp1252", "endless"],
)
def test_a_broken_compressed_file_is_named(write, monkeypatch, content, message):
    monkeypatch.setattr(delimited, "_LONGEST_CELL", 1000)
    with pytest.raises(SkimrankError, match=f"a.jsonl.gz: .*{message}"):
        list(DocumentFiles(write("a.jsonl.gz", content)))


def test_the_last_of_two_judgements_holds(write):
    assert read_qrels(write("qrels", "q 0 a 2\nq 0 b 1\nq 0 a 0\n")) == {"q": {"a": 0, "b": 1}}


def test_a_table_may_name_pages(write):
    run = write("run.csv", "qid,doc_id,Page,score\nq,deck,3,2\nq,deck,12.0,1\nq,note,,0\n")
    assert read_run(run) == {"q": {"deck#page=3": 2, "deck#page=12": 1, "note": 0}}
    for page in ("0", "-1", "2.5", "iv"):
        with pytest.raises(SkimrankError, match=f"line 2: the page '{page}' is not a whole number from 1"):
            read_qrels(write("qrels.csv", f"qid,doc_id,page_number,score\nq,deck,{page},1\n"))
