"""Bodies that stall, that hold debris, or that are mostly structure."""

import json
import select
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skimrank_engine.documents.text import well_formed
from skimrank_engine.scoring.results import Part, Ranking

JSON = {"Content-Type": "application/json"}
REQUEST = {"query": "fare?", "documents": ["bal"]}


def post(client, body, route="/v1/rerank"):
    return client.post(route, content=json.dumps(body), headers=JSON)


def begun(client, length, sent):
    connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.request("POST", "/rerank", sent, JSON | {"Content-Length": str(length)})
    return closing(connection)


def test_stalled_uploads_give_way_to_other_requests(serve):
    client = serve(max_body_bytes=1000)
    with ExitStack() as stack:
        stalled = []
        for _ in range(8):
            stalled.append(stack.enter_context(begun(client, 1000, b" " * 999)))
            # The server may read connections that open together in any order.
            assert client.get("/health").status_code == 200
        assert [post(client, REQUEST).status_code for _ in range(3)] == [200] * 3
        assert stalled[0].getresponse().status == 429
        stalled[-1].send(b" ")
        assert b"not valid JSON" in stalled[-1].getresponse().read()


@pytest.mark.parametrize("trickle", [b"", b" "])
def test_a_body_that_stalls_or_trickles_times_out(serve, trickle):
    with begun(serve(body_seconds=0.3), 10_000, b"{") as connection:
        for _ in range(600):
            if select.select([connection.sock], [], [], 0.1)[0]:
                break
            connection.sock.send(trickle)
        reply = connection.getresponse()
        assert (reply.status, reply.headers["Connection"]) == (408, "close")


@pytest.mark.parametrize("after_a_reply", [False, True])
@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_headers_that_stall_or_trickle_time_out(serve, reranker, after_a_reply, trickle):
    url = serve(reranker, body_seconds=0.3).base_url
    with closing(HTTPConnection(url.host, url.port, timeout=60)) as connection:
        connection.connect()
        if after_a_reply:
            connection.request("GET", "/health")
            connection.getresponse().read()
        if after_a_reply or trickle:
            connection.send(b"GET /health HTTP/1.1\r\nHost: ")
        with suppress(ConnectionError):
            for _ in range(200):
                if select.select([connection.sock], [], [], 0.1)[0]:
                    break
                connection.send(trickle)
            else:
                pytest.fail("the connection stayed open")
            assert connection.sock.recv(1) == b""


def test_an_idle_connection_outlasts_the_time_for_headers(serve, reranker):
    url = serve(reranker, body_seconds=0.3).base_url
    with closing(HTTPConnection(url.host, url.port, timeout=60)) as connection:
        connection.request("GET", "/health")
        connection.getresponse().read()
        assert not select.select([connection.sock], [], [], 0.7)[0]


def test_work_may_take_longer_than_a_body_may(serve, load, held):
    reranker = load()
    client = serve(reranker, body_seconds=0.2)
    body = json.dumps(REQUEST).encode()
    with ExitStack() as stack:
        with held(reranker.engine.scheduler):
            connection = stack.enter_context(begun(client, len(body), body))
            assert not select.select([connection.sock], [], [], 0.5)[0]
        assert connection.getresponse().status == 200


def test_ids_that_differ_never_name_one_document(client, reranker):
    client.put("/v1/documents/caf%EF%BF%BD", json="kept").raise_for_status()
    count = reranker.count()
    for id_ in ("caf%E9", "caf%E8", "caf%ED%A0%80"):
        for method in ("PUT", "GET", "DELETE"):
            reply = client.request(method, f"/v1/documents/{id_}", json="other")
            assert (reply.status_code, "UTF-8" in reply.text) == (400, True)
    for route, body in [
        ("/v1/documents", {"documents": {"caf\udce9": "other"}}),
        ("/v1/rerank", {"query": "fare?", "ids": ["caf\udce9"]}),
    ]:
        reply = post(client, body, route)
        assert (reply.status_code, "an id holds a lone surrogate" in reply.text) == (400, True)
    twice = client.post("/v1/documents", content='{"documents": {"a": "one", "a": "two"}}', headers=JSON)
    assert (twice.status_code, "twice" in twice.text) == (400, True)
    assert post(client, {"query": "fare\ud800", "ids": ["caf\ufffd"]}).status_code == 200
    assert client.get("/v1/documents/caf%EF%BF%BD").json()["content"][0]["text"] == "kept"
    assert reranker.count() == count


