"""The frameworks' adapters, on the metadata that their loaders write, in this process and against a URL."""

import asyncio
from pathlib import Path

import pytest
from langchain_core.documents import Document
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle, TextNode

from files import noise, pdf
from skimrank import DocumentFiles, Reranker, SkimrankError, UnknownIdError
from skimrank.integrations.langchain import SkimrankCompressor
from skimrank.integrations.llama_index import SkimrankPostprocessor

QUERY = "ferry fare?"
PAGES = ["cover", "owls hunt", "ferry fare", "tea rooms"]
# The pages call themselves i, 1, 2 and 2 again, as a slide's overlays do.
LABELS = b"/PageLabels<</Nums[0<</S/r>>1<</S/D>>3<</S/D/St 2>>]>>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (root := tmp_path_factory.mktemp("files") / "docs" / "sub").mkdir(parents=True)
    (root / "deck.pdf").write_bytes(pdf(PAGES))
    (root.parent / "deck.pdf").write_bytes(pdf(["other", "deck"]))
    (root.parent / "book.pdf").write_bytes(pdf(PAGES).replace(b"/Catalog", b"/Catalog" + LABELS))
    return root.parent


@pytest.fixture(scope="module")
def reranker(qwen, folder):
    with Reranker(qwen, dtype="float32", max_pixels=16_384) as reranker:
        reranker.index(DocumentFiles([folder]))
        reranker.index(DocumentFiles([folder / "sub"], prefix="acme"))
        reranker.index({"named.pdf": pdf(PAGES)})
        yield reranker


@pytest.fixture(params=["here", "url"])
def target(request, reranker):
    return reranker if request.param == "here" else str(request.getfixturevalue("client").base_url)


@pytest.fixture(scope="module")
def scores(reranker):
    """Of the four pages, by number."""
    results = reranker.rank(QUERY, ids=["sub/deck.pdf"], per_page=True)
    return {result.page: pytest.approx(result.score, abs=1e-4) for result in results}


def compressed(target, metadata, **options):
    compressor = SkimrankCompressor(reranker=target, **{"by_source": True} | options)
    documents = [Document("chunk", metadata=own) for own in metadata]
    ranked = compressor.compress_documents(documents, QUERY)
    assert asyncio.run(compressor.acompress_documents(documents, QUERY)) == ranked
    return [document.metadata for document in ranked]


def by_page(metadata):
    return {own["best_page"]: own["relevance_score"] for own in metadata}


def test_langchains_pages_count_from_zero_and_unstructureds_from_one(target, folder, scores):
    source = str(folder / "sub/deck.pdf")
    pages = [{"page": 0}, {"page": 1.0}, {"page": "2", "page_label": "iii"}, {"page_number": 4}]
    ranked = compressed(target, [{"source": source} | page for page in pages])
    assert list(by_page(ranked).items()) == list(scores.items())
    assert {own["stored_id"] for own in ranked} == {"sub/deck.pdf"}
    assert by_page(compressed(target, [{"source": source, "page": 2}], first_page=1)) == {2: scores[2]}
    assert list(by_page(compressed(target, [{"source": source}]))) == list(scores)[:1]


def test_a_file_named_by_content_is_scored_by_the_page(target, folder, scores):
    metadata = [{"source": str(folder / "sub/deck.pdf"), "page": page} for page in range(4)]
    ranked = compressed(target, metadata, by_source=False, content=lambda each: Path(each.metadata["source"]))
    assert by_page(ranked) == scores


def test_a_path_finds_its_own_document_and_never_a_namesake(target, folder, monkeypatch):
    def stored_id(source, **options):
        return [own["stored_id"] for own in compressed(target, [{"source": source, "page": 0}], **options)]

    assert stored_id("docs/sub/deck.pdf") == ["sub/deck.pdf"]
    assert stored_id("/anywhere/named.pdf") == ["named.pdf"]
    assert stored_id("/copy/sub/deck.pdf", root="/copy") == ["sub/deck.pdf"]
    assert stored_id(str(folder / "sub/deck.pdf"), prefix="acme") == ["acme/deck.pdf"]
    for source, options in (("/2024/deck.pdf", {}), ("/copy/2024/deck.pdf", {"root": "/copy"}), ("gone.pdf", {})):
        with pytest.raises(UnknownIdError, match="not stored"):
            stored_id(source, **options)
        assert stored_id(source, skip_unknown=True, **options) == []
    with pytest.raises(SkimrankError, match="names no file"):
        stored_id(None)
    monkeypatch.chdir(folder / "sub")
    assert stored_id("./deck.pdf") == stored_id("deck.pdf") == ["sub/deck.pdf"]
    assert stored_id("../deck.pdf") == ["deck.pdf"]


def test_llama_indexs_labels_are_not_numbers(target, folder, scores):
    def ranked(*metadata, **options):
        nodes = [NodeWithScore(node=TextNode(text="chunk", metadata=own), score=1) for own in metadata]
        postprocessor = SkimrankPostprocessor(reranker=target, by_source=True, **options)
        results = postprocessor.postprocess_nodes(nodes, query_str=QUERY)
        assert not any("best_page" in node.metadata for node in nodes)
        assert not any("best_page" in node.get_content(MetadataMode.LLM) for node in results)
        return {node.metadata["best_page"]: node.score for node in results}

    book = {"file_path": str(folder / "book.pdf"), "file_name": "book.pdf"}
    overlay = next(page for page in scores if page in (3, 4))
    labelled = [book | {"page_label": label} for label in ("i", "1", "2")]
    assert ranked(*labelled) == {page: scores[page] for page in (1, 2, overlay)}
    assert len(ranked(*labelled, top_n=2, fuse=True)) == 2
    assert ranked({"file_name": "named.pdf", "page_label": "3"}) == {3: scores[3]}
    assert ranked(book | {"source": "4", "total_pages": 4}, book | {"page_label": 2}) == {4: scores[4], 2: scores[2]}
    with pytest.raises(UnknownIdError, match="no page labelled '4'"):
        ranked(book | {"page_label": "4"})


def test_chunks_of_a_file_with_no_pages_get_their_own_scores(target, reranker, folder, scores, texts):
    documents = [Document(text, metadata={"source": "notes.MD"}) for text in texts[:3]]
    documents.insert(1, Document("chunk", metadata={"source": str(folder / "sub/deck.pdf"), "page": 0}))
    ranked = SkimrankCompressor(reranker=target, by_source=True).compress_documents(documents, QUERY)
    got = {document.page_content: document.metadata["relevance_score"] for document in ranked}
    own = {texts[result.index]: pytest.approx(result.score) for result in reranker.rank(QUERY, texts[:3])}
    assert got == own | {"chunk": scores[1]}
    assert list(got.values()) == sorted(got.values(), reverse=True)


def test_llama_indexs_query_may_have_an_image(reranker, tmp_path):
    noise(64, 64).save(path := tmp_path / "query.png")
    nodes = [NodeWithScore(node=TextNode(text="bal"))]
    (node,) = SkimrankPostprocessor(reranker=reranker).postprocess_nodes(nodes, QueryBundle("", image_path=str(path)))
    assert node.score == pytest.approx(reranker.rank(path, ["bal"])[0].score)


def test_a_path_to_locate_has_a_limit(client):
    reply = client.post("/v1/locate", json={"places": [{"source": "a", "path": "a/" * 3_000}]})
    assert (reply.status_code, "4,096" in reply.text) == (400, True)
