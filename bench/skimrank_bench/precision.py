"""How far each cheaper form moves real-weight logits from those of float32 on rendered text.

python -m skimrank_bench.precision DATASET --model M --store DIR prints the table of docs/benchmarks.md.
"""

from pathlib import Path
from typing import Any

import numpy as np
import typer

from skimrank import DocumentFiles
from skimrank_engine.scoring import fusion
from skimrank_engine.settings import Mode

from .local import Reranker
from .splits import Split, lists_about, read_judged

_BASE: dict[str, Any] = {"dtype": "bfloat16", "text_as": "pixels"}
FORMS: dict[str, tuple[dict[str, Any], Mode]] = {
    "float32": ({"dtype": "float32"}, "exact"),
    "float32, int8 prefix at full depth": ({"dtype": "float32"}, "fast"),
    "bfloat16": ({}, "exact"),
    "bfloat16, int8 visual tokens": ({"visual_tokens": "int8"}, "exact"),
    "bfloat16, int8 products": ({"int8": True}, "exact"),
    "bfloat16, FP8 products": ({"fp8": True}, "exact"),
    "bfloat16, text as tokens": ({"text_as": "tokens"}, "exact"),
}


def main(
    dataset: Path, model: str = typer.Option(), store: str = typer.Option(), documents: int = 40, queries: int = 40
) -> None:
    texts = {id_: str(text) for id_, text in list(DocumentFiles([dataset]))[:documents]}
    asked, qrels = read_judged(dataset)
    split, baseline = Split(asked, qrels, {}, lists_about(texts, asked, qrels, queries)), None
    print("| form | RMS logit change | largest | agreement | NDCG@10 |")
    for name, (settings, mode) in FORMS.items():
        with Reranker(model, store=store, **_BASE | settings) as reranker:
            reranker.index(texts)
            if mode == "fast":
                reranker.engine.readouts.use(reranker.engine.readouts.margin())
            logits = np.array(
                [reranker.score(asked[query], ids=list(ids), mode=mode) for query, ids in split.test.items()]
            )
        baseline = logits if baseline is None else baseline
        change, agreement = np.abs(logits - baseline), fusion.correlation(list(logits), list(baseline))
        rms = np.sqrt(np.mean(change**2))
        print(f"| {name} | {rms:.3f} | {change.max():.2f} | {agreement:.3f} | {split.mean(logits)} |")
    print(f"Within a list the logits spread by {np.mean(np.std(np.asarray(baseline), axis=1)):.2f}.")


if __name__ == "__main__":
    typer.run(main)
