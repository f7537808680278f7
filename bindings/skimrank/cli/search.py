from typing import Annotated

import typer

from skimrank_engine.api.values import SearchOptions
from skimrank_engine.errors import SkimrankError
from skimrank_engine.settings import DEFAULT_RESCORE, Settings

from .options import Instruction, Json, load, model_flags, require_store
from .output import note
from .results import FusionWeight, ModeFlag, QueryImages, Rescore, TopK, print_results, query_of


@model_flags()
def search(
    settings: Settings,
    query: str,
    query_images: QueryImages = None,
    candidates: Annotated[int, typer.Option(help="The best pages by BM25 to rerank.")] = SearchOptions.candidates,
    textless: Annotated[int, typer.Option(help="The most pages with no text to score too.")] = SearchOptions.textless,
    top_k: TopK = 10,
    mode: ModeFlag = "exact",
    rescore: Rescore = DEFAULT_RESCORE,
    fusion_weight: FusionWeight = None,
    instruction: Instruction = None,
    as_json: Json = False,
) -> None:
    """Find a store's best pages: by BM25 over their text, and then by the model."""
    if settings.store is None:
        raise SkimrankError("search needs --store, a folder that `skimrank index` has filled")
    require_store(settings)
    with load(settings) as reranker:
        results = reranker.search(
            query_of(query, query_images),
            candidates=candidates,
            textless=textless,
            top_k=top_k,
            mode=mode,
            instruction=instruction,
            fusion_weight=fusion_weight,
            rescore=rescore,
        )
    print_results(results, [result.id or "" for result in results], as_json)
    if results.left_out:
        remedy = f"--textless {textless + results.left_out} scores them all"
        if not reranker.engine.facts.reads_images:
            remedy = "this model reads only text"
        note(f"pages with no text that were left out: {results.left_out:,}; {remedy}")
    elif not results and top_k != 0:
        note("no stored page shares a word with the query; `skimrank rank --per-page` scores every page")
