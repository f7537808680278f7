"""Each adapter, driven by the real library."""

import asyncio
import copy

import numpy as np
import pytest
import torch

from files import encoded, noise, pdf
from skimrank import SkimrankError
from skimrank.integrations.cross_encoder import CrossEncoder
from wire import base64_of

QUERY = "ferry fare?"
PRIOR = [3.0, 1.0, 4.0, 1.5, 9.0, 2.0]


def expected(reranker, texts, **options):
    return [(texts[result.index], result.score) for result in reranker.rank(QUERY, texts, **options)]


def test_langchain(reranker, texts):
    from langchain_core.documents import BaseDocumentCompressor, Document

    from skimrank.integrations.langchain import SkimrankCompressor

    documents = [Document(text, id=f"t{n}", metadata={"bm25": PRIOR[n]}) for n, text in enumerate(texts)]

    def ranking(**options):
        compressor = SkimrankCompressor(reranker=reranker, **options)
        assert isinstance(compressor, BaseDocumentCompressor)
        assert compressor.compress_documents([], QUERY) == []
        ranked = compressor.compress_documents(documents, QUERY)
        assert asyncio.run(compressor.acompress_documents(documents, QUERY)) == ranked
        return [(document.page_content, document.metadata["relevance_score"]) for document in ranked]

    assert ranking(top_n=3) == expected(reranker, texts, top_k=3)
    fused = expected(reranker, texts, mode="fast", retriever_scores=PRIOR)
    assert ranking(by_id=True, mode="fast", retriever_score_key="bm25") == fused
    assert all(list(document.metadata) == ["bm25"] for document in documents)
    with pytest.raises(SkimrankError, match="retriever_scores"):
        ranking(retriever_score_key="absent")
    deck = pdf(["one", "two"], size=(200, 20))
    compressor = SkimrankCompressor(reranker=reranker, content=lambda document: document.metadata["file"])
    (best,) = compressor.compress_documents([Document("", metadata={"file": deck})], QUERY)
    assert best.metadata["best_page"] == reranker.rank(QUERY, [deck])[0].page


def test_llama_index(reranker, texts, tmp_path):
    from llama_index.core.llms import MockLLM
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.retrievers import BaseRetriever
    from llama_index.core.schema import ImageDocument, ImageNode, NodeWithScore, QueryBundle, TextNode

    from skimrank.integrations.llama_index import SkimrankPostprocessor

    nodes = [NodeWithScore(node=TextNode(text=text, id_=f"t{n}"), score=PRIOR[n]) for n, text in enumerate(texts)]

    class Retriever(BaseRetriever):
        def _retrieve(self, query_bundle):
            return nodes

    def ranking(**options):
        postprocessors = [SkimrankPostprocessor(reranker=reranker, **options)]
        engine = RetrieverQueryEngine.from_args(Retriever(), llm=MockLLM(), node_postprocessors=postprocessors)
        ranked = engine.retrieve(QueryBundle(QUERY))
        assert asyncio.run(engine.aretrieve(QueryBundle(QUERY))) == ranked
        return [(node.text, node.score) for node in ranked]

    assert ranking(top_n=3) == expected(reranker, texts, top_k=3)
    assert ranking(by_id=True, fuse=True) == expected(reranker, texts, retriever_scores=PRIOR)
    assert [node.score for node in nodes] == PRIOR

    def score(node):
        postprocessor = SkimrankPostprocessor(reranker=reranker)
        return postprocessor.postprocess_nodes([NodeWithScore(node=node)], query_str=QUERY)[0].score

    (path := tmp_path / "page.png").write_bytes(image := encoded(noise(64, 64)))
    pictures = ImageNode(image=base64_of(image)), ImageNode(image_path=str(path)), ImageDocument(image=image)
    assert {score(node) for node in pictures} == {reranker.rank(QUERY, [image])[0].score}
    with pytest.raises(SkimrankError, match="only a URL"):
        score(ImageNode(image_url="http://127.0.0.1/page.png"))


