"""RidgeRank on real weights, tested on queries and documents that were not used for fitting.

python -m skimrank_bench.ablation DATASET --model M --store DIR prints the tables of docs/fast-mode.md.
"""

import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import typer
from numpy.typing import ArrayLike

from skimrank import DocumentFiles, read_qrels, read_queries
from skimrank_engine.datasets import metrics
from skimrank_engine.datasets.bm25 import bm25_run
from skimrank_engine.datasets.trec import Run
from skimrank_engine.pairs.corpus import owners_of
from skimrank_engine.scoring import fusion
from skimrank_engine.scoring.readout import FastSetting
from skimrank_engine.scoring.subsampling import kept_tokens
from skimrank_engine.settings import Pattern
from skimrank_engine.workflows.calibration.fitting import fit_readout
from skimrank_engine.workflows.calibration.lists import drawn_queries
from skimrank_engine.workflows.calibration.ridge import fit_ridge
from skimrank_engine.workflows.calibration.states import Sample, States, design_of, route_states

from .local import Reranker

CANDIDATES, RESCORE = 8, 3
DEPTHS = (8, 12, 15, 18, 20)
_FIT_QUERIES, _ABLATION_FIT_QUERIES = 256, 128


@dataclass
class Split:
    queries: dict[str, str]
    qrels: Run
    fit: Run
    test: Run

    def ndcg(self, scores: ArrayLike) -> dict[str, float]:
        """Of the test lists in the order of these scores, [queries, candidates]."""
        rows = np.asarray(scores).reshape(len(self.test), -1).tolist()
        run = {
            query: dict(zip(ids, row, strict=True)) for (query, ids), row in zip(self.test.items(), rows, strict=True)
        }
        return metrics.per_query(run, self.qrels)

    def mean(self, scores: ArrayLike) -> str:
        return f"{100 * np.mean(list(self.ndcg(scores).values())):.1f}"


class _Unquantised(FastSetting):
    """Document first, with the document run in full beside the query."""

    @property
    def uses_prefix(self) -> bool:
        return False


def main(
    dataset: Path,
    model: str = typer.Option(),
    store: Path = typer.Option(),  # noqa: B008
    test_queries: int = 300,
    fit_queries: int = _FIT_QUERIES,
    fit_documents: int = typer.Option(0, help="Fit on the first so many documents, and test on the rest."),
    readout: Path | None = typer.Option(None, help="Test this readout as well."),  # noqa: B008
    output: Path | None = typer.Option(None, help="Write the fitted readout here."),  # noqa: B008
    drawn: bool = typer.Option(False, help="Fit on queries drawn from the fitting documents, not on real ones."),
    ablate: bool = True,
    subsampling: bool = True,
) -> None:
    documents = {id_: str(text) for id_, text in DocumentFiles([dataset])}
    split = _split(dataset, documents, test_queries, fit_queries, fit_documents)
    with Reranker(model, store=store) as reranker:
        reranker.index({id_: documents[id_] for run in (split.fit, split.test) for ids in run.values() for id_ in ids})
        queries, run = _drawn(documents, split.fit) if drawn else (split.queries, split.fit)
        fitted = reranker.calibrate(queries, run=run).readout
        assert fitted
        print(f"{len(run)} queries: {fitted.setting}, agreement {fitted.agreement:.3f}, error {fitted.error:.2f}")
        if output:
            output.write_bytes(fitted.to_bytes())
        exact = np.array([reranker.score(split.queries[query], ids=list(ids)) for query, ids in split.test.items()])
        print(f"BM25 {split.mean([list(ids.values()) for ids in split.test.values()])}, exact {split.mean(exact)}")
        _compare_modes(reranker, split, exact)
        if ablate:
            _ablate(reranker, split, exact, fitted.setting.depth, subsampling)
    if readout:
        print(f"With {readout.name}:")
        with Reranker(model, store=store, readout=readout) as reranker:
            _compare_modes(reranker, split, exact)


