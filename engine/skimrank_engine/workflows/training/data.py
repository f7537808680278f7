"""What a user trains on, and its split into training and held-out queries."""

import random
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from ...datasets.trec import Run
from ...documents.source import Document
from ...errors import SkimrankError, listed
from .recipe import Recipe

_LARGEST_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class TrainingData:
    """Documents are read more than once, so they cannot come from an iterator."""

    documents: Mapping[str, Document] | Iterable[tuple[str, Document]]
    queries: Mapping[str, str]
    qrels: Run | None = None  # with these, only the queries that they judge are trained on
    eval_qrels: Run | None = None
    eval_queries: Mapping[str, str] | None = None
    eval_documents: Mapping[str, Document] | Iterable[tuple[str, Document]] | None = None
    run: Run | None = None  # candidates, instead of BM25's
    teacher_scores: Run | None = None  # instead of a teacher model's


def relevant(qrels: Run | None, query: str) -> list[str]:
    return [id_ for id_, grade in (qrels or {}).get(query, {}).items() if grade > 0]


def split_queries(data: TrainingData, recipe: Recipe) -> tuple[dict[str, str], dict[str, str]]:
    """The training queries and the held-out ones, each by id."""
    chance = random.Random(recipe.seed)
    training = _judged(data.queries, data.qrels, "the training qrels")
    if data.eval_queries is not None:
        held = _judged(data.eval_queries, data.eval_qrels or data.qrels, "the evaluation qrels")
    elif data.eval_qrels is not None:
        held = _judged(data.queries, data.eval_qrels, "the evaluation qrels")
        training = training if data.qrels else _without(training, held)
    elif data.eval_documents is not None:
        raise SkimrankError("evaluation documents need their own queries or qrels")
    else:
        # By wording, so that a query asked twice falls on one side.
        wordings = list(dict.fromkeys(map(_wording, training.values())))
        count = min(recipe.held_out, max(int(len(wordings) * _LARGEST_HELD_OUT_SHARE), 1))
        chosen = set(chance.sample(wordings, count))
        held = {id_: query for id_, query in training.items() if _wording(query) in chosen}
        training = _without(training, held)
    seen = set(map(_wording, training.values()))
    if shared := [id_ for id_, query in held.items() if id_ in training or _wording(query) in seen]:
        raise SkimrankError(f"evaluation queries overlap the training queries, by id or by wording: {listed(shared)}")
    if not training:
        raise SkimrankError("no query is left to train on once the evaluation queries are held out")
    held = _sample(held, recipe.held_out, chance)  # first, so that max_queries does not change it
    return _sample(training, recipe.max_queries, chance), held


def _judged(queries: Mapping[str, str], qrels: Run | None, name: str) -> dict[str, str]:
    if not isinstance(queries, Mapping) or not all(isinstance(text, str) for pair in queries.items() for text in pair):
        raise SkimrankError("queries must be a mapping from id to text, each a str")
    kept = {id_: query for id_, query in queries.items() if qrels is None or relevant(qrels, id_)}
    if not kept:
        raise SkimrankError(f"{name} give none of the queries a relevant document" if queries else "no queries")
    return kept


def _wording(query: str) -> str:
    return " ".join(re.findall(r"[^\s.,;:!?¿¡。、\"']+", unicodedata.normalize("NFKC", query).casefold()))


def _without(queries: Mapping[str, str], ids: Collection[str]) -> dict[str, str]:
    return {id_: query for id_, query in queries.items() if id_ not in ids}


def _sample(queries: dict[str, str], most: int | None, chance: random.Random) -> dict[str, str]:
    if most is None or most >= len(queries):
        return queries
    return {id_: queries[id_] for id_ in chance.sample(list(queries), most)}
