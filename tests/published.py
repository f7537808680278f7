"""Each published reranker as its authors' code asks it, in transformers. Nothing here comes from the engine."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import PreTrainedTokenizerFast, Qwen2VLImageProcessorPil
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

import tiny
from skimrank_bench.plain_models import load_plain

JUDGE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
ASSISTANT = "<|im_end|>\n<|im_start|>assistant\n"
STATISTICS = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def qwen3_reranker(query, document, instruction):
    instruction = instruction or "Given a web search query, retrieve relevant passages that answer the query"
    pair = f"<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}"
    return [JUDGE, pair, ASSISTANT + "<think>\n\n</think>\n\n"]


def qwen3_vl_reranker(query, document, instruction):
    instruction = instruction or "Given a search query, retrieve relevant candidates that answer the query."
    return [f"{JUDGE}<Instruct>: {instruction}<Query>:{query}\n<Document>:{document}{ASSISTANT}"]


def jina(query, document, instruction):
    prefix = f"{instruction}\n" if instruction else ""
    return [f"{prefix}**Document**:\n{document}\n**Query**:\n{query}", 100]


def monoqwen(query, document, instruction):
    request = "Assert the relevance of the previous image document to the following query, answer True or False."
    system = f"<|im_start|>system\n{instruction or 'You are a helpful assistant.'}<|im_end|>\n"
    gap = "" if document.endswith("<|vision_end|>") else "\n"  # its authors ask only about images
    return [f"{system}<|im_start|>user\n{document}{gap}{request} The query is: {query}{ASSISTANT}"]


def mxbai(query, document, instruction):
    system = "<|im_start|>system\nYou are Qwen, created by Alibaba Cloud. You are a helpful assistant.<|im_end|>\n"
    task = (
        "You are a search relevance expert who evaluates how well documents match search queries. For each "
        "query-document pair, carefully analyze the semantic relationship between them, then provide your binary "
        "relevance judgment (0 for not relevant, 1 for relevant).\nRelevance:"
    )
    asked = (f"instruction: {instruction}\n" if instruction else "") + f"query: {query}"
    return [system + "<|im_start|>user\n", asked, "\n", f"document: {document}", "\n", task, ASSISTANT]


def zerank(query, document, instruction):
    asked = (
        f"<query>{query.strip()}</query>\n<instruction>{instruction}</instruction>" if instruction else query.strip()
    )
    return [f"<|im_start|>system\n{asked}<|im_end|>\n<|im_start|>user\n{document.strip()}{ASSISTANT}"]


def smolvlm(query, document, instruction):
    body = ("" if document.startswith("<fake") else " ") + document + ("" if document.endswith("image>") else "\n")
    question = f'{instruction} "{query}"' if instruction else f'Does this text answer the question "{query}"?'
    return [f"<|im_start|>User:{body}{question} Answer yes or no.<end_of_utterance>\nAssistant:"]


def from_template(query, document, instruction):
    asked = f"{instruction} {query}" if instruction else query
    return [f"Passage: {document}\n\nQuestion: {asked}\nAnswer:"]


class Published(NamedTuple):
    config: dict
    pieces: Callable  # the prompt, in the pieces that are tokenised one by one
    answers: tuple = ()
    scale: float = 1.0
    is_adapter: bool = False
    settings: tuple = ()  # that a user must give


def _smolvlm_2b(model_type):
    whole = tiny.config("smol") | {"model_type": model_type, "scale_factor": 3}
    whole["vision_config"] |= {"image_size": 384, "patch_size": 14}
    return whole


LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 1000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
TEMPLATE = ("template", "Passage: {document}\n\nQuestion: {query}\nAnswer:")

# By the name of the folder, which is all that tells some of them from their base models.
MODELS = {
    "jina-reranker-m0": Published(tiny.jina_config(), jina),
    "MonoQwen2-VL-v0.1": Published(tiny.qwen2_vl_config(), monoqwen, ("True", "False"), is_adapter=True),
    "Qwen3-VL-Reranker": Published(tiny.config("qwen"), qwen3_vl_reranker, ("yes", "no")),
    "SmolVLM-2B": Published(_smolvlm_2b("idefics3"), smolvlm, (" Yes", " No"), settings=[("text_as", "tokens")]),
    "SmolVLM2": Published(_smolvlm_2b("smolvlm"), smolvlm, (" Yes", " No"), settings=[("text_as", "tokens")]),
    "bare-qwen3": Published(tiny.text_config("qwen3", tie_word_embeddings=True), qwen3_reranker, ("yes", "no")),
    "zerank-1-small": Published(tiny.text_config("qwen3"), zerank, ("Yes",), scale=1 / 5),
    "mxbai-rerank-base-v2": Published(tiny.text_config("qwen2"), mxbai, ("1", "0")),
    "qwen3-seq-cls": Published(
        tiny.text_config("qwen3", architectures=["Qwen3ForSequenceClassification"], num_labels=1), qwen3_reranker
    ),
    "llama-3": Published(
        tiny.text_config("llama", rope_parameters=LLAMA3_ROPE),
        from_template,
        ("Yes", "No"),
        settings=[TEMPLATE, ("answers", "Yes,No")],
    ),
    "llama-two-labels": Published(
        tiny.text_config("llama", architectures=["LlamaForSequenceClassification"], num_labels=2),
        from_template,
        settings=[TEMPLATE],
    ),
}


class Original:
    """A small random checkpoint of one of `MODELS`, in `folder`. Its images must need no resizing."""

    def __init__(self, name, parent):
        self.published = published = MODELS[name]
        self.settings = dict(published.settings)
        self.folder = parent / name
        self.base = tiny.save_model(parent / "base" if published.is_adapter else self.folder, published.config)
        self.tokenizer = PreTrainedTokenizerFast.from_pretrained(self.base)
        self.model = load_plain(self.base, torch.float32)
        self.config = self.model.config
        if published.is_adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, tiny.save_adapter(self.folder, self.base)).eval()

    def scores(self, query, documents, instruction=None):
        return [self.score(query, document, instruction) for document in documents]

    @torch.no_grad()
    def score(self, query, document, instruction=None):
        inputs = self.inputs(query, document, instruction)
        if self.published.pieces is jina:
            state = self.model.model(**inputs).last_hidden_state[0, -1]
            head = load_file(self.base / "model.safetensors")
            inner = (head["score.0.weight"] @ state + head["score.0.bias"]).relu()
            return float(head["score.2.weight"] @ inner + head["score.2.bias"]) - 2.65
        logits = self.model(**inputs).logits[0]
        if self.published.answers:
            first, *second = logits[-1, [self.ids(answer)[0] for answer in self.published.answers]].tolist()
        else:
            first, *second = logits.flip(0).tolist()
        return (first - sum(second)) * self.published.scale

    def ids(self, piece):
        return [piece] if isinstance(piece, int) else self.tokenizer(piece, add_special_tokens=False).input_ids

    def inputs(self, query, document, instruction=None):
        asked, query_images = self._written(query)
        body, document_images = self._written(document)
        ids = [id_ for piece in self.published.pieces(asked, body, instruction) for id_ in self.ids(piece)]
        inputs = {"input_ids": torch.tensor([ids])}
        is_query_first = self.published.pieces is qwen3_vl_reranker
        if images := (query_images + document_images if is_query_first else document_images + query_images):
            inputs |= self._pixels(images)
            if "image_grid_thw" in inputs:
                inputs["mm_token_type_ids"] = (inputs["input_ids"] == self.config.image_token_id).long()
        return inputs

    def _written(self, side):
        elements = side if isinstance(side, list) else [side]
        images = [element for element in elements if isinstance(element, Image.Image)]
        text = "".join(element for element in elements if isinstance(element, str))
        return "".join(map(self._placeholder, images)) + text, images

    def _placeholder(self, image):
        if self.published.pieces is smolvlm:
            return f"<fake_token_around_image><global-img>{'<image>' * 81}<fake_token_around_image>"
        tokens = int(self._pixels([image])["image_grid_thw"].prod()) // 4
        return f"<|vision_start|>{'<|image_pad|>' * tokens}<|vision_end|>"

    def _pixels(self, images):
        if self.published.pieces is smolvlm:
            size = {"longest_edge": 384}
            processor = Idefics3ImageProcessorPil(
                do_resize=False, do_image_splitting=False, max_image_size=size, **STATISTICS
            )
            return dict(processor([images], return_tensors="pt"))
        patch = self.config.vision_config.patch_size
        size = {"shortest_edge": 16 * patch**2, "longest_edge": 602_112}
        return dict(Qwen2VLImageProcessorPil(patch_size=patch, size=size, **STATISTICS)(images, return_tensors="pt"))
