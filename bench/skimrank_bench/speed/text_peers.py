"""Text rerankers in transformers. Their heads are one row wide, so the backbone is what is timed."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from skimrank_engine.errors import SkimrankError
from skimrank_engine.models.hub_client import load_pretrained

from ..flops import Cost
from ..text_models import TEXT_MODELS, TextModel
from .job import Job, pair_length
from .padded import Runner
from .rows import Row
from .timing import peak_memory
from .workloads import PASSAGE_TOKENS, Request

# RenderRank's long documents take about half as many visual tokens as text tokens.
_LONG_TEXT_PER_VISUAL = 2


def time_text_peer(job: Job, row: Row) -> None:
    model, workload = TEXT_MODELS[row.system], job.workload
    if not all(isinstance(document, str) for document in workload.documents.values()):
        raise SkimrankError("it reads only text")
    if job.plan.random_weights and not model.config:
        raise SkimrankError("its shape is not recorded here, so it runs only with real weights")
    with peak_memory(job.placement) as peak:
        peer = TextPeer(job, model)
        tokenised = workload.kind == "dataset" and not job.plan.random_weights
        requests = [workload.warm_up, *workload.timed]
        whole = _tokenised(job, model, requests) if tokenised else _made_up(job, model)
        warm_up, *timed = ([ids[: peer.most_tokens] for ids in request] for request in whole)
        Runner(job, peer).measure(row, warm_up, timed)
        row.peak_bytes = peak()
    row.set_cut(fmean(len(ids) > peer.most_tokens for request in whole[1:] for ids in request), peer.most_tokens)


def _tokenised(job: Job, model: TextModel, requests: Sequence[Request]) -> list[list[Tensor]]:
    from transformers import AutoTokenizer

    tokenizer = load_pretrained(AutoTokenizer.from_pretrained, model.hub_name, trust_remote_code=False)
    texts = job.workload.documents
    return [
        [torch.tensor(tokenizer(query, texts[id_], verbose=False).input_ids) for id_ in ids] for query, ids in requests
    ]


def _made_up(job: Job, model: TextModel) -> list[list[Tensor]]:
    return [[torch.randint(5, 1000, (length,)) for length in own] for own in made_up_lengths(job, model.tokens)]


def made_up_lengths(job: Job, passage_tokens: int) -> list[list[int]]:
    """Of the warm-up's pairs and each timed query's. Made-up words would cost a real tokenizer too many tokens, so
    lengths follow the paper's ratios instead."""
    workload = job.workload
    ratio = _LONG_TEXT_PER_VISUAL if workload.kind == "long" else passage_tokens / PASSAGE_TOKENS
    if workload.kind == "long" and job.profile.text_as == "tokens":
        ratio = 1
    if workload.kind == "passages":
        ratio = passage_tokens * workload.pairs / sum(job.lengths)
    lengths = []
    for pairs in (job.warm_up, *job.timed):
        by_document: dict[str, int] = {}
        for pair in pairs:
            by_document[pair.window.source] = by_document.get(pair.window.source, 0) + pair_length(pair)
        lengths.append([round(length * ratio) for length in by_document.values()])
    return lengths


class TextPeer:
    length = staticmethod(len)

    def __init__(self, job: Job, model: TextModel) -> None:
        from transformers import AutoConfig, AutoModel

        self._placement = placement = job.placement
        if job.plan.random_weights and model.config:
            with placement.device:
                backbone = AutoModel.from_config(AutoConfig.for_model(**model.config), dtype=placement.dtype)
        else:
            backbone = load_pretrained(
                AutoModel.from_pretrained, model.hub_name, dtype=placement.dtype, trust_remote_code=False
            )
        self._backbone, config = backbone.to(placement.device).eval(), backbone.config
        config.use_cache = False
        self.cost = Cost(config.to_dict())
        # RoBERTa's positions start at 2.
        positions = config.max_position_embeddings - 2 * ("roberta" in config.model_type)
        self.most_tokens = min(positions, job.workload.settings.max_length or positions)

    def collate(self, items: Sequence[Tensor]) -> dict[str, Tensor]:
        """A causal model needs no mask when padding is on the right, and no model does when there is none."""
        inputs = {"input_ids": pad_sequence(list(items), batch_first=True)}
        if not self.cost.causal and len(set(map(len, items))) > 1:
            inputs["attention_mask"] = pad_sequence([torch.ones_like(ids) for ids in items], batch_first=True)
        return {name: self._placement.upload(tensor) for name, tensor in inputs.items()}

    def forward(self, batches: Sequence[dict[str, Tensor]]) -> list[Tensor]:
        return [self._backbone(**batch).last_hidden_state[:, 0, 0].clone() for batch in batches]
