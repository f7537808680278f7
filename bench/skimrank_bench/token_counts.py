"""What a collection's documents take as rendered pages, against what they take as text. It needs no weights."""

from dataclasses import dataclass
from statistics import fmean

from skimrank_engine.documents.plan import plan_document
from skimrank_engine.documents.source import Limits, read_source
from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.profile import load_profile
from skimrank_engine.models.prompts import Prompter
from skimrank_engine.pairs.windows import Windower
from skimrank_engine.settings import Settings

from .datasets import Dataset


@dataclass
class TokenCounts:
    """Means for a document."""

    documents: int
    unrendered: int  # with a character that no installed font draws; they are left out
    characters: float
    text_tokens: float
    visual_tokens: float
    prompt_tokens: float  # with the query
    saving: float  # as a share of the text tokens
    pair_saving: float  # with the prompt on both sides, as the paper counts


def count_tokens(dataset: Dataset, settings: Settings) -> TokenCounts:
    profile, limits = load_profile(settings), Limits()
    prompter = Prompter(profile)
    windower = Windower(profile, prompter)
    documents = unrendered = characters = text = visual = 0
    for item in dataset:
        plan = plan_document(read_source(item.text, repr(item.id), limits), profile.page, "pixels", limits)
        unrendered += plan.text_as == "tokens"
        if plan.text_as == "pixels":
            documents, characters = documents + 1, characters + len(item.text)
            text += len(prompter.encode(item.text))
            visual += sum(windower.tiles(sheet).tokens for section in plan.sections for sheet in section.sheets)
    if not documents:
        raise SkimrankError(f"{dataset.name}: no document has text that can be rendered")
    prompts = (prompter.prompt(query, None, profile.order) for query in dataset.queries.values())
    prompt = documents * fmean(len(prompt.head) + len(prompt.tail) for prompt in prompts)
    means = [total / documents for total in (characters, text, visual, prompt)]
    savings = [1 - visual / text, (text - visual) / (text + prompt)]
    return TokenCounts(documents, unrendered, *means, *savings)
