"""RenderRank's own figures (Hong et al., 2026), which are kept apart from every measured one."""

from typing import NamedTuple

SOURCE = "Published by RenderRank (Hong et al., 2026): one RTX A6000, BM25's top 100 on 11 BEIR sets"


class Published(NamedTuple):
    system: str
    ndcg_at_10: float
    tokens: int
    forward_pps: float
    with_vision_pps: float | None = None
    estimated_tflops: float | None = None


PUBLISHED = (
    Published("RenderRank, 12 pt", 55.96, 290, 76.83, 37.31, 0.63),
    Published("RenderRank, 10 pt", 55.04, 236, 94),
    Published("RenderRank, 14 pt", 56.43, 371, 63),
    Published("Qwen3-Reranker-4B", 57.99, 439, 22.41),
    Published("bge-reranker-v2-gemma", 55.82, 399, 35.51, None, 1.10),
    Published("LAMAR-600m", 55.19, 409, 67.55),
    Published("zerank-2", 51.98, 381, 27.61),
)