def test_the_cross_encoder_scores_as_the_api_does(reranker, qwen, texts):
    model, pairs = CrossEncoder(reranker), [(QUERY, texts[0]), (QUERY, texts[1]), ("bal", texts[0])]
    logits = [*reranker.score(QUERY, texts[:2]), *reranker.score("bal", texts[:1])]
    assert model.predict(pairs, activation_fn=torch.nn.Identity(), batch_size=2).tolist() == logits
    np.testing.assert_allclose(model.predict(pairs), torch.tensor(logits).sigmoid(), atol=1e-6)
    rows = model.rank(QUERY, texts, 3, True, prompt="Find fares.")
    want = expected(reranker, texts, top_k=3, instruction="Find fares.")
    assert [(row["text"], row["score"]) for row in rows] == [(text, pytest.approx(score)) for text, score in want]
    assert CrossEncoder(qwen, dtype="float32").predict(pairs).tolist() == model.predict(pairs).tolist()
    with pytest.raises(SkimrankError, match="pair 1"):
        model.predict([pairs[0], "ab"])


def test_the_cross_encoder_stands_in_for_sentence_transformers_own(reranker, texts, tmp_path):
    import sentence_transformers
    from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    sizes = {"vocab_size": 8, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "num_labels": 1}
    BertForSequenceClassification(BertConfig(**sizes)).save_pretrained(tmp_path)
    BertTokenizer().save_pretrained(tmp_path)
    theirs, ours = sentence_transformers.CrossEncoder(str(tmp_path), local_files_only=True), CrossEncoder(reranker)

    def form(scores):
        return type(scores), np.shape(scores), getattr(scores, "dtype", None)

    for inputs in ([(QUERY, text) for text in texts], [(QUERY, "bal")], (QUERY, "bal")):
        for options in ({}, {"convert_to_tensor": True}, {"convert_to_numpy": False}):
            assert form(ours.predict(inputs, **options)) == form(theirs.predict(inputs, **options))
    for options in ({}, {"top_k": 2, "return_documents": True}):
        assert list(map(set, ours.rank(QUERY, texts, **options))) == list(
            map(set, theirs.rank(QUERY, texts, **options))
        )
    first, second, *rest = (text for text, _ in expected(reranker, texts))
    evaluator = CrossEncoderRerankingEvaluator([{"query": QUERY, "positive": [second], "negative": [first, *rest]}])
    assert evaluator(ours)["mrr@10"] == 0.5


def containers(values):
    import pandas as pd

    labels = range(len(values))
    yield pd.Series(values, index=[*labels[1:], 0])
    yield pd.Series([values[0], *values])[1:]
    yield pd.Series(values).to_numpy()
    yield (value for value in values)
    yield dict(enumerate(values)).values()


def test_the_cross_encoder_reads_any_container_by_position(reranker, texts):
    import pandas as pd

    model, pairs = CrossEncoder(reranker), [(QUERY, text) for text in texts]
    for documents in (*containers(texts), np.array(texts)):
        assert model.rank(QUERY, documents, return_documents=True) == model.rank(QUERY, texts, return_documents=True)
    table = pd.DataFrame(pairs, columns=["query", "document"])
    for inputs in (*containers(pairs), np.array(pairs), [row for _, row in table.iterrows()]):
        assert model.predict(inputs).tolist() == model.predict(pairs).tolist()
    for ambiguous in (table, "ab", {"query": QUERY, "document": "bal"}, {QUERY, "bal"}, None):
        with pytest.raises(SkimrankError, match="must be a list"):
            model.predict(ambiguous)
        with pytest.raises(SkimrankError, match="must be a list"):
            model.rank(QUERY, ambiguous)
    with pytest.raises(SkimrankError, match="pair 0"):
        model.predict([{"query": QUERY, "document": "bal"}])


def test_langchain_and_llama_index_read_any_container_by_position(reranker, texts):
    from langchain_core.documents import Document
    from llama_index.core.schema import NodeWithScore, TextNode

    from skimrank.integrations.langchain import SkimrankCompressor
    from skimrank.integrations.llama_index import SkimrankPostprocessor

    want = expected(reranker, texts)
    for documents in containers([Document(text) for text in texts]):
        ranked = SkimrankCompressor(reranker=reranker).compress_documents(documents, QUERY)
        assert [(document.page_content, document.metadata["relevance_score"]) for document in ranked] == want
    for nodes in containers([NodeWithScore(node=TextNode(text=text)) for text in texts]):
        ranked = SkimrankPostprocessor(reranker=reranker).postprocess_nodes(nodes, query_str=QUERY)
        assert [(node.text, node.score) for node in ranked] == want


