"""The training loop."""

import gc
import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...base.hashing import digest
from ...base.streams import batches, progress_bar
from ...datasets.metrics import per_query
from ...datasets.trec import Run
from ...documents.source import Limits
from ...errors import SkimrankError
from ...models.profile import load_profile
from ...scoring.pipeline import Pipeline
from ...settings import Settings
from ...store.budgets import default_host_bytes
from .data import TrainingData
from .lists import Example
from .output import Output, Saved
from .preparation import Prepared, document_ids, prepare
from .recipe import Recipe
from .report import BEFORE, MEASURE, Report
from .stages import TrainingStage, plan_stages
from .student import Student
from .team import Team

_LARGEST_GRADIENT_NORM = 1.0


def train_adapter(settings: Settings, limits: Limits, data: TrainingData, recipe: Recipe, folder: str | Path) -> Report:
    if settings.store is None:
        raise SkimrankError("training needs a store, the folder to keep visual tokens and the teacher's scores in")
    if settings.adapter or settings.readout or settings.fp8 or settings.int8 or settings.backend != "native":
        raise SkimrankError("training starts from the base model, and takes no adapter, readout, fp8, int8 or backend")
    if settings.dtype == "float16":
        raise SkimrankError("gradients underflow in float16; train in bfloat16 or float32")
    profile = load_profile(settings)
    if profile.adapter_files:
        raise SkimrankError(f"{settings.model}: it is an adapter, and training starts from a base model")
    team = Team(settings.device)
    host_bytes = settings.host_cache_bytes
    settings = replace(
        settings,
        device=team.device,
        text_as=settings.text_as or ("pixels" if profile.description.vision else "tokens"),
        gpu_cache_bytes=settings.gpu_cache_bytes or 0,  # activations need the memory more
        host_cache_bytes=default_host_bytes() // team.size if host_bytes is None else host_bytes,
        progress=settings.progress and team.leads,
    )
    output = Output(folder)
    with closing(Pipeline(settings, limits)) as pipeline:
        prepared = prepare(pipeline, team, data, recipe)
    # The vision tower and the teacher go with the first pipeline. The second finds every document stored.
    del pipeline
    gc.collect()
    with closing(Pipeline(settings, limits)) as pipeline:
        return Trainer(pipeline, team, prepared, recipe, output).run()


class Trainer:
    def __init__(self, pipeline: Pipeline, team: Team, prepared: Prepared, recipe: Recipe, output: Output) -> None:
        self._team = team
        self._prepared = prepared
        self._recipe = recipe
        self._output = output
        self._progress = pipeline.settings.progress
        self._plan = _plan(pipeline, prepared, recipe)
        self._stages = plan_stages(prepared.lists, prepared.targets, recipe)
        saved = output.resume(self._plan)
        self._student = Student(pipeline, recipe)
        self._resumed_optimizer = saved.optimizer if saved else None
        if saved:
            for weight, value in zip(self._student.weights, saved.weights, strict=True):
                weight.detach().copy_(value)
            self._report = saved.report
        else:
            queries = {stage.name: len(stage.examples) for stage in self._stages}
            baselines = {name: self._judge(run) for name, run in prepared.baselines.items()}
            self._report = Report(prepared.labels, queries, baselines)
        team.wait()  # until every process has read the checkpoint

    def run(self) -> Report:
        if BEFORE not in self._report.ndcg:
            self._evaluate(BEFORE)
        for stage in self._stages:
            if stage.name not in self._report.ndcg:
                self._train(stage)
                if self._team.leads and stage is not self._stages[-1]:
                    self._student.save(self._output.folder / stage.name.replace(" ", "-"))
                self._evaluate(stage.name)
        if self._team.leads:
            self._student.save(self._output.folder)
            self._output.finish()
        self._team.wait()
        return self._report

    def _train(self, stage: TrainingStage) -> None:
        optimizer = torch.optim.AdamW(self._student.weights, weight_decay=0, fused=True)
        if self._resumed_optimizer:
            optimizer.load_state_dict(self._resumed_optimizer)
            self._resumed_optimizer = None
        steps = stage.batches(self._recipe.batch_size, self._recipe.seed)
        losses = self._report.losses.setdefault(stage.name, [])
        with progress_bar(stage.name, len(steps), "steps", self._progress) as bar:
            bar.update(len(losses))
            for step in range(len(losses), len(steps)):
                loss = self._backward(stage, steps[step])
                norm = torch.nn.utils.clip_grad_norm_(self._student.weights, _LARGEST_GRADIENT_NORM)
                if not math.isfinite(loss + norm.item()):
                    raise SkimrankError(f"{stage.name}, step {step + 1}: the loss or its gradient is not finite")
                optimizer.param_groups[0]["lr"] = stage.rate(step, len(steps))
                optimizer.step()
                losses.append(loss)
                if len(losses) % self._recipe.save_every == 0:
                    self._save(optimizer.state_dict())
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()

    def _backward(self, stage: TrainingStage, batch: list[Example]) -> float:
        """Leaves the whole batch's gradient in every process, however it was divided, and returns its loss."""
        gradients = [torch.zeros_like(weight) for weight in self._student.weights]
        for weight, gradient in zip(self._student.weights, gradients, strict=True):
            weight.grad = gradient
        total = gradients[0].new_zeros(())
        for examples in batches(self._team.share(batch), lambda _: 1, self._recipe.micro_batch):
            losses = list(map(stage.loss, self._student.logits(examples), examples))
            loss = torch.stack(losses).sum() / len(batch)
            loss.backward()
            total += loss.detach()
        self._team.add_up([total, *gradients])
        return total.item()

    def _evaluate(self, name: str) -> None:
        held = self._prepared.lists.held_out
        own = self._team.share(held)
        run = {}
        with progress_bar("evaluating", len(own), "queries", self._progress) as bar:
            for example in own:
                scores = self._student.scores(example)
                if not math.isfinite(sum(scores)):
                    raise SkimrankError(f"query {example.id!r}: the model's score is not finite")
                # In the order of their ids, so that a tie does not inherit the first stage's ranking.
                run[example.id] = dict(sorted(zip(example.documents, scores, strict=True)))
                bar.update()
        run = self._team.merged(run)
        self._report.ndcg[name] = self._judge({example.id: run[example.id] for example in held})
        self._save(None)

    def _judge(self, run: Run) -> dict[str, float]:
        return per_query(run, self._prepared.qrels, MEASURE)

    def _save(self, optimizer: dict[str, Any] | None) -> None:
        if self._team.leads:
            weights = [weight.detach() for weight in self._student.weights]
            self._output.save(self._plan, Saved(self._report, weights, optimizer))


def _plan(pipeline: Pipeline, prepared: Prepared, recipe: Recipe) -> dict[str, Any]:
    """All that the result depends on. A checkpoint is resumed only under the same."""
    lists = prepared.lists
    model = pipeline.model
    sources = pipeline.store.sources_of(document_ids(lists.distilled + lists.contrasted + lists.held_out))
    targets = [[prepared.targets[example.id][id_] for id_ in example.documents] for example in lists.distilled]
    qrels = {id_: dict(own) for id_, own in prepared.qrels.items()}
    return {
        "model": model.identity.weights,
        "dtype": model.placement.dtype_name,
        "max_length": pipeline.settings.max_length,
        "visual_tokens": pipeline.settings.visual_tokens,
        **model.profile.recorded_settings,
        **recipe.decisive,
        "teacher": prepared.teacher,
        "data": digest(vars(lists), sources, targets, qrels),
    }
