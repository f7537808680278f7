"""LlamaIndex's node postprocessor."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, Node, NodeWithScore, QueryBundle

from skimrank_engine.api.files import Document
from skimrank_engine.api.values import Result
from skimrank_engine.errors import SkimrankError

from ..containers import as_list
from ..places import Place
from .fields import Asked, RerankFields, whole_number


class SkimrankPostprocessor(RerankFields, BaseNodePostprocessor):
    """Returns the nodes best first, with new scores. It reads a node's text, and its image if it has one."""

    fuse: bool = False  # with the scores that the nodes came with

    @classmethod
    def class_name(cls) -> str:
        return "SkimrankPostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        nodes = as_list("nodes", nodes)
        return self._scored(nodes, self._rank(self._asked(nodes, query_bundle)))

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        nodes = as_list("nodes", nodes)
        return self._scored(nodes, await self._arank(self._asked(nodes, query_bundle)))

    def _asked(self, nodes: Sequence[NodeWithScore], query: QueryBundle | None) -> Asked:
        if query is None:
            raise SkimrankError("reranking needs a query")
        scores = [node.score for node in nodes] if self.fuse else None
        asked: Document = [Path(query.image_path), query.query_str] if query.image_path else query.query_str
        return Asked(asked, [self._candidate(node.node) for node in nodes], scores)

    def _candidate(self, node: BaseNode) -> Any:
        file = node.metadata.get("file_path") or node.metadata.get("file_name")
        if self._is_by_source(file):
            return self._node_place(file, node.metadata, f"node {node.node_id!r}")
        return node.node_id if self.by_id else _document(node)

    def _node_place(self, file: object, metadata: Mapping[str, Any], name: str) -> Place:
        label = metadata.get("page_label")
        if isinstance(label, str):  # PDFReader's, which is what the page calls itself
            return self._place(name, file, label=label)
        # PptxReader's label is the slide's number, and PyMuPDFReader has the page's under `source`. All count from 1.
        number = metadata.get("page_number", label)
        if number is None and "total_pages" in metadata and str(metadata.get("source")).isdecimal():
            number = metadata["source"]
        return self._place(name, file, None if number is None else whole_number(name, number))

    def _scored(self, nodes: Sequence[NodeWithScore], results: Sequence[Result]) -> list[NodeWithScore]:
        return [
            NodeWithScore(node=_with(nodes[result.index].node, self._findings(result)), score=result.score)
            for result in results
        ]


def _with(node: BaseNode, findings: dict[str, object]) -> BaseNode:
    """A copy, since the index holds the node itself. No model is shown the findings."""
    if not findings:
        return node
    changes = {
        "metadata": node.metadata | findings,
        "excluded_embed_metadata_keys": [*node.excluded_embed_metadata_keys, *findings],
        "excluded_llm_metadata_keys": [*node.excluded_llm_metadata_keys, *findings],
    }
    return node.model_copy(update=changes)


def _document(node: BaseNode) -> Document:
    text = node.get_content(MetadataMode.EMBED)
    places: tuple[str | bytes | None, str | Path | None, object]
    if isinstance(node, ImageNode):
        places = node.image, node.image_path, node.image_url
    elif isinstance(node, Node) and (image := node.image_resource):
        places = image.data, image.path, image.url
    else:
        return text
    data, path, url = places
    if data or path:
        return [text, base64.b64decode(data) if data else Path(path or "")]
    if url:
        raise SkimrankError(f"node {node.node_id!r}: its image is only a URL, and skimrank fetches none")
    return text
