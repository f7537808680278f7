"""A text reranker as a system under test, as sentence-transformers runs it by default."""

import torch

from skimrank_engine.base.devices import Placement
from skimrank_engine.base.hashing import digest
from skimrank_engine.errors import SkimrankError, blame
from skimrank_engine.models.hub_client import load_pretrained

from ..machine import describe_machine
from .journal import Journal, Outcome
from .task import Task


def cross_encode(task: Task, name: str, placement: Placement, journal: Journal) -> Outcome:
    from sentence_transformers import CrossEncoder

    if not any(item.text for item in task.items.values()):
        raise SkimrankError(f"{name}: it reads only text, and the pages of {task.name} have none")
    with blame(name, OSError, ValueError):
        model = load_pretrained(CrossEncoder, name, device=str(placement.device), activation_fn=torch.nn.Identity())

    def score(query: str) -> list[float]:
        pairs = [(task.tested[query], task.items[id_].text) for id_ in task.first_stage[query]]
        return list(model.predict(pairs, show_progress_bar=False).tolist()) if pairs else []

    weights = [digest(t.cpu().flatten().view(torch.uint8).numpy().tobytes()) for t in model.state_dict().values()]
    identity = name, weights, model.tokenizer.model_max_length, describe_machine(placement)
    outcome = journal.complete(name, identity, task, lambda: score(next(iter(task.tested))), score)
    return outcome._replace(note=f"pairs cut at {model.tokenizer.model_max_length} tokens")
