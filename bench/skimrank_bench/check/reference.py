"""The oracle: transformers, its image processors and peft, with the prompts written out as their authors give them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoTokenizer, Qwen2VLImageProcessorPil
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

INSTRUCTION = "Given a search query, retrieve relevant candidates that answer the query."
SYSTEM = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
QUESTION = 'Does this text answer the question "{}"? Answer yes or no.'
QWEN_MARKERS = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
GLM_MARKERS = "<|begin_of_image|>", "<|image|>", "<|end_of_image|>"

# Text as tokens, an image that needs no splitting, or a list of these.
Plain: TypeAlias = str | Image.Image | list[Any]


class Reference:
    def __init__(
        self,
        folder: str | Path,
        adapter: str | Path | None = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype).to(device).eval()
        self.family = self.model.config.model_type
        self._device = device
        if adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, adapter).eval()

    def scores(self, query: str, documents: Sequence[Plain], **options: Any) -> list[float]:
        return [self.score(query, document, **options) for document in documents]

    @torch.no_grad()
    def score(self, query: str, document: Plain, **options: Any) -> float:
        inputs = {name: value.to(self._device) for name, value in self.inputs(query, document, **options).items()}
        logits = self.model(**inputs, logits_to_keep=1).logits[0, -1].float()
        answers = (
            (" Yes", " No") if self.family == "idefics3" else ("Yes", "No") if self._asks(**options) else ("yes", "no")
        )
        (yes,), (no,) = map(self.ids, answers)
        return float((logits[yes] - logits[no]).item())

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False).input_ids)

    def inputs(self, query: str, document: Plain, **options: Any) -> dict[str, Any]:
        elements = document if isinstance(document, list) else [document]
        images = [element for element in elements if isinstance(element, Image.Image)]
        text = "".join(element for element in elements if isinstance(element, str))
        if self.family == "idefics3":
            return self._smol_inputs(query, images, text)
        return self._qwen_inputs(query, images, text, **options)

    def _asks(self, yes_no: bool = False, **_: Any) -> bool:
        return yes_no or self.family != "qwen3_vl"

    def _qwen_inputs(
        self,
        query: str,
        images: list[Image.Image],
        text: str,
        instruction: str = INSTRUCTION,
        document_first: bool = False,
        yes_no: bool = False,
    ) -> dict[str, Any]:
        glm, patch = self.family == "glm4v", self.model.config.vision_config.patch_size
        inputs: dict[str, Any] = {}
        body = text
        if images:
            size = {"shortest_edge": 112**2 if glm else 16 * patch**2, "longest_edge": 5120 * patch**2}
            processor = Qwen2VLImageProcessorPil(patch_size=patch, size=size, image_mean=[0.5] * 3, image_std=[0.5] * 3)
            inputs = dict(processor(images, return_tensors="pt"))
            counts = (inputs["image_grid_thw"].prod(1) // 4).tolist()
            start, pad, end = GLM_MARKERS if glm else QWEN_MARKERS
            body = "".join(start + pad * count + end for count in counts) + text
        pair = f"\n<Document>:{body}\n<Query>:{query}" if document_first else f"<Query>:{query}\n<Document>:{body}"
        prompt = f"{SYSTEM}<Instruct>: {instruction}{pair}<|im_end|>\n<|im_start|>assistant\n"
        turn = body + (text and "\n") + QUESTION.format(query)
        if glm:
            prompt = f"[gMASK]<sop><|user|>\n{turn}<|assistant|>\n<think></think><answer>"
        elif self._asks(yes_no):
            prompt = f"<|im_start|>user\n{turn}<|im_end|>\n<|im_start|>assistant\n"
        ids = torch.tensor([self.ids(prompt)])
        return inputs | {"input_ids": ids, "mm_token_type_ids": (ids == self.model.config.image_token_id).long()}

    def _smol_inputs(self, query: str, images: list[Image.Image], text: str) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        if images:
            processor = Idefics3ImageProcessorPil(
                do_resize=False,
                do_image_splitting=False,
                max_image_size={"longest_edge": 512},
                image_mean=[0.5] * 3,
                image_std=[0.5] * 3,
            )
            inputs = dict(processor([images], return_tensors="pt"))
        tiles = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>" * len(images)
        body = (tiles or " ") + (text and text + "\n")
        prompt = f"<|im_start|>User:{body}{QUESTION.format(query)}<end_of_utterance>\nAssistant:"
        return inputs | {"input_ids": torch.tensor([self.ids(prompt)])}
