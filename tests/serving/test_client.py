"""`Client` against a server gives what that server's `Reranker` gives."""

import asyncio
import inspect
import subprocess
import sys

import numpy as np
import pytest

from files import encoded, noise, pdf
from skimrank import (
    Client,
    DocumentFiles,
    IdConflictError,
    IndexCounts,
    IndexingError,
    Reranker,
    ServerError,
    SkimrankError,
    UnknownIdError,
)
from skimrank.client import wire
from skimrank.server.sockets import bind, url_of

QUERY = "ferry fare?"
DECK = pdf(["owls hunt", "ferry fare"], size=(200, 100))
ODD_IDS = ["..", "a/../b", "50% ?#&é", "deck#page=2"]


@pytest.fixture
def connect(serve):
    clients = []

    def client_of(reranker, api_key=None, **options):
        clients.append(Client(str(serve(reranker, api_key=api_key, **options).base_url), api_key))
        return clients[-1]

    yield client_of
    for client in clients:
        client.close()


@pytest.fixture(scope="module")
def remote(client):
    with Client(str(client.base_url)) as remote:
        yield remote


def test_it_takes_the_options_that_a_reranker_takes(remote):
    for method, options in ((Reranker.rank, wire.RANK_OPTIONS), (Reranker.search, wire.SEARCH_OPTIONS)):
        assert set(inspect.signature(method).parameters) - {"self", "query", "documents", "ids"} == set(options)
    with pytest.raises(TypeError, match="top_n"):
        remote.rank(QUERY, ["bal"], top_n=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 0},
        {"top_k": 2, "mode": "fast"},
        {"mode": "cascade", "rescore": 1, "retriever_scores": np.arange(3), "lower_is_better": True},
        {"per_page": True, "instruction": "Find fares.", "max_document_tokens": np.int64(8)},
    ],
)
def test_stored_documents_rank_alike(remote, reranker, options):
    ids = ["t3", ("t1", 1), "t5"]
    assert remote.rank(QUERY, ids=ids, **options) == reranker.rank(QUERY, ids=ids, **options)


def test_inline_documents_rank_alike(remote, reranker, tmp_path):
    (file := tmp_path / "deck.pdf").write_bytes(DECK)
    documents = ["", "lone \ud83d", noise(64, 64), ["caption", encoded(noise(32, 64))], file, (file, 2), (file, 1)]
    reranker.rank(QUERY, documents)  # so that both find the same in the cache
    want = reranker.rank(QUERY, documents)
    assert remote.rank(QUERY, iter(documents)) == want
    assert [asyncio.run(remote.arank(QUERY, documents)) for _ in range(2)] == [want, want]
    assert remote.score(QUERY, documents).tolist() == reranker.score(QUERY, documents).tolist()
    assert str(wire.rank_body(QUERY, documents[-2:], None, {}, False)).count("file_data") == 1


def test_errors_are_of_the_same_kinds(remote, reranker, tmp_path):
    for each in (remote, reranker):
        with pytest.raises(UnknownIdError, match="'gone'"):
            each.rank(QUERY, ids=["t0", "gone"])
        assert each.rank(QUERY, ids=["gone", "t0", ("t0", 2)], skip_unknown=True).unknown == ["gone", ("t0", 2)]
        for documents in ("bal", [("bal", 2)], [tmp_path / "absent.pdf"], [b"not an image"]):
            with pytest.raises(SkimrankError):
                each.rank(QUERY, documents)


def test_a_server_that_is_absent_or_refuses_is_named(client, serve, reranker):
    with bind("127.0.0.1", 0) as silent, Client(url_of(silent), timeout=0.05) as stuck:
        with pytest.raises(ServerError, match=url_of(silent)) as caught:
            stuck.count()
        assert caught.value.status is None
    for url, status in ((client.base_url.join("wrong/"), 404), (serve(reranker, api_key="key").base_url, 401)):
        with Client(str(url)) as refused, pytest.raises(ServerError) as caught:
            refused.rank(QUERY, ["bal"])
        assert caught.value.status == status
    with pytest.raises(SkimrankError, match="http://"):
        Client("localhost:8000")


def test_a_store_is_filled_searched_read_and_emptied(connect, load):
    reranker = load(max_pixels=16_384)
    remote = connect(reranker, api_key="sécret", max_documents=3, max_pages=3)
    documents = {id_: f"text {number}" for number, id_ in enumerate(ODD_IDS)} | {"deck": DECK}
    assert remote.index(documents) == IndexCounts(added=5)
    with pytest.raises(IndexingError) as caught:
        remote.index({"deck": DECK, "bad": b"no image", "long": pdf(list("abcd")), "worse": 3, "new": "ferry"})
    assert set(caught.value.failures) == {"bad", "long", "worse"}
    assert caught.value.counts == IndexCounts(added=1, unchanged=1)
    assert (list(remote.ids()), remote.count()) == (list(reranker.ids()), 6)
    assert [remote.page(id_).text for id_ in ODD_IDS] == [documents[id_] for id_ in ODD_IDS]
    found = remote.search("ferry", candidates=2)
    assert found == reranker.search("ferry", candidates=2) == asyncio.run(remote.asearch("ferry", candidates=2))
    assert [remote.page(result, size=200) for result in found] == [reranker.page(result, size=200) for result in found]
    with pytest.raises(UnknownIdError):
        remote.delete(["deck", "gone"])
    remote.delete(["deck", ".."])
    assert remote.count() == 4


def test_files_overwrite_nothing_unasked(connect, load, tmp_path):
    remote = connect(load())
    remote.index({"report.txt": "last year"})
    (tmp_path / "report.txt").write_text("this year")
    with pytest.raises(IdConflictError, match=r"report\.txt"):
        remote.index(DocumentFiles([tmp_path]))
    with pytest.raises(SkimrankError, match="duplicate id"):
        remote.index([("report.txt", "one"), ("report.txt", "two")])
    assert remote.page("report.txt").text == "last year"
    assert remote.index(DocumentFiles([tmp_path]), replace=True) == IndexCounts(replaced=1)


def test_it_calibrates(connect, load, texts):
    remote = connect(load())
    with pytest.raises(SkimrankError, match="two indexed documents"):
        remote.calibrate()
    remote.index({str(number): text for number, text in enumerate(texts)})
    assert remote.calibrate(max_queries=8, order="document-first", depth=2)["chosen"]["setting"]["depth"] == 2
    assert remote.rank(QUERY, ids=["0"], mode="fast")[0].mode == "fast"


def test_a_client_and_its_adapter_load_no_torch():
    program = "import sys, skimrank.integrations.fields; from skimrank import Client; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