def read_judged(dataset: Path) -> tuple[dict[str, str], Run]:
    qrels = read_qrels(dataset / "qrels" / "test.tsv")
    return {id_: query for id_, query in read_queries(dataset / "queries.jsonl").items() if id_ in qrels}, qrels


def lists_about(documents: dict[str, str], queries: dict[str, str], qrels: Run, count: int) -> Run:
    """BM25's best among these documents, for some of the queries that they answer."""
    asked = [query for query in queries if qrels[query].keys() <= documents.keys()]
    asked = random.Random(0).sample(asked, min(count, len(asked)))
    return bm25_run(documents, {query: queries[query] for query in asked}, CANDIDATES)


def _split(dataset: Path, documents: dict[str, str], test_count: int, fit_count: int, fit_documents: int) -> Split:
    queries, qrels = read_judged(dataset)
    if fit_documents:
        first, rest = dict(list(documents.items())[:fit_documents]), dict(list(documents.items())[fit_documents:])
        return Split(
            queries, qrels, lists_about(first, queries, qrels, fit_count), lists_about(rest, queries, qrels, test_count)
        )
    run = list(bm25_run(documents, queries, CANDIDATES).items())
    tested = {id_ for _, ids in run[:test_count] for id_ in ids}
    apart = [(query, ids) for query, ids in run[test_count:] if not tested & ids.keys()]
    return Split(queries, qrels, dict(apart[:fit_count]), dict(run[:test_count]))


def _drawn(documents: dict[str, str], real: Run) -> tuple[dict[str, str], Run]:
    """As many queries as the real run has, from its documents and about them."""
    texts = {id_: documents[id_] for ids in real.values() for id_ in ids}
    queries = {
        str(n): query for n, query in enumerate(drawn_queries(list(texts.values()), len(real), random.Random(0)))
    }
    return queries, bm25_run(texts, queries, CANDIDATES)


def _compare_modes(reranker: Reranker, split: Split, exact: States) -> None:
    for mode in ("fast", "cascade"):
        ranked = [
            reranker.rank(split.queries[q], ids=list(ids), mode=mode, rescore=RESCORE) for q, ids in split.test.items()
        ]
        scores, logits = np.array(
            [[(r.score, r.logit) for r in sorted(row, key=lambda r: r.index)] for row in ranked]
        ).transpose(2, 0, 1)
        gain, low, high = (100 * value for value in metrics.paired_difference(split.ndcg(scores), split.ndcg(exact)))
        agreement, error = fusion.correlation(list(logits), list(exact)), np.abs(logits - exact).mean()
        against = f"{gain:+.1f} [{low:+.1f}, {high:+.1f}]"
        print(f"{mode} {split.mean(scores)}, against exact {against}, agreement {agreement:.3f}, error {error:.2f}")


