from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from skimrank_bench.quality.protocol import PresetName, Protocol
from skimrank_engine.api.values import require
from skimrank_engine.errors import SkimrankError, listed, printable
from skimrank_engine.settings import DEFAULT_RESCORE, Mode, Order, Settings

from .bench_options import Components, FastInt8, First, MaxBytes, MaxLoss, TailForm, Target, Teacher, given
from .options import Encoding, Instruction, Json, model_flags, parse_pair
from .output import note, print_json, print_table

if TYPE_CHECKING:
    from skimrank_bench.quality.evaluation import Evaluation


@model_flags()
def evaluate(
    settings: Settings,
    datasets: Annotated[
        list[str], typer.Argument(help="Folders or Hugging Face names, as BEIR, MTEB or ViDoRe has them.")
    ],
    output: Annotated[Path, typer.Option(help="For runs, results, charts, and what resuming needs.")] = Path("eval"),
    preset: Annotated[PresetName | None, typer.Option(help="A paper's protocol.")] = None,
    measure: Annotated[
        list[str] | None, typer.Option(help="As ir_measures names it; usually nDCG@10. Repeatable.")
    ] = None,
    table: Annotated[
        bool, typer.Option("--table", help="Also time each system, and write the table as Markdown, CSV and LaTeX.")
    ] = False,
    timed_queries: Annotated[
        int | None, typer.Option(help="With --table: enough for 1,000 pairs unless told, or 100 on a CPU.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="Default: test, or the only one.")] = None,
    subset: Annotated[str | None, typer.Option(help="A language or another part of the collection.")] = None,
    qrels: Annotated[Path | None, typer.Option(help="Judgements, instead of the collection's.")] = None,
    run: Annotated[Path | None, typer.Option(help="The first stage, instead of BM25.")] = None,
    k1: Annotated[float, typer.Option(help="Of BM25.")] = 1.5,
    b: Annotated[float, typer.Option(help="Of BM25.")] = 0.75,
    candidates: Annotated[int | None, typer.Option(help="For each query; usually 100.")] = None,
    queries: Annotated[int | None, typer.Option(help="Test only the first so many judged queries.")] = None,
    documents: Annotated[int | None, typer.Option(help="Keep the first so many documents, and their queries.")] = None,
    seed: Annotated[int | None, typer.Option(help="Shuffle the queries first.")] = None,
    mode: Annotated[list[str] | None, typer.Option(help="exact, fast or cascade; or none. Repeatable.")] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(parser=parse_pair, metavar="NAME=VALUE", help="Also test with this setting changed. Repeatable."),
    ] = None,
    cross_encoder: Annotated[
        list[str] | None, typer.Option(help="A sentence-transformers cross encoder, by name or folder. Repeatable.")
    ] = None,
    batch_size: Annotated[list[int] | None, typer.Option(help="Cross encoders try only these.")] = None,
    fusion: Annotated[bool, typer.Option("--fusion", help="Also test each mode fused with the first stage.")] = False,
    fusion_weight: Annotated[float | None, typer.Option(help="Instead of the readout's, or the default.")] = None,
    rescore: Annotated[int, typer.Option(help="Candidates that a cascade scores again.")] = DEFAULT_RESCORE,
    instruction: Instruction = None,
    calibrate: Annotated[int, typer.Option(help="Fit the readout on so many queries, which are not tested.")] = 0,
    target: Target = None,
    max_loss: MaxLoss = None,
    max_bytes: MaxBytes = None,
    teacher: Teacher = None,
    fast_order: Annotated[Order | None, typer.Option(help="With --calibrate: the prompt order.")] = None,
    depth: Annotated[int | None, typer.Option(help="With --calibrate: the layers that run.")] = None,
    keep: Annotated[float | None, typer.Option(help="With --calibrate: the share of visual tokens.")] = None,
    first: First = None,
    tail: TailForm = None,
    components: Components = None,
    fast_int8: FastInt8 = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Measure ranking quality on judged collections. Run it again to resume."""
    protocol = Protocol(
        preset_name=preset,
        measures=measure or (),
        split=split,
        subset=subset,
        qrels=qrels,
        run=run,
        encoding=encoding,
        k1=k1,
        b=b,
        candidates=candidates,
        queries=queries,
        documents=documents,
        seed=seed,
        modes=[cast(Mode, name) for name in mode or ["exact"] if name != "none"],
        vary=cast(list[tuple[str, Any]], vary or []),
        cross_encoders=cross_encoder or (),
        batch_sizes=batch_size or (),
        table=table or timed_queries is not None,
        timed_queries=timed_queries,
        fusion=fusion or fusion_weight is not None,
        fusion_weight=fusion_weight,
        rescore=rescore,
        instruction=instruction,
        calibration_queries=calibrate,
        calibration=given(
            target=target,
            max_loss=max_loss,
            max_bytes=max_bytes,
            teacher=teacher,
            order=fast_order,
            depth=depth,
            keep=keep,
            first=first,
            tail=tail,
            components=components,
            int8=fast_int8,
        ),
    )
    if len(datasets) > 1 and (run or qrels):
        raise SkimrankError("--run and --qrels belong to one collection; evaluate each on its own")
    if len({Path(name).resolve().name for name in datasets}) < len(datasets):
        raise SkimrankError("two collections have one name, so their results would share a folder")
    require("bench", "ir_measures")
    from skimrank_bench.quality import evaluation
    from skimrank_bench.quality.chart import plot_quality

    results = []
    for name in datasets:
        results.append(result := evaluation.evaluate(name, protocol, settings, output))
        for own in result.by_measure():
            chart = "quality" if own.measure == result.measure else evaluation.file_stem(f"quality-{own.measure}")
            plot_quality(own, output / result.dataset / f"{chart}.png")
            if not as_json and not protocol.table:
                _print_result(own)
        if protocol.table:
            _give_table([result], output / result.dataset, not as_json)
        _note_scope(result)
        note(f"runs, results and chart: {output / result.dataset}")
    if protocol.table and len(results) > 1:
        _give_table(results, output, not as_json)
    if as_json:
        print_json([result.record() for result in results])
    elif len(results) > 1 and not protocol.table:
        for tables in zip(*(result.by_measure() for result in results), strict=True):
            _print_means(tables)


def _give_table(results: "list[Evaluation]", folder: Path, prints: bool) -> None:
    from skimrank_bench.quality.table import paper_table, write_table

    write_table(table := paper_table(results), folder)
    if prints:
        print_table(table.headings, table.rows())
        print(printable(table.caption))
    note(f"table.md, table.csv and table.tex: {folder}")


def _note_scope(result: "Evaluation") -> None:
    if len(result.languages) > 1:
        note(f"its queries are in {listed(result.languages)}, which are tested together; --subset picks one")


def _print_means(results: "tuple[Evaluation, ...]") -> None:
    systems = zip(*(result.standings for result in results), strict=True)
    means = [(own[0].system, f"{fmean(standing.value.mean for standing in own):.4f}") for own in systems]
    print_table(("system", f"mean {results[0].measure}"), means)


def _print_result(result: "Evaluation") -> None:
    print(f"{printable(result.dataset)}: {result.queries} queries, top {result.candidates}, with 95% intervals")
    if result.unretrieved_queries:
        print(f"{result.unretrieved_queries} judged queries are not in the run, and are left out")
    against = [f"against {standing.system}" for standing in result.standings[:2]]
    rows = [
        (
            standing.system,
            _interval(standing.value, ".3f"),
            *[_interval(over, "+.3f") for over in (standing.over_first_stage, standing.over_baseline)][: len(against)],
            f"{standing.wall_pps:,.1f}" if standing.wall_pps else "",
            standing.note or "",
        )
        for standing in result.standings
    ]
    print_table(("system", result.measure, *against, "wall PPS", ""), rows)


def _interval(interval: tuple[float, float, float] | None, style: str) -> str:
    if not interval:
        return ""
    mean, low, high = interval
    return f"{mean:{style}} ({low:{style}} to {high:{style}})"
