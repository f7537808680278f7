"""A local two-replica Ray cluster against one process. The tests share it, since it is slow to start."""

import asyncio
import json
import multiprocessing
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

ray = pytest.importorskip("ray")

from files import encoded, noise, pdf  # noqa: E402
from readouts import with_lean_readout  # noqa: E402
from skimrank import DocumentFiles, IndexingError, Limits, Reranker, SkimrankError, UnknownIdError  # noqa: E402
from skimrank.cluster import ClusterReranker, ShardDownError  # noqa: E402
from skimrank.cluster.folder import by_shard  # noqa: E402
from skimrank.server.app import create_app  # noqa: E402
from skimrank.server.options import ServerOptions  # noqa: E402
from skimrank.server.running import Server, in_background  # noqa: E402
from skimrank_engine.engine import RankOptions  # noqa: E402
from skimrank_engine.pairs.allowance import Allowance  # noqa: E402
from wire import base64_of  # noqa: E402

WORDS = ["ferry", "fare", "owl", "night", "guest", "house", "room", "price", "river", "bridge", "winter", "timetable"]
QUERY, QUERIES = "ferry fare?", [f"{first} {second}" for first, second in zip(WORDS[:6], WORDS[6:], strict=True)]
DOCUMENTS = {f"text {n}": " ".join(np.random.default_rng(n).choice(WORDS, 4 + n)) for n in range(14)} | {
    "image": noise(96, 64),
    "parts": ["A caption.", encoded(noise(64, 64, 1))],
    "pages": pdf(["Fares", "Times"], size=(120, 80)),
}
IDS = list(DOCUMENTS)
SEARCH = {"depth": 3, "order": "document-first", "keep": 0.5, "fusion_weight": 0.6}
OWNED = {shard: [IDS[n] for n in own] for shard, own in by_shard(IDS, 2).items()}
RETRIEVER = np.random.default_rng(0).normal(size=len(IDS)).tolist()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("sharded")


@pytest.fixture(scope="module")
def cluster(qwen, store):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with ClusterReranker(qwen, store=store, shards=2, dtype="float32", device="cpu") as reranker:
            reranker.index(DOCUMENTS)
            yield reranker
    assert not ray.is_initialized()


@pytest.fixture(scope="module")
def readout(cluster):
    return cluster.calibrate(QUERIES, **SEARCH).readout


@pytest.fixture(scope="module")
def single(qwen, readout, tmp_path_factory):
    (file := tmp_path_factory.mktemp("readout") / "readout.safetensors").write_bytes(readout.to_bytes())
    with Reranker(qwen, dtype="float32", device="cpu", readout=file) as reranker:
        reranker.index(DOCUMENTS)
        yield reranker


@pytest.fixture
def join(cluster, qwen, store):
    return lambda **settings: ClusterReranker(qwen, store=store, **{"dtype": "float32", "device": "cpu"} | settings)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(reranker, **options):
            url = stack.enter_context(in_background(create_app(reranker, ServerOptions(**options))))
            return stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False))

        yield start


@pytest.fixture
def recalibrate(cluster, readout):
    yield cluster.calibrate
    cluster.engine.calls.everywhere("save_readout", readout)


def assert_same_reply(got, want):
    def walk(value, on_float):
        if isinstance(value, dict):
            fresh = ("id", "created") if "usage" in value else ()
            return {key: walk(item, on_float) for key, item in value.items() if key not in fresh}
        if isinstance(value, list):
            return [walk(item, on_float) for item in value]
        return on_float(value) if isinstance(value, float) else value

    assert got.status_code == want.status_code, got.text
    assert walk(got.json(), float) == walk(want.json(), lambda value: pytest.approx(value, abs=1e-4))


def assert_same(got, want):
    """Batches differ, and so may the last bits of a logit."""

    def facts(results):
        return [replace(r, score=0, logit=0, parts=[replace(part, logit=0) for part in r.parts]) for r in results]

    assert facts(got) == facts(want)
    np.testing.assert_allclose([(r.score, r.logit) for r in got], [(r.score, r.logit) for r in want], atol=1e-4, rtol=0)


