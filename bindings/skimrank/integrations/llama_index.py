"""LlamaIndex's node postprocessor."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, Node, NodeWithScore, QueryBundle

from skimrank_engine.api.files import Document
from skimrank_engine.api.values import Result
from skimrank_engine.errors import SkimrankError

from ..containers import as_list
from .fields import RerankFields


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
        return _ranked(nodes, self.reranker.rank(**self._request(nodes, query_bundle)))

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        nodes = as_list("nodes", nodes)
        return _ranked(nodes, await self.reranker.arank(**self._request(nodes, query_bundle)))

    def _request(self, nodes: Sequence[NodeWithScore], query: QueryBundle | None) -> dict[str, Any]:
        if query is None:
            raise SkimrankError("reranking needs a query")
        candidates = [node.node_id if self.by_id else _document(node.node) for node in nodes]
        scores = [node.score for node in nodes] if self.fuse else None
        return {"query": query.query_str, **self._arguments(candidates, scores)}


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


def _ranked(nodes: Sequence[NodeWithScore], results: Sequence[Result]) -> list[NodeWithScore]:
    return [NodeWithScore(node=nodes[result.index].node, score=result.score) for result in results]
