"""Cohere's SDK and LiteLLM, unchanged, against a server on loopback."""

import pytest

QUERY = "ferry fare?"


@pytest.fixture
def url(client):
    return str(client.base_url).rstrip("/")


@pytest.fixture
def want(reranker, texts):
    return lambda count=6, **options: [(r.index, r.score) for r in reranker.rank(QUERY, texts[:count], **options)]


def ranking(reply):
    return [(result.index, result.relevance_score) for result in reply.results]


@pytest.mark.parametrize("count", [0, 1, 2, 6])
def test_cohere(url, want, texts, count):
    import cohere

    v1, v2 = cohere.Client("unused", base_url=url), cohere.ClientV2("unused", base_url=url)
    assert ranking(v2.rerank(model="rerank-v3.5", query=QUERY, documents=texts[:count])) == want(count)
    maps = [{"text": text, "source": "wiki"} for text in texts[:count]]
    for echo in (True, False):
        reply = v1.rerank(query=QUERY, documents=maps, top_n=3, return_documents=echo)
        assert ranking(reply) == want(count, top_k=3)
        for result in reply.results:
            assert (result.document and result.document.dict()) == (maps[result.index] if echo else None)


def test_cohere_with_a_key_ids_and_errors(serve, load, texts, want):
    import cohere

    reranker = load()
    reranker.index({f"t{number}": text for number, text in enumerate(texts)})
    url = str(serve(reranker, api_key="key").base_url)

    def rerank(key="key", query=QUERY, ids=()):
        extra = {"additional_body_parameters": {"ids": list(ids)}}
        return cohere.ClientV2(key, base_url=url).rerank(model="any", query=query, documents=[], request_options=extra)

    assert ranking(rerank(ids=reranker.ids())) == want()
    with pytest.raises(cohere.UnauthorizedError):
        rerank(key="wrong")
    with pytest.raises(cohere.BadRequestError, match="blank"):
        rerank(query=" ")
    with pytest.raises(cohere.NotFoundError, match="absent"):
        rerank(ids=["absent"])


@pytest.mark.parametrize("echo", [True, False])
@pytest.mark.parametrize(
    ("provider", "route"),
    [("cohere", ""), ("cohere", "/v1/rerank"), ("jina_ai", ""), ("hosted_vllm", ""), ("huggingface", "")],
)
def test_litellm(url, want, texts, provider, route, echo):
    import litellm

    litellm.telemetry = False
    for count in (0, 1, 2, 6):
        results = litellm.rerank(
            f"{provider}/any",
            QUERY,
            texts[:count],
            top_n=4,
            return_documents=echo,
            api_base=url + route,
            api_key="none",
        ).results
        assert [(row["index"], row["relevance_score"]) for row in results] == want(count, top_k=4)
        if echo:
            assert all(row["document"]["text"] == texts[row["index"]] for row in results)