def owner(store, shard):
    lock = str(store / f"shard-{shard}" / "owner.lock")
    (process,) = [p for p in psutil.Process().children(recursive=True) if lock in [f.path for f in p.open_files()]]
    return process


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_k": 3, "instruction": "Find fares.", "max_document_tokens": 8},
        {"mode": "fast"},
        {"mode": "cascade", "rescore": 4},
        {"mode": "cascade", "rescore": 50},
        {"retriever_scores": RETRIEVER, "lower_is_better": True, "fusion_weight": 0.3},
        {"mode": "cascade", "rescore": 5, "retriever_scores": RETRIEVER},
        {"per_page": True, "retriever_scores": RETRIEVER},
        {"per_page": True, "mode": "cascade", "rescore": 17},
    ],
)
def test_the_ranking_is_one_processes(cluster, single, options):
    want = single.rank(QUERY, ids=IDS, **options)
    assert np.ptp([result.logit for result in want]) > 0.01
    assert_same(cluster.rank(QUERY, ids=IDS, **options), want)


def test_documents_that_come_with_the_query(cluster, single, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "note.txt").write_text("The ferry costs 4 euros.")
    documents = [*DOCUMENTS.values(), tmp_path.joinpath("note.txt").relative_to(tmp_path), DOCUMENTS["text 0"], ""]
    assert_same(cluster.rank(QUERY, documents), single.rank(QUERY, documents))
    assert cluster.rank(QUERY, []) == []


def test_pages_and_unknown_ids(cluster, single):
    ids = [("pages", 2), "gone", "pages#page=1", ("pages", 3), ("image", 1), "text 1"]
    options = {"skip_unknown": True, "mode": "cascade", "rescore": 2, "retriever_scores": RETRIEVER[:6]}
    got = cluster.rank(QUERY, ids=ids, **options)
    assert_same(got, single.rank(QUERY, ids=ids, **options))
    assert (len(got), got.unknown) == (4, ["gone", ("pages", 3)])
    inline = [(DOCUMENTS["pages"], 2), "owl", (DOCUMENTS["pages"], 1)]
    assert_same(cluster.rank(QUERY, inline), single.rank(QUERY, inline))
    assert cluster.page("pages", 2, size=300) == single.page("pages", 2, size=300)
    assert cluster.documents(after="image", limit=5) == single.documents(after="image", limit=5)
    with pytest.raises(UnknownIdError, match="'pages' has no page 3"):
        cluster.page("pages", 3)


def test_an_image_query(cluster, single, tmp_path, monkeypatch):
    noise(64, 64, 5).save(tmp_path / "query.png")
    monkeypatch.chdir(tmp_path)
    query = [Path("query.png"), QUERY]
    assert_same(cluster.rank(query, ids=IDS, mode="cascade"), single.rank(query, ids=IDS))
    assert cluster.search(query, fusion_weight=1)[0].id == single.search(query, fusion_weight=1)[0].id
    spent = [Allowance(), Allowance()]
    for reranker, allowance in zip((cluster, single), spent, strict=True):
        reranker.engine.rank(query, None, [("pages", 1)], RankOptions(), allowance)
    assert spent[0] == spent[1]
    assert spent[0].pages == 2


def test_search(cluster, single):
    """Each shard has its own word counts, so only the model's scores are those of one process."""
    got = cluster.search(QUERY, fusion_weight=1)
    want = single.search(QUERY, fusion_weight=1)
    assert [(result.id, result.page) for result in got] == [(result.id, result.page) for result in want]
    assert {("pages", 1), ("image", None)} < {(result.id, result.page) for result in got}
    few = cluster.search(QUERY, candidates=3, textless=0)
    assert (len(few), few.left_out) == (3, 1)


def test_concurrent_queries(cluster, single):
    async def ask():
        blocking = cluster.score(QUERY, ids=IDS)  # as in a notebook, under a running loop
        return blocking, await asyncio.gather(*(cluster.arank(query, ids=IDS) for query in QUERIES))

    blocking, rankings = asyncio.run(ask())
    np.testing.assert_allclose(blocking, single.score(QUERY, ids=IDS), atol=1e-4, rtol=0)
    for query, got in zip(QUERIES, rankings, strict=True):
        assert_same(got, single.rank(query, ids=IDS))


def test_each_replica_holds_only_its_own_ids(cluster, store, load):
    assert list(cluster.ids()) == sorted(IDS)
    assert owner(store, 0) != owner(store, 1)
    for shard in (0, 1):
        assert list(load(store=store / f"shard-{shard}").ids()) == sorted(IDS[n] for n in by_shard(IDS, 2)[shard])


