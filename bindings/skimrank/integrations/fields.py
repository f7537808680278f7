"""The fields that LangChain's and LlamaIndex's adapters share, since both libraries build on pydantic."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from skimrank_engine.api.files import Document
from skimrank_engine.settings import Mode

from ..reranker import Reranker


class RerankFields(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    reranker: Reranker = Field(exclude=True)
    top_n: int | None = Field(default=None, ge=0, description="None keeps all.")
    mode: Mode = "exact"
    instruction: str | None = None
    by_id: bool = Field(default=False, description="Score what the reranker has indexed under each candidate's id.")
    lower_is_better: bool = Field(default=False, description="The retriever's scores are distances.")
    fusion_weight: float | None = None

    def _arguments(self, candidates: Sequence[Document], retriever_scores: Sequence[Any] | None) -> dict[str, Any]:
        """For `rank` and `arank`. Under `by_id` the candidates are ids."""
        return {
            "ids" if self.by_id else "documents": candidates,
            "top_k": self.top_n,
            "mode": self.mode,
            "instruction": self.instruction,
            "retriever_scores": retriever_scores,
            "lower_is_better": self.lower_is_better,
            "fusion_weight": self.fusion_weight,
        }
