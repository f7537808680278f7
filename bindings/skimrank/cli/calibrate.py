from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skimrank_engine.errors import SkimrankError, blame, printable
from skimrank_engine.settings import (
    DEFAULT_AGREEMENT,
    DEFAULT_CANDIDATES,
    DEFAULT_MAX_LOSS,
    DEFAULT_PATTERN,
    DEFAULT_QUERIES,
    Order,
    Pattern,
    Settings,
    Tail,
)

from .options import Encoding, Instruction, Json, load, model_flags, parse_size, require_store
from .output import note, print_json, print_table, readable_bytes

if TYPE_CHECKING:
    from skimrank_engine.engine import Calibration


@model_flags()
def calibrate(
    settings: Settings,
    queries: Annotated[
        Path | None, typer.Argument(help="One a line, or a table. With none, drawn from the store.")
    ] = None,
    run: Annotated[Path | None, typer.Option(help="Each query's candidates and scores, instead of BM25's.")] = None,
    qrels: Annotated[Path | None, typer.Option(help="Labels, which choose the setting and the fusion weight.")] = None,
    candidates: Annotated[int, typer.Option(help="For each query.")] = DEFAULT_CANDIDATES,
    max_queries: Annotated[int, typer.Option(help="More than this are sampled.")] = DEFAULT_QUERIES,
    target: Annotated[
        float | None, typer.Option(help=f"The agreement to reach: {DEFAULT_AGREEMENT}, unless --depth is named.")
    ] = None,
    max_loss: Annotated[
        float | None, typer.Option(help=f"With --qrels, the NDCG points that may be lost: {DEFAULT_MAX_LOSS}.")
    ] = None,
    max_bytes: Annotated[
        int | None, typer.Option(parser=parse_size, metavar="SIZE", help="A budget for each document's prefix.")
    ] = None,
    teacher: Annotated[str | None, typer.Option(help="A cross encoder or a file of scores, to fit to.")] = None,
    allow_cascade: Annotated[bool, typer.Option(help="Let a cascade overrule the teacher with exact.")] = False,
    fast_order: Annotated[Order | None, typer.Option(help="Try only this prompt order for fast mode.")] = None,
    depth: Annotated[int | None, typer.Option(help="Try only this many layers.")] = None,
    keep: Annotated[float | None, typer.Option(help="Try only this share of the visual tokens.")] = None,
    first: Annotated[int | None, typer.Option(help="Run only this many layers once a query.")] = None,
    tail: Annotated[Tail | None, typer.Option(help="Try only this form of the prompt's tail.")] = None,
    components: Annotated[int | None, typer.Option(help="Try only this codec; 0 is none.")] = None,
    fast_int8: Annotated[bool | None, typer.Option(help="Whether fast mode multiplies in int8.")] = None,
    pattern: Annotated[
        Pattern, typer.Option(help="Keep an even spread of tokens, or those with most ink.")
    ] = DEFAULT_PATTERN,
    pool_mean: Annotated[bool, typer.Option(help="Read the mean state as well as the last token's.")] = True,
    fusion_weight: Annotated[
        str | None,
        typer.Option(
            metavar="NUMBER|estimate|default", help="Save this weight, the estimate without labels, or no weight."
        ),
    ] = None,
    instruction: Instruction = None,
    seed: int = 0,
    plot: Annotated[Path | None, typer.Option(help="The chart; by default calibration.png in the store.")] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the readout to this file, for --readout.")] = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Fit the readout that fast and cascade modes need, on a store's documents. It needs no labels."""
    from skimrank_engine.api.files import read_qrels, read_queries, read_run
    from skimrank_engine.engine import CalibrationError, plot_calibration

    if settings.store is None:
        raise SkimrankError("calibrate needs --store, a folder made by `skimrank index`")
    require_store(settings)
    asked = read_queries(queries, encoding=encoding) if queries else None
    ranked = read_run(run, encoding=encoding) if run else None
    judged = read_qrels(qrels, encoding=encoding) if qrels else None
    with load(settings) as reranker:
        try:
            calibration = reranker.calibrate(
                asked,
                run=ranked,
                qrels=judged,
                candidates=candidates,
                max_queries=max_queries,
                target=target,
                order=fast_order,
                depth=depth,
                keep=keep,
                pattern=pattern,
                pool_mean=pool_mean,
                fusion_weight=_number_or_word(fusion_weight),
                instruction=instruction,
                seed=seed,
                max_loss=max_loss,
                max_bytes=max_bytes,
                teacher=teacher,
                allow_cascade=allow_cascade,
                first=first,
                tail=tail,
                components=components,
                int8=fast_int8,
            )
        except CalibrationError as error:
            calibration = error.calibration
    if as_json:
        print_json(calibration.record())
    else:
        _print_report(calibration)
    plot_calibration(calibration, plot := plot or Path(settings.store).expanduser() / "calibration.png")
    note(f"chart: {plot}")
    if calibration.readout is None:
        raise CalibrationError(calibration)
    if output:
        with blame(output, OSError):
            output.write_bytes(calibration.readout.to_bytes())


def _number_or_word(text: str | None) -> Any:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _print_report(calibration: "Calibration") -> None:
    rows = [
        (
            trial.setting,
            f"{trial.agreement:.3f}",
            f"{trial.error:.2f}",
            "" if trial.loss is None else f"{-trial.loss:+.1f}",
            f"{trial.cost:.1%}",
            "" if trial.speed is None else f"{trial.speed:,.0f}",
            readable_bytes(trial.bytes),
            "chosen" if trial is calibration.chosen else "",
        )
        for trial in calibration.frontier
    ]
    print_table(("setting", "agreement", "logit error", "NDCG", "cost against exact", "PPS", "a document", ""), rows)
    if calibration.fallback:
        print(f"Agreement decided, and not the labels: {calibration.fallback}.")
    if readout := calibration.readout:
        print(f"Saved the readout for {readout.setting}, fitted on {calibration.queries} queries.")
        if readout.teacher:
            print(f"Its logits are on the scale of {printable(readout.teacher)}, not of exact.")
        if not calibration.documents_held_out:
            print("It holds only for these few documents, and refuses others. Calibrate again when you add any.")
        _print_fusion(calibration, readout.fusion_weight)


def _print_fusion(calibration: "Calibration", weight: float | None) -> None:
    from skimrank_engine.engine import DEFAULT_WEIGHT

    if weight is None:
        print(f"Fusion weight: {DEFAULT_WEIGHT:.2f} (the default).")
    else:
        print(f"Fusion weight: {weight:.2f} ({calibration.fusion_source}); --fusion-weight default removes it.")
    if (estimate := calibration.fusion_estimate) is None:
        print("These lists give no estimate of the weight without labels.")
    elif estimate != weight:
        print(f"The estimate without labels is {estimate:.2f}; --fusion-weight estimate saves it.")