@pytest.mark.parametrize(
    "request_",
    [
        {"ids": [*IDS, "absent"]},
        {"ids": [7]},
        {"documents": ["a", "b", "c", "d", b"not an image"]},
        {"documents": "text"},
        {"ids": "text"},
        {},
        {"ids": IDS, "retriever_scores": [1.0]},
    ],
)
def test_bad_requests_get_one_processes_errors(cluster, single, request_):
    with pytest.raises(SkimrankError) as want:
        single.rank(QUERY, **request_)
    with pytest.raises(want.type) as got:
        cluster.rank(QUERY, **request_)
    assert str(got.value) == str(want.value)


def test_updates_failures_and_deletion(cluster, single, tmp_path):
    with pytest.raises(SkimrankError, match="duplicate id: 'new'"):
        cluster.index([("new", "one"), ("new", "two")])
    (tmp_path / "torn.pdf").write_bytes(b"%PDF-1.4 torn")
    new = {f"new {n}": f"owl {n}" for n in range(4)}
    estimates = []
    with pytest.raises(IndexingError) as raised:
        cluster.index(
            iter((new | {"torn": tmp_path / "torn.pdf", "lost": tmp_path / "lost.txt"}).items()),
            on_estimate=estimates.append,
        )
    assert estimates[0].documents == 6
    assert estimates[0].bytes > 0
    assert raised.value.failures.keys() == {"torn", "lost"}
    assert "torn.pdf" in raised.value.failures["torn"]
    cluster.index({"new 0": "river bridge"})
    np.testing.assert_allclose(cluster.score(QUERY, ids=["new 0"]), single.score(QUERY, ["river bridge"]), atol=1e-4)
    with pytest.raises(UnknownIdError, match="'torn'"):
        cluster.delete([*new, "torn"])
    assert cluster.count() == len(IDS) + len(new)
    cluster.delete(list(new))
    assert list(cluster.ids()) == sorted(IDS)


def test_many_blocks_go_through_ray_data(cluster, single, monkeypatch):
    monkeypatch.setattr("skimrank.cluster.feeding._BLOCK_BYTES", 20)
    texts = {"long 0": "river bridge winter", "long 1": "guest house price"}
    with pytest.raises(IndexingError, match="torn") as raised:
        cluster.index(texts | {"torn": b"%PDF-1.4 torn"})
    assert raised.value.counts.added == 2
    np.testing.assert_allclose(cluster.score(QUERY, ids=list(texts)), single.score(QUERY, [*texts.values()]), atol=1e-4)
    cluster.delete(texts)


def test_the_estimate_counts_prefixes(cluster, readout, tmp_path, load):
    (file := tmp_path / "readout").write_bytes(readout.to_bytes())
    new = {f"fresh {n}": f"winter timetable {n}" for n in range(4)}
    estimates = []
    for reranker in (cluster, load(device="cpu", store=tmp_path / "store", readout=file)):
        with pytest.raises(SkimrankError, match="puts the query first"):
            reranker.index(new, prefixes=True)
        reranker.index(new, on_estimate=estimates.append)
        reranker.delete(new)
    assert estimates[0] == estimates[1]
    assert estimates[0].prefix_bytes > 0


def test_files_keep_their_ids_as_in_one_process(cluster, cli, qwen, store, tmp_path):
    for year in ("2023", "2024"):
        (tmp_path / year).mkdir()
        (tmp_path / year / "report.txt").write_text(year)
    (table := tmp_path / "t.csv").write_text("\n".join(["text", *WORDS]))
    assert cluster.index(DocumentFiles([tmp_path / "2023", table])).added == 13
    flags = "--model", qwen, "--store", store, "--dtype", "float32", "--device", "cpu"
    refused = cli("cluster", "index", tmp_path / "2024", *flags)
    assert all(part in refused.err for part in ("2023/report.txt", "2024/report.txt", "--prefix"))
    table.write_text("\n".join(["text", WORDS[0], *WORDS[9:]]))
    ran = cli("cluster", "index", tmp_path / "2024", table, "--replace", *flags)
    assert "0 added, 4 replaced, 1 unchanged, 8 removed" in ran.out
    cluster.delete(id_ for id_ in cluster.ids() if id_ not in IDS)
    assert len(cluster.rank(QUERY, ids=cluster.ids())) == len(IDS)
    with pytest.raises(SkimrankError, match="not a pair"):
        cluster.index(["ab", "cd"])


