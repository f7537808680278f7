"""The oracle: transformers, its image processors and peft, with the prompts written out as their authors give them."""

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


class Reference:
    def __init__(self, folder, adapter=None):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
        self.family = self.model.config.model_type
        if adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, adapter).eval()

    def scores(self, query, documents, **options):
        return [self.score(query, document, **options) for document in documents]

    @torch.inference_mode()
    def score(self, query, document, **options):
        """A document is text as tokens, an image that needs no splitting, or a list of these."""
        logits = self.model(**self.inputs(query, document, **options), logits_to_keep=1).logits[0, -1]
        answers = (
            (" Yes", " No") if self.family == "idefics3" else ("Yes", "No") if self._asks(**options) else ("yes", "no")
        )
        (yes,), (no,) = map(self.ids, answers)
        return (logits[yes] - logits[no]).item()

    def ids(self, text):
        return self.tokenizer(text, add_special_tokens=False).input_ids

    def inputs(self, query, document, **options):
        elements = document if isinstance(document, list) else [document]
        images = [element for element in elements if isinstance(element, Image.Image)]
        text = "".join(element for element in elements if isinstance(element, str))
        return (self._smol_inputs if self.family == "idefics3" else self._qwen_inputs)(query, images, text, **options)

    def _asks(self, yes_no=False, **_):
        return yes_no or self.family != "qwen3_vl"

    def _qwen_inputs(self, query, images, text, instruction=INSTRUCTION, document_first=False, yes_no=False):
        glm, patch = self.family == "glm4v", self.model.config.vision_config.patch_size
        inputs, body = {}, text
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

    def _smol_inputs(self, query, images, text):
        inputs = {}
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
