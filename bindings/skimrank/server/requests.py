"""Request bodies. One model takes Cohere's, Jina's, TEI's and vLLM's fields, since their routes collide."""

from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import AliasChoices, BaseModel, Field, model_validator

from skimrank_engine.api.values import Id
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Mode

from ..places import Place
from .candidates import GivenId, StoredPage, names_stored, to_id
from .documents import Given

T = TypeVar("T")

_LONGEST_PATH = 4_096

# Without `fail_fast`, a long list of mistakes costs an error object each.
Many: TypeAlias = Annotated[list[T], Field(fail_fast=True)]
Count: TypeAlias = Annotated[int, Field(ge=0)]


class Scoring(BaseModel):
    """Unknown fields are ignored, and null is the same as absent."""

    model: str | None = Field(None, description="Any name is accepted. That of a loaded adapter selects it.")
    mode: Mode | None = None
    instruction: str | None = None
    chat_template_kwargs: dict[str, Any] | None = Field(None, description="Only its `instruction` is read.")
    rescore: int | None = Field(None, ge=1, description="How many a cascade scores exactly.")
    adapter: str | None = None
    max_tokens_per_doc: Count | None = Field(None, description="Visual tokens count too. 0 is no limit.")
    max_tokens_per_query: Count | None = None
    truncate_prompt_tokens: int | None = Field(None, ge=-1, description="Cuts documents so that a pair fits.")
    truncate: bool | None = Field(None, description="If false, a document that would be cut is an error.")
    truncation_side: Literal["left", "right", "Left", "Right"] | None = Field(
        None, validation_alias=AliasChoices("truncation_side", "truncation_direction")
    )
    raw_scores: bool | None = Field(None, description="Logits, instead of scores from 0 to 1.")
    use_activation: bool | None = Field(None, description="False is the same as `raw_scores`.")

    @property
    def asked_instruction(self) -> str | None:
        nested = (self.chat_template_kwargs or {}).get("instruction")
        return nested if isinstance(nested, str) else self.instruction

    def check_cut(self, what: str) -> None:
        if self.truncate is False:
            raise SkimrankError(f"{what} is too long, and `truncate` is false")
        if self.truncation_side in ("left", "Left"):
            raise SkimrankError(f"{what} is too long, and can be truncated only on the right")


class Ordering(Scoring):
    query: Given
    top_n: Count | None = Field(None, description="0 is all.")
    return_parts: bool | None = Field(None, description="Adds the logit of every page or window.")
    fusion_weight: float | None = Field(None, ge=0, le=1)


class SearchRequest(Ordering):
    candidates: int | None = Field(None, ge=1, description="How many pages BM25 hands to the model.")
    textless: Count | None = Field(None, description="How many pages with no text are scored too.")


class RerankRequest(Ordering):
    """Give one of `documents`, `ids` and `texts`. `texts` selects TEI's reply."""

    documents: Many[Given] | Given | None = None
    ids: Many[GivenId] | None = None
    texts: Many[str] | None = None
    rank_fields: Annotated[Many[str], Field(max_length=64)] | None = None
    return_documents: bool | None = Field(None, description="True unless given.")
    return_text: bool | None = Field(None, description="For `texts`; false unless given.")
    retriever_scores: Many[float] | None = Field(None, description="One for each candidate, to fuse with the model's.")
    lower_is_better: bool | None = Field(None, description="The retriever's scores are distances.")
    per_page: bool | None = Field(None, description="A result for each page or window, across all candidates.")
    skip_unknown: bool | None = Field(None, description="Ids and pages that are not stored go to `unknown`.")

    @model_validator(mode="after")
    def _take_ids_among_documents(self) -> Self:
        """Some clients can send nothing but `documents`."""
        documents = [] if self.documents is None else as_list(self.documents)
        if documents and self.ids is None and not self.rank_fields and all(map(names_stored, documents)):
            self.ids = [StoredPage.model_validate(getattr(document, "model_extra", None)) for document in documents]
            self.documents = None
        return self

    def stored(self) -> list[Id] | None:
        return None if self.ids is None else list(map(to_id, self.ids))

    def given(self) -> list[Given] | None:
        """The inline documents, or None for a request by id."""
        # Cohere's SDK always sends `documents`, so beside `ids` an empty list counts as none.
        documents = None if self.ids is not None and self.documents == [] else self.documents
        if [documents, self.ids, self.texts].count(None) != 2:
            raise SkimrankError("give one of documents, ids and texts")
        if self.texts is not None:
            if self.per_page:
                raise SkimrankError("`per_page` needs `documents` or `ids`")
            return list(self.texts)
        return None if documents is None else as_list(documents)


class ScoreRequest(Scoring):
    """One query for all the documents, or one for each. vLLM's other names for the two lists work too."""

    queries: Many[Given] | Given = Field(validation_alias=AliasChoices("queries", "text_1", "data_1"))
    documents: Many[Given] | Given = Field(validation_alias=AliasChoices("documents", "items", "text_2", "data_2"))


class PutRequest(BaseModel):
    documents: dict[str, Given] = Field(description="By id.")
    instruction: str | None = Field(None, description="That of the prefixes to store.")
    prefixes: bool | None = Field(None, description="Also stores those of `exact`, which are large.")


class DeleteRequest(BaseModel):
    ids: Many[str]


class LocateRequest(BaseModel):
    places: Many[Place]
    prefix: str = Field("", max_length=_LONGEST_PATH)
    skip_unknown: bool = False

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        """Every ending of a path is looked up."""
        if any(max(len(place.source), len(place.path)) > _LONGEST_PATH for place in self.places):
            raise ValueError(f"a path has at most {_LONGEST_PATH:,} characters")
        return self


# The fields above that can hold a list of documents, or as many of something else.
COUNTED = ("documents", "ids", "texts", "items", "text_2", "data_2", "queries", "text_1", "data_1", "places")


def as_list(given: list[Given] | Given) -> list[Given]:
    return given if isinstance(given, list) else [given]