def test_shards_with_different_readouts_are_never_mixed(cluster, readout):
    cluster.engine.calls.one(0, "save_readout", replace(readout, offset=readout.offset + 1))
    try:
        with pytest.raises(SkimrankError, match="different readouts"):
            cluster.rank(QUERY, ids=IDS, mode="fast")
    finally:
        cluster.engine.calls.one(0, "save_readout", readout)


def test_a_small_store_is_calibrated_whole(readout, load):
    whole = load(device="cpu")
    whole.index(DOCUMENTS)
    want = whole.calibrate(QUERIES, **SEARCH).readout
    np.testing.assert_allclose(readout.weights, want.weights, atol=1e-3 * want.weights.abs().max())


def test_a_readout_for_few_documents_holds_on_every_shard(cluster, recalibrate, store, load):
    pair = [OWNED[0][0], OWNED[1][0]]
    run = {query: dict.fromkeys(pair, 1.0) for query in QUERIES}
    calibration = recalibrate({query: query for query in QUERIES}, run=run, **SEARCH)
    assert not calibration.documents_held_out
    assert len(cluster.rank(QUERY, ids=pair, mode="fast")) == 2
    for shard in (0, 1):
        catalogue = load(store=store / f"shard-{shard}").engine.store.catalogue
        lent = cluster.engine.source(pair[1 - shard]).key
        assert catalogue.query("SELECT 1 FROM entries WHERE source = ?", lent) == []


def test_a_large_store_is_calibrated_on_its_largest_shard(cluster, recalibrate, load, monkeypatch):
    monkeypatch.setattr("skimrank.cluster.engine._LEAST_TO_CALIBRATE_ALONE", 2)
    sample = load(device="cpu")
    sample.index({id_: DOCUMENTS[id_] for id_ in max(OWNED.values(), key=len)})
    want = sample.calibrate(QUERIES, **SEARCH).readout
    got = recalibrate(QUERIES, **SEARCH).readout
    np.testing.assert_allclose(got.weights, want.weights, atol=1e-3 * want.weights.abs().max())
    assert len(cluster.rank(QUERY, ids=IDS, mode="fast")) == len(IDS)


def test_a_lean_readout_works_on_every_shard(cluster, recalibrate, load, tmp_path):
    readout = with_lean_readout(cluster, DOCUMENTS)
    assert readout.codec is not None
    (file := tmp_path / "readout.safetensors").write_bytes(readout.to_bytes())
    want = load(device="cpu", readout=file).score(QUERY, list(DOCUMENTS.values()), mode="fast")
    got = cluster.rank(QUERY, ids=IDS, mode="fast")
    assert {result.mode for result in got} == {"fast"}
    np.testing.assert_allclose([result.logit for result in got], want[[result.index for result in got]], atol=1e-3)


@pytest.mark.parametrize("least_alone", [2, 32])
def test_a_teachers_scores_calibrate_every_shard(cluster, recalibrate, monkeypatch, least_alone):
    monkeypatch.setattr("skimrank.cluster.engine._LEAST_TO_CALIBRATE_ALONE", least_alone)
    ids = [*IDS[:-1], "pages#page=1", "pages#page=2"]
    scores = {query: dict(zip(ids, 100 + cluster.score(query, ids=ids), strict=True)) for query in QUERIES}
    recalibrate({query: query for query in QUERIES}, teacher=scores, **SEARCH)
    own = max(OWNED.values(), key=len) if least_alone == 2 else IDS
    assert cluster.score(QUERY, ids=own, mode="fast").mean() == pytest.approx(100, rel=0.1)
    with pytest.raises(SkimrankError, match="allow_cascade"):
        cluster.rank(QUERY, ids=IDS, mode="cascade")


def test_a_second_caller_joins_the_replicas_and_leaves_them_running(cluster, join, store):
    before = owner(store, 0)
    with join() as second:
        assert second.count() == len(IDS)
    with pytest.raises(SkimrankError, match="closed"):
        second.count()
    with pytest.raises(SkimrankError, match="served with other settings"):
        join(text_as="pixels")
    assert (cluster.count(), owner(store, 0)) == (len(IDS), before)


