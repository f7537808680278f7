"""What is done once before the first step: choosing candidates, encoding them, and asking the teacher."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...datasets.trec import Run
from ...errors import SkimrankError, blame
from ...scoring.pipeline import Pipeline
from .data import TrainingData
from .documents import Pool
from .lists import Example, Lists, draw_lists
from .recipe import Recipe
from .teacher import Teacher
from .team import Team


@dataclass(frozen=True)
class Prepared:
    lists: Lists
    teacher: str | None  # None where no model was asked
    targets: Run  # the teacher's scores
    qrels: Run  # of the held-out queries
    labels: str  # where those came from
    baselines: dict[str, Run]


def prepare(pipeline: Pipeline, team: Team, data: TrainingData, recipe: Recipe) -> Prepared:
    pool = Pool(data.documents, pipeline.corpus.limits)
    eval_pool = pool if data.eval_documents is None else Pool(data.eval_documents, pipeline.corpus.limits)
    lists = draw_lists(data, recipe, pool, eval_pool)
    training = lists.distilled + lists.contrasted
    held = lists.held_out
    for id_, query in {example.id: example.query for example in training + held}.items():
        with blame(f"query {id_!r}", SkimrankError):
            pipeline.router.whole(recipe.instruction).prompt(query)
    name = recipe.teacher if data.teacher_scores is None and lists.distilled else None
    teacher = None if name is None else Teacher(name, pipeline, recipe.teacher_batch)

    by_pool = [(pool, training + held)] if eval_pool is pool else [(pool, training), (eval_pool, held)]
    for source, examples in by_pool:
        source.store(pipeline, team.share(document_ids(examples)))
        team.wait()
    targets = data.teacher_scores or {}
    if teacher:
        own_share = team.share(lists.distilled + held)
        targets = team.merged(teacher.scores(own_share))

    baselines: dict[str, Run] = {
        "BM25" if data.run is None else "run": {e.id: {id_: -n for n, id_ in enumerate(e.documents)} for e in held}
    }
    if all(id_ in targets.get(example.id, ()) for example in held for id_ in example.documents):
        baselines["teacher"] = {e.id: {id_: targets[e.id][id_] for id_ in sorted(e.documents)} for e in held}
    if qrels := data.eval_qrels or data.qrels:
        return Prepared(lists, name, targets, {example.id: qrels[example.id] for example in held}, "qrels", baselines)
    if "teacher" not in baselines:
        raise SkimrankError("with no qrels, the teacher's scores must cover the held-out queries' candidates")
    best = {id_: {max(scores, key=scores.__getitem__): 1.0} for id_, scores in baselines.pop("teacher").items()}
    return Prepared(lists, name, targets, best, "teacher", baselines)


def document_ids(examples: Sequence[Example]) -> list[str]:
    return sorted({id_ for example in examples for id_ in example.documents})
