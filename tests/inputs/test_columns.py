"""No text is left out of a table or a folder without a word."""

import json

import pytest

from skimrank import DocumentFiles, SkimrankError


def test_a_description_is_read_beside_a_title_and_an_image(write, tmp_path):
    table = write("a.csv", "id,title,description,image\n1,Ferry,Costs 4 euros.,\n2,Owl,Hunts.,owl.png\n")
    assert dict(DocumentFiles([table])) == {"1": "Ferry Costs 4 euros.", "2": [tmp_path / "owl.png", "Owl Hunts."]}


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("id,document,description\n1,report.pdf,Fares\n", "'document'.*'description'"),
        ("id,document,description\n1,DOC-7,Fares\n", "'document' or 'description'"),
        ("id,content,blurb\n1,Annual report.DOCX,Fares\n", "'content'.*'blurb'"),
        ("id,title,blurb,image\n1,Owl,Hunts,owl.png\n2,Ferry,Fares,\n", "line 3.*'blurb'"),
        ("id,title,blurb\n1,Ferry,Fares\n", "it has 'id', 'title', 'blurb'"),
    ],
)
def test_a_doubtful_column_is_refused_by_name(write, content, named):
    with pytest.raises(SkimrankError, match=f"{named}.*--text-column"):
        list(DocumentFiles([write("a.csv", content)]))


@pytest.mark.parametrize("title", ["Summary,,", "Content"])
def test_a_title_above_the_header_is_not_taken_for_a_column(write, title):
    assert dict(DocumentFiles([write("a.csv", f"{title}\n\nid,text,year\n1,Ferry,2024\n")])) == {"1": "Ferry"}


def test_columns_can_be_chosen(write, tmp_path):
    table = write("a.csv", "SKU,document,description\n7,report.pdf,Fares\n")
    assert dict(DocumentFiles([table], columns={"id": "sku", "text": "Description"})) == {"7": "Fares"}
    assert dict(DocumentFiles([table], columns={"file": "document"})) == {"a.csv:1": tmp_path / "report.pdf"}
    with pytest.raises(SkimrankError, match="no column is named 'key'"):
        list(DocumentFiles([table], columns={"id": "key", "text": "description"}))
    with pytest.raises(SkimrankError, match="'body' is not one of"):
        DocumentFiles([table], columns={"body": "description"})


def test_the_flags_choose_columns_and_the_rest_are_named(write, cli, qwen):
    table = write("a.csv", "sku,blurb,colour\n7,Café,red\n".encode("cp1252"))
    flags = "--id-column", "sku", "--text-column", "blurb", "--encoding", "cp1252"
    ran = cli("rank", "ferry", table, *flags, "--model", qwen, "--json")
    assert [row["id"] for row in json.loads(ran.out)] == ["7"]
    assert "not reading the columns 'colour'" in ran.err


def test_files_beside_a_corpus_table_are_read_once(write, tmp_path):
    write("corpus.csv", "id,text,image\n1,Ferry,images/ferry.png\n")
    for name in ("README.md", "b.md", "sub/c.md", "images/ferry.png"):
        write(name, "text")
    assert [id_ for id_, _ in DocumentFiles([tmp_path])] == ["1", "README.md", "b.md", "sub/c.md"]


def test_what_lies_beside_a_beir_corpus_is_listed(write, tmp_path):
    write("corpus.jsonl", '{"_id": "1", "text": "Ferry"}')
    for name in ("queries.jsonl", "qrels/test.tsv", "run.txt"):
        write(name, "text")
    files = DocumentFiles(tmp_path)
    assert (dict(files), files.skipped) == ({"1": "Ferry"}, [tmp_path / "run.txt"])