DEBRIS = st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", '"', ":", "é", "😀", "a"]), min_size=1).map(
    "".join
)


@given(DEBRIS)
def test_lone_surrogates_are_read_as_python_s_api_reads_them(client, reranker, text):
    clean = well_formed(text)
    want = reranker.score(clean, [clean], instruction=clean)[0]
    assert reranker.score(text, [text], instruction=text)[0] == want
    document = {"text": text, "title": text, "more": {text: [text]}}
    (row,) = post(client, {"query": text, "instruction": text, "documents": [document]}).json()["results"]
    assert row["logit"] == want
    assert row["document"] == {"text": clean, "title": clean, "more": {clean: [clean]}}
    post(client, {"documents": {"debris": document}}, "/v1/documents").raise_for_status()
    assert client.get("/v1/documents/debris").json()["content"][0]["text"] == clean


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/plain; charset=windows-1252", "Grüße €".encode("cp1252")),
        ('Text/Markdown; variant=GFM; Charset="ISO-8859-15"', "Grüße €".encode("iso8859-15")),
        ("text/plain; charset=utf-16be", "Grüße €".encode("utf-16-be")),
        ("text/plain", "Grüße €".encode("utf-16")),
        ("text/plain; charset=latin1", "Grüße €".encode("utf-8-sig")),
        ("application/json", '"Grüße €"'.encode("utf-8-sig")),
        ("application/json", '"Grüße €"'.encode("utf-16")),
    ],
)
def test_put_honours_the_charset_and_a_byte_order_mark(client, content_type, body):
    client.put("/v1/documents/greeting", content=body, headers={"Content-Type": content_type}).raise_for_status()
    assert client.get("/v1/documents/greeting").json()["content"][0]["text"] == "Grüße €"


@pytest.mark.parametrize("parameter", ["", "; charset=martian", "; charset=zlib"])
def test_text_that_cannot_be_decoded_is_refused_with_the_remedy(client, parameter):
    reply = client.put("/v1/documents/x", content=b"Gr\xfc\xdfe", headers={"Content-Type": f"text/plain{parameter}"})
    assert (reply.status_code, "charset" in reply.text) == (400, True)


@pytest.mark.parametrize("depth", [50, 100, 150, 195, 198, 300, 100_000])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")])
def test_deep_nesting_is_answered_or_refused(client, depth, brackets):
    document = '{"text": "bal\\ud800", "deep": ' + brackets[0] * depth + "1" + brackets[1] * depth + "}"
    for route, body in [
        ("/rerank", f'{{"query": "fare?", "documents": [{document}]}}'),
        ("/rerank", f'{{"query": "fare?", "rank_fields": ["deep"], "documents": [{document}]}}'),
        ("/v1/documents", f'{{"documents": {{"deep": {document}}}}}'),
    ]:
        assert client.post(route, content=body, headers=JSON).status_code == (200 if depth <= 195 else 400)


def test_millions_of_values_are_refused_but_not_as_many_commas_in_a_text(client):
    reply = post(client, REQUEST | {"padding": [0] * 2_200_000})
    assert (reply.status_code, "JSON keys and values" in reply.text) == (413, True)
    assert post(client, REQUEST | {"padding": '\\",{[:' * 2_200_000}).status_code == 200


def test_text_that_takes_four_times_its_size_in_memory_counts_as_that(serve):
    client = serve(max_body_bytes=1 << 20)
    assert post(client, REQUEST | {"padding": "’" + "a" * 1_000_000}).status_code == 200
    assert post(client, REQUEST | {"padding": "😀" + "a" * 1_000_000}).status_code == 413


def test_a_reply_says_where_in_a_page_the_best_window_lies(client, reranker, monkeypatch):
    assert "box" not in post(client, REQUEST).json()["results"][0]
    (result,) = reranker.rank("fare?", ["bal"])
    result.parts = [Part(0.0, 0, 3, None, None, (0, top, 1, top + 0.5)) for top in (0, 0.5)]
    result.best_part = 1
    monkeypatch.setattr(reranker.engine, "rank", lambda *_: Ranking([result]))
    (row,) = post(client, REQUEST).json()["results"]
    assert (row["page"], row["box"]) == (3, [0, 0.5, 1, 1])
