"""Files as people save them give what a clean file gives, or a message that names the cause."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from skimrank import DocumentFiles, SkimrankError, read_qrels, read_queries, read_run

WANT = {"1": 'Fares The ferry, "Ada", costs 4 €.', "007": "Owls; they hunt."}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,title,text\n1,Fares,"The ferry, ""Ada"", costs 4 €."\n007,,Owls; they hunt.\n'),
        (
            "a.CSV",
            '\ufeffText;Doc ID; TITLE\r\n"The ferry, ""Ada"", costs 4 €.";1;Fares\r\n;;\r\n\r\n"Owls; they hunt.";007;',
        ),
        (
            "a.csv",
            "sep=,\nMy export,,\n\nid, title, text\r"
            '1, Fares, "The ferry, ""Ada"", costs 4 €."\r007,,Owls; they hunt.,\r',
        ),
        ("a.tsv", 'id\ttitle\ttext\n1\tFares\t"The ferry, ""Ada"", costs 4 €."\n007\t\tOwls; they hunt.\n'),
        ("a.tsv", '1\tFares The ferry, "Ada", costs 4 €.\n007\tOwls; they hunt.\n'),
        (
            "a.jsonl",
            '\ufeff{"_id": 1, "Title": "Fares", "text": "The ferry, \\"Ada\\", costs 4 €."}\r\n\r\n'
            '{"id": "007", "contents": "Owls; they hunt.", "title": null}',
        ),
    ],
)
def test_tables(write, name, content):
    assert dict(DocumentFiles([write(name, content)])) == WANT


def test_a_tsv_whose_quotes_are_just_text(write):
    assert dict(DocumentFiles([write("a.tsv", '1\t"Ada" is a ferry\n2\t"Open\n')])) == {
        "1": '"Ada" is a ferry',
        "2": '"Open',
    }


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text('ab,;"é \n', min_size=1).map(str.strip).filter(bool), min_size=1), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_comes_back(tmp_path, texts, delimiter):
    with (path := tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert [text for _, text in DocumentFiles([path])] == texts


def test_parquet_with_images_and_a_beir_folder(tmp_path):
    rows = [
        {"corpus-id": 1, "image": {"bytes": b"pixels", "path": None}, "text": None},
        {"corpus-id": 2, "text": "Owls"},
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "corpus.parquet")
    (tmp_path / "README.md").write_text("not a document")
    assert dict(DocumentFiles([tmp_path])) == {"1": b"pixels", "2": "Owls"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,one, two\n", "line 2: 3 fields for 2 columns"),
        ("a.csv", 'id,text\n1,"open\n2,two\n', "quotation mark is not closed"),
        ("a.tsv", 'id\ttext\n1\t"open\n2\tclosed"\n', "runs over other rows"),
        ("a.csv", "id,words\n1,one\n", "no column is named one of text"),
        ("a.csv", "key,kind,words\n1,text,one\n2,image,two\n", "no column is named one of text"),
        ("a.csv", "id,text\n1,one\n2", "line 3: only 1 of 2 fields"),
        ("a.csv", "id,text,text\n1,a,b\n", "more than one column"),
        ("a.csv", "id,text\n,one\n", "line 2: the id is missing"),
        ("a.csv", "id,text\n1,é\n".encode("cp1252"), "not UTF-8"),
        ("a.tsv", "id\ttext\n1\ta\n".encode("utf-16-le"), "--encoding utf-16le"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{"id": 2,', "line 2: not one JSON object"),
        ("a.jsonl", json.dumps({"id": 1, "text": ["a"]}), "must be text"),
        ("a.parquet", "not parquet", r"a\.parquet"),
    ],
)
def test_ambiguous_or_broken_tables(write, name, content, message):
    with pytest.raises(SkimrankError, match=message):
        list(DocumentFiles([write(name, content)]))


def test_queries(write):
    want = {"1": "ferry fare?", "2": "owls, at night"}
    assert read_queries(write("q.txt", "\ufeffferry fare?\r\n\r\n owls, at night \r\n")) == want
    assert read_queries(write("q.tsv", "1\tferry fare?\n2\towls, at night")) == want
    assert read_queries(write("q.csv", 'Query\nferry fare?\n"owls, at night"\n')) == want
    with pytest.raises(SkimrankError, match="start with an id and a tab"):
        read_queries(write("q.txt", "1\ta\n2\tb\n"))
    with pytest.raises(SkimrankError, match="line 2: duplicate query id '1'"):
        read_queries(write("q.tsv", "1\ta\n1\tb\n"))


def test_runs_and_judgements(write):
    for name, content in {
        "run.trec": "\ufeffq1 Q0 a 2 0.5 x\r\n\r\nq1\tQ0  b 1 2 x\r\n",
        "run.tsv": "q1\tQ0\ta\t2\t0.5\tx\nq1\tQ0\tb\t1\t2\tx\n",
        "run.csv": "QID;DocNo;Rank;Score\nq1;a;2;0.5\nq1;b;1;2\n",
    }.items():
        assert list(read_run(write(name, content))["q1"].items()) == [("b", 2), ("a", 0.5)]
    for name, content in {
        "qrels": "q1 0 a 2\n",
        "test.tsv": "query-id\tcorpus-id\tscore\nq1\ta\t2\n",
        "bare.tsv": "q1\ta\t2\n",
    }.items():
        assert read_qrels(write(name, content)) == {"q1": {"a": 2}}
    for content, message in {
        "q1 Q0 a 1 0,5 x": "'0,5' is not a finite number",
        "q1 a 1": "expected the 6 fields",
        "q1 Q0 a 1 1 x\nq1 Q0 a 2 0 x": "second, different score",
    }.items():
        with pytest.raises(SkimrankError, match=message):
            read_run(write("run.trec", content))
    # With no header, the third column could be a rank or a score.
    with pytest.raises(SkimrankError, match="no column is named"):
        read_run(write("marco.tsv", "q1\ta\t1\nq1\tb\t2\n"))
