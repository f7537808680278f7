"""Text in other encodings, and with what extractors leave in it."""

import json
import tracemalloc

import pytest

from skimrank import DocumentFiles, Limits, SkimrankError, read_qrels, read_queries, read_run
from skimrank_engine.documents.source import read_source

FILES = {
    "a.txt": "Café 4 €\r\n",
    "a.csv": "id,text\r\n1,Café 4 €\r\n",
    "a.tsv": "1\tCafé 4 €\r\n",
    "a.jsonl": '{"id": 1, "text": "Café 4 €"}\r\n',
}


def texts(path, **options):
    return [read_source(document, "it", Limits()).items[0].text for _, document in DocumentFiles([path], **options)]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_mark_decides(write, name, codec):
    path = write(name, f"\ufeff{FILES[name]}".encode(codec))
    assert texts(path) == texts(path, encoding="cp1252") == ["Café 4 €"]
    assert read_queries(path) == {"1": "Café 4 €"}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16le"])
def test_the_refusal_names_the_encoding_that_works(write, name, encoding):
    path = write(name, FILES[name].encode(encoding))
    with pytest.raises(SkimrankError, match=f"--encoding {encoding}"):
        texts(path)
    assert texts(path, encoding=encoding) == ["Café 4 €"]
    assert read_queries(path, encoding=encoding) == {"1": "Café 4 €"}


def test_runs_and_qrels_take_an_encoding(write):
    assert read_run(write("run", "q Q0 é 1 2 x".encode("cp1252")), encoding="cp1252") == {"q": {"é": 2}}
    assert read_qrels(write("q.tsv", "q1\té\t2".encode("cp1252")), encoding="cp1252") == {"q1": {"é": 2}}
    with pytest.raises(SkimrankError, match="unknown encoding 'ansi'"):
        DocumentFiles([], encoding="ansi")


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize("rows", [1, 5000])
def test_the_offset_counts_from_the_files_start(write, name, rows):
    good = ("\ufefftext\n" + "né\n" * rows).encode()
    with pytest.raises(SkimrankError, match=rf"not UTF-8 text \(byte {len(good):,}\)"):
        texts(write(name, good + b"\xe9 au lait\n"))


def test_a_table_streams(write):
    path = write("a.csv", ("text\n" + ("ferry " * 1000 + "\n") * 1000).encode("utf-16"))
    tracemalloc.start()
    count = sum(1 for _ in DocumentFiles([path]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 1000
    assert peak < path.stat().st_size / 10


def test_debris_in_a_file_is_read_as_in_a_str(write, load):
    dirty = "The ferry\x00 costs \ud83d four\x0c euros \ud83d\ude00"
    clean = ["The ferry\x00 costs \ufffd four\x0c euros 😀"]
    assert texts(write("a.txt", dirty.encode(errors="surrogatepass"))) == clean
    assert texts(write("b.txt", dirty.encode("utf-16", "surrogatepass"))) == clean
    assert texts(write("a.jsonl", f'{{"text": "{dirty}", "title": NaN}}'.encode(errors="surrogatepass"))) == clean
    reranker = load()
    reranker.index(DocumentFiles([write("b.jsonl", json.dumps({"id": "a\udc00", "text": dirty}))]))
    assert reranker.score("ferry", ids=["a\ufffd"]) == reranker.score("ferry", [dirty])


@pytest.mark.parametrize("opening", ["[", '{"text":'])
def test_deep_nesting_is_refused(write, opening):
    with pytest.raises(SkimrankError, match="line 1: nested too deeply"):
        texts(write("a.jsonl", opening * 100_000))


def test_a_path_that_no_file_can_have_fails_by_name(write):
    with pytest.raises(SkimrankError, match="null byte"):
        texts(write("a.jsonl", json.dumps({"image": "a\0.png"})))
