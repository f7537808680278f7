"""Each idea of `fast` mode on real weights, tested on queries and documents that were not used for fitting.

python -m skimrank_bench.ablation DATA/xquad-en --store DIR prints the ablation of docs/benchmarks.md.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from skimrank import DocumentFiles
from skimrank_engine.scoring import fusion

from .local import Reranker
from .speed.plan import SMALL_MODEL
from .splits import Split, split_by_document

_FIT_DOCUMENTS = 120
_PLAIN: dict[str, Any] = {"order": "document-first", "keep": 1.0}


def main(
    dataset: Path,
    store: Path = typer.Option(),  # noqa: B008
    model: str = SMALL_MODEL,
    text_as: str | None = None,
    depth: int = 12,
    first: int = 7,
    components: int = 256,
    fit_queries: int = 128,
    test_queries: int = 200,
) -> None:
    documents = {id_: str(text) for id_, text in DocumentFiles([dataset])}
    split = split_by_document(dataset, documents, _FIT_DOCUMENTS, fit_queries, test_queries)
    lean = {"first": first, "tail": "bare"}
    rows: dict[str, dict[str, Any]] = {
        "Ridge on the last state": {"pool_mean": False},
        "and on the mean": {},
        "with half the visual tokens, `even`": {"keep": 0.5},
        "with half the visual tokens, `ink`": {"keep": 0.5, "pattern": "ink"},
        "with a band": {"first": first},
        "with a band and a short tail": lean | {"tail": "short"},
        "with a band and a bare tail": lean,
        f"and {components} components": lean | {"components": components},
        f"or {components // 4}": lean | {"components": components // 4},
        f"{components} components and int8 products": lean | {"components": components, "int8": True},
    }
    settings: dict[str, Any] = {"text_as": text_as, "progress": False}
    with Reranker(model, store=store, **settings) as reranker:
        reranker.index(documents)
        exact = _logits(reranker, split, "exact")
        print(f"BM25 {split.mean([list(ids.values()) for ids in split.test.values()])}, exact {split.mean(exact)}")
        print(f"| {depth} layers | NDCG@10 | Agreement | FLOPs against `exact` | kB a document |")

        def show(name: str, cost: float, size: int) -> None:
            logits = _logits(reranker, split, "fast")
            agreement = fusion.correlation(list(logits), list(exact))
            print(f"| {name} | {split.mean(logits)} | {agreement:.2f} | {cost:.1%} | {size / 1e3:,.1f} |", flush=True)

        readouts = reranker.engine.readouts
        for name, options in rows.items():
            chosen = reranker.calibrate(split.queries, run=split.fit, depth=depth, **_PLAIN | options).chosen
            assert chosen
            show(name, chosen.cost, chosen.bytes)
            if not options:
                readouts.use(replace(readouts.margin(), setting=chosen.setting))
                show("The model's own head there (logit lens)", chosen.cost, chosen.bytes)


def _logits(reranker: Reranker, split: Split, mode: Any) -> fusion.Floats:
    scores = [reranker.score(split.queries[query], ids=list(ids), mode=mode) for query, ids in split.test.items()]
    return np.array(scores, np.float64)


if __name__ == "__main__":
    typer.run(main)
