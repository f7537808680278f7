from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.settings import (
    DEFAULT_AGREEMENT,
    DEFAULT_CANDIDATES,
    DEFAULT_PATTERN,
    DEFAULT_QUERIES,
    Order,
    Pattern,
    Settings,
)

from .options import Encoding, Instruction, Json, load, model_flags, require_store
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
    qrels: Annotated[Path | None, typer.Option(help="Labels, used only for the fusion weight.")] = None,
    candidates: Annotated[int, typer.Option(help="For each query.")] = DEFAULT_CANDIDATES,
    max_queries: Annotated[int, typer.Option(help="More than this are sampled.")] = DEFAULT_QUERIES,
    target: Annotated[
        float | None, typer.Option(help=f"The agreement to reach: {DEFAULT_AGREEMENT}, unless --depth is named.")
    ] = None,
    fast_order: Annotated[Order | None, typer.Option(help="Try only this prompt order for fast mode.")] = None,
    depth: Annotated[int | None, typer.Option(help="Try only this many layers.")] = None,
    keep: Annotated[float | None, typer.Option(help="Try only this share of the visual tokens.")] = None,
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
            )
        except CalibrationError as error:
            calibration = error.calibration
    (_print_record if as_json else _print_report)(calibration)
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


def _print_record(calibration: "Calibration") -> None:
    trials, readout = [asdict(trial) for trial in calibration.trials], calibration.readout
    chosen = next((trial for trial in trials if readout and trial["setting"] == asdict(readout.setting)), None)
    fusion = {"fusion_weight": readout and readout.fusion_weight, "fusion_source": calibration.fusion_source}
    facts = {
        name: getattr(calibration, name) for name in ("queries", "target", "documents_held_out", "fusion_estimate")
    }
    print_json({**facts, "chosen": chosen, **fusion, "trials": trials})


def _print_report(calibration: "Calibration") -> None:
    """Only the settings that agree clearly better than every cheaper one."""
    readout, best, rows = calibration.readout, -2.0, []
    for trial in calibration.trials:
        chosen = readout is not None and trial.setting == readout.setting
        if chosen or trial.agreement > best + 0.01:
            figures = f"{trial.agreement:.3f}", f"{trial.error:.2f}", f"{trial.cost:.1%}", readable_bytes(trial.bytes)
            rows.append((trial.setting, *figures, "chosen" if chosen else ""))
            best = max(best, trial.agreement)
    print_table(("setting", "agreement", "logit error", "cost against exact", "a document", ""), rows)
    if readout:
        print(f"Saved the readout for {readout.setting}, fitted on {calibration.queries} queries.")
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