def _ablate(reranker: Reranker, split: Split, exact: States, chosen_depth: int, subsampling: bool) -> None:
    engine, model = reranker.engine, reranker.engine.model
    fit = dict(list(split.fit.items())[:_ABLATION_FIT_QUERIES])
    samples = []
    for query, ids in (*fit.items(), *split.test.items()):
        candidates = engine.corpus.stored(list(ids))
        windows = [candidate.outline.split(candidate.outline.length)[0] for candidate in candidates]
        samples.append(Sample(split.queries[query], windows, owners_of(candidates)))
    rows, instruction = len(fit) * CANDIDATES, model.prompter.style.instruction
    margin = model.margin_weights().numpy()
    unquantised = _Unquantised("document-first", model.description.decoder.layers, 1.0)
    whole, whole_blanks = route_states(engine, samples, engine.router.trial(unquantised, instruction), int)
    targets = np.einsum("rkh,kh->r", whole[:rows, -1], margin)

    @cache
    def states(keep: float, pattern: Pattern) -> tuple[States, States]:
        setting = FastSetting("document-first", max(*DEPTHS, chosen_depth), keep, pattern)
        return route_states(engine, samples, engine.router.trial(setting, instruction), int)

    def ridge(both: tuple[States, States], depth: int, mean: bool = True, queries: int = len(fit)) -> fusion.Floats:
        at_depth, blanks, count = both[0][:, depth - 1], both[1][:queries, depth - 1], queries * CANDIDATES
        weights = fit_readout(at_depth[:count], blanks, targets[:count], design_of(samples[:queries]), mean).weights
        return np.asarray(np.einsum("rkh,kh->r", at_depth[rows:], weights))

    def uncentred(depth: int) -> fusion.Floats:
        last = full[0][:, depth - 1, 0].astype(np.float64)
        return last[rows:] @ fit_ridge(last[:rows], targets, design_of(samples[: len(fit)], centre=False)).weights

    full = states(1.0, "ink")
    table = {
        "logit lens": [full[0][rows:, depth - 1, 0] @ margin[0] for depth in DEPTHS],
        "uncentred ridge, last token": [uncentred(depth) for depth in DEPTHS],
        "ridge, last token": [ridge(full, depth, mean=False) for depth in DEPTHS],
        "ridge, last token and mean": [ridge(full, depth) for depth in DEPTHS],
        "the same, no int8": [ridge((whole, whole_blanks), depth) for depth in DEPTHS],
        "the same, 16 queries": [ridge(full, depth, queries=16) for depth in DEPTHS],
    }
    fractions = (0.5, 0.25) if subsampling else ()
    for keep in fractions:
        for pattern in ("ink", "even"):
            table[f"{keep:.0%} kept, {pattern}"] = [ridge(states(keep, pattern), depth) for depth in DEPTHS]
    print("| layers |", " | ".join(map(str, DEPTHS)), "|")
    for name, columns in table.items():
        print(f"| {name} |", " | ".join(map(split.mean, columns)), "|")
    windows = [window for sample in samples for window in sample.windows]
    for keep in (1.0, *fractions):
        tokens = np.mean([kept_tokens(window, keep) for window in windows])
        sizes = [tokens * depth * model.description.decoder.prefix_token_bytes() for depth in DEPTHS]
        print(f"| kB a document, {keep:.0%} kept |", " | ".join(f"{size / 1e3:.0f}" for size in sizes), "|")

    at_depth = full[0][:rows, chosen_depth - 1], full[1][: len(fit), chosen_depth - 1]
    held_out = fit_readout(*at_depth, targets, design_of(samples[: len(fit)]), True).held_out
    _compare_fusion(
        split, fit, held_out, list(targets.reshape(len(fit), -1)), {"fast": ridge(full, chosen_depth), "exact": exact}
    )


def _compare_fusion(
    split: Split, fit: Run, fast: fusion.Lists, exact: fusion.Lists, tested: dict[str, ArrayLike]
) -> None:
    retriever = [list(ids.values()) for ids in fit.values()]
    relevance = [[split.qrels[query].get(id_, 0) for id_ in ids] for query, ids in fit.items()]
    estimates = {
        "from labels": fusion.weight_from_labels(retriever, fast, relevance),
        "without labels": fusion.weight_without_labels(retriever, fast, exact),
    }
    weights = {str(step / 10): step / 10 for step in range(11)} | {
        f"{k} ({v:.2f})": v for k, v in estimates.items() if v is not None
    }
    print("| fusion weight |", " | ".join(weights), "|")
    for name, logits in tested.items():
        lists = list(zip(np.reshape(logits, (-1, CANDIDATES)), split.test.values(), strict=True))
        fused = ([fusion.fuse(row, list(ids.values()), weight) for row, ids in lists] for weight in weights.values())
        print(f"| {name} |", " | ".join(map(split.mean, fused)), "|")


if __name__ == "__main__":
    typer.run(main)