def test_the_command_line(single, cli, qwen, store):
    flags = "--model", qwen, "--store", store, "--dtype", "float32", "--device", "cpu"
    ran = cli("cluster", "rank", QUERY, *flags, "--json", "--mode", "cascade")
    want = single.rank(QUERY, ids=sorted(IDS), mode="cascade")
    assert [row["id"] for row in json.loads(ran.out)] == [result.id for result in want]
    assert "has 2 shards, not 3" in cli("cluster", "rank", QUERY, *flags, "--shards", 3).err
    assert "needs a store" in cli("cluster", "rank", QUERY, "--samples").err


def test_each_caller_has_its_own_limits(cluster, join):
    pages = pdf(["One", "Two"], size=(120, 80))
    with join(limits=Limits(pages=1)) as strict, pytest.raises(SkimrankError, match="over the limit of 1"):
        strict.rank(QUERY, [pages])
    assert len(cluster.rank(QUERY, [pages])) == 1


def test_a_forked_child_is_refused_at_once(cluster, join):
    def use():
        for call in (lambda: cluster.rank(QUERY, ids=IDS), lambda: cluster.index({"a": "b"}), cluster.count, join):
            with pytest.raises(SkimrankError, match="forked"):
                call()
        cluster.close()

    child = multiprocessing.get_context("fork").Process(target=use, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert cluster.count() == len(IDS)


def test_a_server_answers_as_one_process_does(cluster, single, serve):
    ours, theirs = serve(cluster), serve(single)
    picture = {"image": base64_of(encoded(noise(64, 64, 7)))}
    rerank = {"query": QUERY, "ids": IDS}
    requests = [
        ("POST", "/v2/rerank", rerank | {"return_parts": True}),
        ("POST", "/rerank", rerank | {"mode": "cascade", "rescore": 3, "retriever_scores": RETRIEVER}),
        ("POST", "/rerank", {"query": QUERY, "texts": WORDS, "max_tokens_per_query": 2, "truncate_prompt_tokens": 999}),
        ("POST", "/score", {"queries": QUERIES[:2], "documents": ["owl", picture]}),
        ("POST", "/rerank", {"query": " ", "documents": []}),
        ("POST", "/rerank", {"query": QUERY, "ids": ["absent"]}),
        ("POST", "/v1/documents", {"documents": {"put": picture, "torn": {"image": "AAAA"}}}),
        ("GET", "/v1/documents/put", None),
        ("DELETE", "/v1/documents/put", None),
        ("GET", "/v1/documents/put", None),
        ("GET", "/health", None),
    ]
    statuses = []
    for method, path, body in requests:
        reply = ours.request(method, path, json=body)
        assert_same_reply(reply, theirs.request(method, path, json=body))
        statuses.append(reply.status_code)
    assert statuses == [200, 200, 200, 200, 400, 404, 400, 200, 200, 404, 200]
    assert ours.get("/info").json() == theirs.get("/info").json() | {"shards": 2}
    metrics = ours.get("/metrics").text
    for shard in (0, 1):
        assert f'skimrank_shard_up{{shard="{shard}"}} 1' in metrics
        assert f'skimrank_stage_seconds_count{{shard="{shard}",stage="exact"}}' in metrics


@pytest.mark.parametrize(("limit", "most"), [("pages", 5), ("tokens", 30)])
def test_limits_are_over_the_whole_request(cluster, single, serve, limit, most):
    """Each shard's part is within the limit, and the two together are not."""
    ours, theirs = (serve(reranker, **{f"max_{limit}": most}) for reranker in (cluster, single))
    pictures = {f"picture {n}": encoded(noise(64, 64, 100 + n)) for n in range(30)}
    halves = [[list(pictures)[n] for n in own[:4]] for own in by_shard(pictures, 2).values()]

    def put(client, ids):
        documents = {id_: {"image": base64_of(pictures[id_])} for id_ in ids}
        return client.post("/v1/documents", json={"documents": documents})

    both = halves[0] + halves[1]
    assert_same_reply(refused := put(ours, both), put(theirs, both))
    assert (refused.status_code, cluster.count()) == (413, len(IDS))
    for half in halves:
        assert put(ours, half).status_code == 200
        assert ours.post("/rerank", json={"query": QUERY, "ids": half}).status_code == 200
    before = [activity.stages["exact"].tokens.total for activity in cluster.engine.activity()]
    inline = [{"image": base64_of(pictures[id_])} for id_ in both]
    for candidates in ({"ids": both}, {"documents": inline}):
        assert_same_reply(ours.post("/rerank", json={"query": QUERY} | candidates), refused)
    assert [activity.stages["exact"].tokens.total for activity in cluster.engine.activity()] == before
    cluster.delete(both)


def test_the_command_line_serves(cluster, cli, qwen, store, monkeypatch):
    served = []
    monkeypatch.setattr(Server, "wait", lambda server: served.append(server.service))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    flags = "--model", qwen, "--store", store, "--dtype", "float32", "--device", "cpu"
    assert cli("cluster", "serve", "--port", 0, *flags).status == 0
    assert (served[0].engine.facts.shards, served[0].engine._calls.timeout) == (2, 5)


def test_a_local_cluster_stays_on_loopback(cluster):
    processes = psutil.Process().children(recursive=True)
    sockets = [socket for process in [psutil.Process(), *processes] for socket in process.net_connections("tcp")]
    hosts = [ip_address(socket.laddr.ip) for socket in sockets if socket.status == psutil.CONN_LISTEN]
    assert len(hosts) > 5
    assert [host for host in hosts if not (getattr(host, "ipv4_mapped", None) or host).is_loopback] == []
    # The process that would ask clouds' metadata servers.
    assert not any(part.endswith("dashboard.py") for process in processes for part in process.cmdline())


@pytest.mark.slow
def test_a_ray_dataset(cluster, single):
    texts = {f"row {n}": f"{WORDS[n % 12]} {n}" for n in range(600)}
    dataset = ray.data.from_items(
        [{"id": i, "document": t, "items": 1} for i, t in texts.items()], override_num_blocks=2
    )
    with pytest.raises(SkimrankError, match="no column named document"):
        cluster.index(dataset.select_columns(["id"]))
    with pytest.raises(SkimrankError, match="duplicate id"):
        cluster.index(dataset.union(dataset))
    cluster.index(dataset)
    np.testing.assert_allclose(cluster.score(QUERY, ids=list(texts)), single.score(QUERY, [*texts.values()]), atol=1e-4)
    cluster.delete(list(texts))


def test_the_loss_of_a_replica(cluster, single, join, store, serve):
    options = {"ids": IDS, "mode": "cascade", "rescore": 4}
    with join(outage_timeout=0.3) as impatient, ThreadPoolExecutor() as threads:
        client = serve(impatient)
        victim = owner(store, 1)
        victim.suspend()  # so that the query is under way there when it dies
        try:
            waiting = threads.submit(cluster.rank, QUERY, **options)
            metrics = client.get("/metrics").text
            assert not waiting.done()
        finally:
            victim.kill()
        assert 'skimrank_shard_up{shard="0"} 1' in metrics
        assert 'skimrank_shard_up{shard="1"} 0' in metrics
        for reply in (client.post("/rerank", json={"query": QUERY, "ids": IDS}), client.get("/health")):
            assert (reply.status_code, reply.json()["message"][:8]) == (503, "shard 1:")
        assert client.post("/rerank", json={"query": QUERY, "ids": OWNED[0]}).status_code == 200
        assert_same(waiting.result(), single.rank(QUERY, **options))
        assert client.get("/health").status_code == 200
    assert owner(store, 1).pid != victim.pid


@pytest.mark.slow
def test_exact_prefixes_are_estimated_and_stored(cluster, qwen, load, tmp_path):
    settings = {"dtype": "float32", "device": "cpu", "order": "document-first"}
    estimates = []
    single = load(store=tmp_path / "single", **settings)
    single.index(DOCUMENTS, prefixes=True, on_estimate=estimates.append)
    with ClusterReranker(qwen, store=tmp_path / "sharded", shards=2, resources={"num_cpus": 0}, **settings) as sharded:
        sharded.index(DOCUMENTS, prefixes=True, on_estimate=estimates.append)
        assert estimates[1] == estimates[0]
        assert estimates[1].prefix_bytes > 0
        before = [activity.cache_misses for activity in sharded.engine.activity()]
        assert_same(sharded.rank(QUERY, ids=IDS), single.rank(QUERY, ids=IDS))
        assert [activity.cache_misses for activity in sharded.engine.activity()] == before


@pytest.mark.slow
def test_a_forked_child_exits_and_leaves_the_cluster_alone(qwen, tmp_path):
    program = """if True:
        import os, sys
        from skimrank.cluster import ClusterReranker
        reranker = ClusterReranker(sys.argv[1], store=sys.argv[2], shards=1, device="cpu", address="local")
        if not (child := os.fork()):
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), reranker.count())
    """
    ran = subprocess.run([sys.executable, "-c", program, qwen, tmp_path], capture_output=True, text=True, timeout=240)
    assert (ran.returncode, ran.stdout) == (0, "7 0\n"), ran.stderr


@pytest.mark.slow
def test_a_server_with_its_own_cluster_stops_on_sigterm(qwen, tmp_path):
    flags = "--model", qwen, "--store", tmp_path, "--shards", "1", "--address", "local", "--port", "0"
    command = [sys.executable, "-m", "skimrank", "cluster", "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("ready at")).split()[-1]
            reply = httpx.post(f"{url}/rerank", json={"query": QUERY, "texts": WORDS}, trust_env=False, timeout=120)
            started = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.terminate()
        assert (len(reply.json()), server.wait(120)) == (len(WORDS), 0)
    _, alive = psutil.wait_procs(started, 30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
def test_the_loss_of_a_replica_while_indexing(cluster, single, store, monkeypatch):
    monkeypatch.setattr("skimrank.cluster.feeding._BLOCK_BYTES", 400_000)
    monkeypatch.setattr("skimrank.cluster.feeding._ROUND_BYTES", 8 << 20)
    images = {f"picture {n}": noise(128, 128, n) for n in range(96)}
    with ThreadPoolExecutor() as threads:
        indexing = threads.submit(cluster.index, images)
        while cluster.count() == len(IDS) and not indexing.done():
            pass
        owner(store, 0).kill()
        assert not indexing.done()
        indexing.result()
    want = single.score(QUERY, list(images.values()))
    np.testing.assert_allclose(cluster.score(QUERY, ids=list(images)), want, atol=1e-4)
    cluster.delete(list(images))


@pytest.mark.slow
def test_replicas_that_cannot_start_say_why_and_are_removed(cluster, qwen, tmp_path):
    before = ray.serve.status().applications.keys()
    with pytest.raises(SkimrankError, match="no such folder"):
        ClusterReranker(tmp_path / "absent", store=tmp_path, shards=1, resources={"num_cpus": 0})
    with pytest.raises(SkimrankError, match="need 999 GPUs"):
        ClusterReranker(qwen, store=tmp_path, resources={"num_gpus": 999})
    with pytest.raises(ShardDownError, match="no replica after 1 s"):
        ClusterReranker(qwen, store=tmp_path, resources={"resources": {"absent": 1}}, timeout=1)
    (tmp_path / "torch.py").write_text("raise ImportError('this node has no torch')")
    broken = {"num_cpus": 0, "runtime_env": {"env_vars": {"PYTHONPATH": str(tmp_path)}}}
    with pytest.raises(ShardDownError, match=r"(?s)cannot start.*this node has no torch"):
        ClusterReranker(qwen, store=tmp_path, resources=broken)
    with ClusterReranker(qwen, store=tmp_path, resources={"num_cpus": 0}) as mended:
        assert mended.count() == 0
    assert ray.serve.status().applications.keys() == before


@pytest.mark.slow
def test_replicas_kept_running_at_an_address(cluster, qwen, cli, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "fare.txt").write_text("The ferry costs 4 euros.")
    flags = ["--store", str(tmp_path / "store"), "--address", ray.get_runtime_context().gcs_address]
    command = ["cluster", "index", "notes", "--model", qwen, "--shards", "1", "--resources", "num_cpus=0", *flags]
    ran = subprocess.run(
        [sys.executable, "-m", "skimrank", *command, "--keep-running"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "now holds 1 documents" in ran.stdout, ran.stderr
    replica = owner(tmp_path / "store", 0)
    assert cli("cluster", "stop", *flags).out == "stopped 1 replicas\n"
    replica.wait(30)
