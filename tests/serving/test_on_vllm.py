"""The server over real vLLM engines, against the native backend."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from vllm_backend.conftest import on_cpu  # noqa: F401

pytestmark = pytest.mark.vllm


def test_every_mode_at_once_and_an_adapter_by_model_name(serve, load, reranker, lora, on_cpu):  # noqa: F811
    store, ids = reranker.engine.settings.store, list(reranker.ids())
    vllm = load(backend="vllm", device="cpu", store=store, adapters={"tuned": lora}, vllm_options=on_cpu)
    client, modes = serve(vllm, mode="cascade", rescore=2), ["exact", "fast", "cascade"] * 3

    def logits(**fields):
        reply = client.post("/v2/rerank", json={"query": "fare?", "ids": ids} | fields).raise_for_status()
        return {row["id"]: row["logit"] for row in reply.json()["results"]}

    def expected(native, **options):
        return pytest.approx({r.id: r.logit for r in native.rank("fare?", ids=ids, rescore=2, **options)}, abs=1e-3)

    with ThreadPoolExecutor(len(modes)) as threads:
        got = list(threads.map(lambda mode: logits(mode=mode), modes))
    assert got == [expected(reranker, mode=mode) for mode in modes]
    assert logits(mode="exact", model="tuned") == expected(load(adapter=lora, text_as="tokens", store=store))
