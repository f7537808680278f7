"""The study behind the default fusion weight: the weight whose worst loss to any row's best weight is least."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from skimrank_engine.datasets.metrics import per_query
from skimrank_engine.settings import Settings

from .quality.evaluation import outcomes
from .quality.journal import Outcome
from .quality.protocol import Protocol
from .quality.reranking import fused_run
from .quality.task import Task, load_task

WEIGHTS = [step / 10 for step in range(11)]
WEAK = "HuggingFaceTB/SmolVLM-256M-Instruct"
STRONG = "cross-encoder/ms-marco-MiniLM-L6-v2"
# For each model, how many queries are drawn from each collection.
QUERIES = {
    WEAK: {"xquad-en": 100, "scifact": 50},
    STRONG: {"xquad-en": 200, "scifact": 100, "qmsum": 50},
}


def sweep(task: Task, outcome: Outcome) -> list[float]:
    """NDCG@10 × 100 at each of `WEIGHTS`."""
    runs = (fused_run(task, outcome, weight).run for weight in WEIGHTS)
    return [100 * fmean(per_query(run, task.qrels).values()) for run in runs]


def worst_losses(rows: list[list[float]]) -> list[float]:
    losses = [[max(row) - value for value in row] for row in rows]
    return [max(column) for column in zip(*losses, strict=True)]


def _sweeps(data: Path, output: Path) -> Iterator[tuple[str, list[float]]]:
    for model, collections in QUERIES.items():
        for collection, queries in collections.items():
            protocol = Protocol(candidates=8, queries=queries, seed=0)
            if model == STRONG:
                protocol = replace(protocol, modes=(), cross_encoders=[model])
            task = load_task(str(data / collection), protocol)
            *_, reranked = outcomes(task, protocol, Settings(WEAK), output)
            yield f"{model.partition('/')[2]}, {collection}, {len(task.tested)} queries", sweep(task, reranked)


def main(
    data: Annotated[Path, typer.Argument(help="Holds a folder for each collection.")],
    output: Annotated[Path, typer.Option(help="For what resuming needs.")] = Path("eval"),
) -> None:
    """NDCG@10 × 100 of BM25's top 8, fused with a weak and a strong model at each weight."""
    rows = dict(_sweeps(data, output))
    losses = worst_losses(list(rows.values()))
    rows["worst loss"] = losses
    print("| weight |", " | ".join(map(str, WEIGHTS)), "|")
    for name, values in rows.items():
        print(f"| {name} |", " | ".join(f"{value:.1f}" for value in values), "|")
    print(f"The least worst loss is at {WEIGHTS[losses.index(min(losses))]}.")


if __name__ == "__main__":
    typer.run(main)