def test_no_adapter_ignores_an_unknown_option(reranker, texts):
    from skimrank.integrations.langchain import SkimrankCompressor
    from skimrank.integrations.llama_index import SkimrankPostprocessor
    from skimrank.integrations.mteb import MtebReranker

    for adapter in (SkimrankCompressor, SkimrankPostprocessor):
        with pytest.raises(ValueError, match="top_k"):
            adapter(reranker=reranker, top_k=1)
    model = CrossEncoder(reranker)
    for option in ("top_n", "instruction", "mode", "apply_softmax"):
        with pytest.raises(SkimrankError, match=option):
            model.rank(QUERY, texts, **{option: 1})
        with pytest.raises(SkimrankError, match=option):
            model.predict([(QUERY, "bal")], **{option: 1})
    assert torch.is_tensor(model.rank(QUERY, texts, convert_to_tensor=True)[0]["score"])
    with pytest.raises(SkimrankError, match="max_length"):
        MtebReranker(reranker).predict([{"text": [QUERY]}], [{"text": ["bal"]}], max_length=8)


def test_a_deep_copy_of_an_adapter_shares_its_reranker(reranker):
    from skimrank.integrations.langchain import SkimrankCompressor
    from skimrank.integrations.llama_index import SkimrankPostprocessor
    from skimrank.integrations.mteb import MtebReranker

    for adapter in (SkimrankCompressor, SkimrankPostprocessor):
        copied = copy.deepcopy(adapter(reranker=reranker, top_n=2))
        assert (copied.reranker, copied.top_n) == (reranker, 2)
    assert copy.deepcopy(CrossEncoder(reranker)).reranker is reranker
    scores = copy.deepcopy(MtebReranker(reranker)).predict([{"text": [QUERY]}], [{"text": ["bal"]}])
    assert scores.tolist() == [reranker.rank(QUERY, ["bal"])[0].score]


@pytest.mark.parametrize("column", ["text", "image"])
def test_mteb(reranker, texts, column, monkeypatch, tmp_path):
    monkeypatch.setenv("MTEB_CACHE", str(tmp_path))
    import mteb
    from datasets import Dataset
    from mteb.abstasks import AbsTaskRetrieval

    from skimrank.integrations.mteb import MtebReranker

    documents, ids = texts if column == "text" else [noise(64, 64, seed) for seed in range(6)], list("abcdef")
    queries = {"q1": QUERY, "q2": "bal den"}
    # The relevant document is the API's first for one query, and its second for the other.
    relevant = {q: {ids[reranker.rank(text, documents)[n].index]: 1} for n, (q, text) in enumerate(queries.items())}

    class Task(AbsTaskRetrieval):
        metadata = mteb.TaskMetadata(
            name="InMemory",
            description="Made by this test.",
            dataset={"path": "none", "revision": "none"},
            type="Reranking",
            category="t2t" if column == "text" else "t2i",
            modalities=sorted({"text", column}),
            eval_langs=["eng-Latn"],
            main_score="mrr_at_10",
        )

        def load_data(self, **_):
            split = {
                "corpus": Dataset.from_dict({"id": ids, column: documents}),
                "queries": Dataset.from_dict({"id": list(queries), "text": list(queries.values())}),
                "relevant_docs": relevant,
                "top_ranked": dict.fromkeys(queries, ids),
            }
            self.dataset, self.data_loaded = {"default": {"test": split}}, True

    model = MtebReranker(reranker)
    (result,) = mteb.evaluate(
        model, Task(), cache=mteb.ResultCache(tmp_path), co2_tracker=False, show_progress_bar=False
    )
    assert result.get_score() == 0.75
    others = MtebReranker(reranker, "fast"), MtebReranker(reranker, instruction="Find fares.")
    assert len({each.mteb_model_meta.revision for each in (model, *others)}) == 3
