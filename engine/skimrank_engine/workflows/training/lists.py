"""Each query's candidates: for the two stages, and for evaluation."""

import heapq
import logging
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ...datasets.trec import Run
from ...errors import SkimrankError, listed
from .data import TrainingData, relevant, split_queries
from .documents import Pool
from .recipe import Recipe

_log = logging.getLogger("skimrank")


class Example(NamedTuple):
    id: str
    query: str
    documents: list[str]  # ids; in stage 2 the first is the positive


@dataclass(frozen=True)
class Lists:
    distilled: list[Example]
    contrasted: list[Example]
    held_out: list[Example]  # in the first stage's order


def draw_lists(data: TrainingData, recipe: Recipe, pool: Pool, eval_pool: Pool) -> Lists:
    training, held = split_queries(data, recipe)
    qrels = data.qrels
    scores = data.teacher_scores
    size = recipe.negatives + 1
    contrasts = bool(qrels and recipe.stage2_epochs)
    if not contrasts and not recipe.stage1_epochs:
        raise SkimrankError("stage 2 needs qrels, and stage 1 is turned off")

    if data.run is not None:
        run = eval_run = data.run
    else:
        depth = size + max(len(relevant(qrels, id_)) for id_ in training)
        if eval_pool is pool:
            run = eval_run = pool.search(training | held, max(depth, recipe.eval_candidates))
        else:
            run = pool.search(training, depth)
            eval_run = eval_pool.search(held, recipe.eval_candidates)

    chance = random.Random(recipe.seed)
    mined = {}
    given = {}
    for id_ in training:
        positives = relevant(qrels, id_)
        first = chance.sample(positives, min(len(positives), 1))
        negatives = [document for document in _best(run, id_, size + len(positives)) if document not in positives]
        mined[id_] = (first + negatives)[:size]
        if scores is not None:
            first = [document for document in first if document in scores.get(id_, ())]
            others = [document for document in scores.get(id_, ()) if document not in first]
            given[id_] = first + chance.sample(others, min(len(others), size - len(first)))
    return Lists(
        _examples(training, mined if scores is None else given, "stage 1") if recipe.stage1_epochs else [],
        _examples(training, mined, "stage 2") if contrasts else [],
        _examples(held, {id_: _best(eval_run, id_, recipe.eval_candidates) for id_ in held}, "evaluation"),
    )


def _best(run: Run, query: str, count: int) -> list[str]:
    scores = run.get(query, {})
    return heapq.nlargest(count, scores, key=scores.__getitem__)


def _examples(queries: Mapping[str, str], candidates: Mapping[str, list[str]], purpose: str) -> list[Example]:
    examples = [Example(id_, query, candidates[id_]) for id_, query in queries.items() if len(candidates[id_]) > 1]
    if not examples:
        raise SkimrankError(f"{purpose}: no query has two or more candidates; do the files use the same query ids?")
    if short := [id_ for id_ in queries if len(candidates[id_]) < 2]:
        _log.warning("%s leaves out queries with fewer than two candidates: %s", purpose, listed(short))
    return examples
