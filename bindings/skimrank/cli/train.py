import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from skimrank_engine.api.values import Recipe
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import Settings

from .options import Encoding, Instruction, Json, model_flags
from .output import note, print_json, print_table

if TYPE_CHECKING:
    from skimrank_engine.workflows.training.job import Report


@model_flags(
    *("model", "store", "device", "dtype", "text_as", "max_length", "font_size", "line_spacing", "max_pixels"),
    *("prompt", "order", "visual_tokens", "batch_tokens", "host_cache_bytes", "disk_cache_bytes", "progress"),
)
def train(
    settings: Settings,
    corpus: Annotated[list[Path], typer.Argument(help="Files, folders, tables or BEIR folders.")],
    queries: Annotated[Path, typer.Option(help="One a line, or a table.")],
    output: Annotated[Path, typer.Option(help="A new folder for the adapter, or that of a run to resume.")],
    qrels: Annotated[Path | None, typer.Option(help="Labels of the training queries. Stage 2 needs them.")] = None,
    eval_qrels: Annotated[Path | None, typer.Option(help="Labels of the queries to hold out.")] = None,
    eval_queries: Annotated[Path | None, typer.Option(help="Held-out queries, if in a file of their own.")] = None,
    eval_corpus: Annotated[list[Path] | None, typer.Option(help="Their documents, if not the corpus.")] = None,
    run: Annotated[Path | None, typer.Option(help="Each query's candidates, instead of BM25's.")] = None,
    teacher: Annotated[str, typer.Option(help="A sentence-transformers cross encoder.")] = Recipe.teacher,
    teacher_scores: Annotated[Path | None, typer.Option(help="A run file of logits, instead of a teacher.")] = None,
    rank: Annotated[int, typer.Option(help="Of LoRA.")] = Recipe.rank,
    alpha: Annotated[int, typer.Option(help="Of LoRA.")] = Recipe.alpha,
    stage1_epochs: Annotated[float, typer.Option(help="Of distillation; 0 skips it.")] = Recipe.stage1_epochs,
    stage2_epochs: Annotated[float, typer.Option(help="Of contrastive training; 0 skips it.")] = Recipe.stage2_epochs,
    stage1_learning_rate: Annotated[float, typer.Option(help="At its peak.")] = Recipe.stage1_learning_rate,
    stage2_learning_rate: Annotated[float, typer.Option(help="At its peak.")] = Recipe.stage2_learning_rate,
    temperature: Annotated[float, typer.Option(help="Divides the logits in stage 2.")] = Recipe.temperature,
    negatives: Annotated[int, typer.Option(help="Hard negatives for each query.")] = Recipe.negatives,
    batch_size: Annotated[int, typer.Option(help="Queries a step, over all processes.")] = Recipe.batch_size,
    micro_batch: Annotated[int, typer.Option(help="Queries a pass; passes accumulate.")] = Recipe.micro_batch,
    gradient_checkpointing: Annotated[
        bool, typer.Option(help="Recompute activations to save memory.")
    ] = Recipe.gradient_checkpointing,
    teacher_batch: Annotated[int, typer.Option(help="Pairs that the teacher reads at once.")] = Recipe.teacher_batch,
    max_queries: Annotated[int | None, typer.Option(help="Train on a sample of this many.")] = Recipe.max_queries,
    held_out: Annotated[int, typer.Option(help="Evaluate on at most this many queries.")] = Recipe.held_out,
    eval_candidates: Annotated[int, typer.Option(help="For each held-out query.")] = Recipe.eval_candidates,
    save_every: Annotated[int, typer.Option(help="Steps between checkpoints.")] = Recipe.save_every,
    instruction: Instruction = Recipe.instruction,
    seed: int = Recipe.seed,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Train a LoRA adapter that reads rendered text. Run it again to resume."""
    recipe = Recipe(**{name: value for name, value in locals().items() if name in Recipe.__dataclass_fields__})
    if settings.store is None:
        raise SkimrankError("train needs --store, the folder to keep visual tokens and the teacher's scores in")

    from transformers.utils.logging import disable_progress_bar

    from skimrank_engine.api.files import DocumentFiles, read_qrels, read_queries, read_run
    from skimrank_engine.workflows.training.job import can_resume

    from .. import training

    leads = os.environ.get("RANK", "0") == "0"  # under accelerate, one process speaks for all
    if not (leads and settings.progress and sys.stderr.isatty()):
        disable_progress_bar()
    if leads and can_resume(output):
        note(f"Resuming the run in {output}")
    data = training.TrainingData(
        DocumentFiles(corpus, encoding=encoding),
        read_queries(queries, encoding=encoding),
        qrels=read_qrels(qrels, encoding=encoding) if qrels else None,
        eval_qrels=read_qrels(eval_qrels, encoding=encoding) if eval_qrels else None,
        eval_queries=read_queries(eval_queries, encoding=encoding) if eval_queries else None,
        eval_documents=DocumentFiles(eval_corpus, encoding=encoding) if eval_corpus else None,
        run=read_run(run, encoding=encoding) if run else None,
        teacher_scores=read_run(teacher_scores, encoding=encoding) if teacher_scores else None,
    )
    report = training.train(data, output, recipe, **vars(settings))
    if leads:
        if as_json:
            print_json(report.to_json())
        else:
            _print_report(report)
        note(f"Saved the adapter and its chart in {output}; use it with --adapter {output}")


def _print_report(report: "Report") -> None:
    from skimrank_engine.workflows.training.job import BEFORE, MEASURE

    rows = [
        (
            f"after {system}" if system in report.losses else system,
            "{:.3f} [{:.3f}, {:.3f}]".format(*report.quality(system)),
            "{:+.3f} [{:+.3f}, {:+.3f}]".format(*report.gain(system)) if system in report.losses else "",
        )
        for system in report.ndcg
    ]
    print_table(("", f"{MEASURE} [95% interval]", "gain over before"), rows)
    judge = "the qrels" if report.labels == "qrels" else "the teacher's first choice"
    print(f"{len(report.ndcg[BEFORE]):,} held-out queries, judged by {judge}.")
