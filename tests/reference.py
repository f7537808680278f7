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


class Reference:
    def __init__(self, folder, adapter=None):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
        self.qwen = self.model.config.model_type == "qwen3_vl"
        if adapter:
            from peft import PeftModel

            self.model = PeftModel.from_pretrained(self.model, adapter).eval()

    def scores(self, query, documents, **options):
        return [self.score(query, document, **options) for document in documents]

    @torch.inference_mode()
    def score(self, query, document, **options):
        """A document is text as tokens, an image that needs no splitting, or a list of these."""
        logits = self.model(**self.inputs(query, document, **options), logits_to_keep=1).logits[0, -1]
        yes, no = (self.ids(answer)[0] for answer in (("yes", "no") if self.qwen else (" Yes", " No")))
        return (logits[yes] - logits[no]).item()

    def ids(self, text):
        return self.tokenizer(text, add_special_tokens=False).input_ids

    def inputs(self, query, document, **options):
        elements = document if isinstance(document, list) else [document]
        images = [element for element in elements if isinstance(element, Image.Image)]
        text = "".join(element for element in elements if isinstance(element, str))
        return (self._qwen_inputs if self.qwen else self._smol_inputs)(query, images, text, **options)

    def _qwen_inputs(self, query, images, text, instruction=INSTRUCTION, document_first=False):
        inputs, body = {}, text
        if images:
            size = {"shortest_edge": 4096, "longest_edge": 1310720}
            processor = Qwen2VLImageProcessorPil(patch_size=16, size=size, image_mean=[0.5] * 3, image_std=[0.5] * 3)
            inputs = dict(processor(images, return_tensors="pt"))
            counts = (inputs["image_grid_thw"].prod(1) // 4).tolist()
            body = "".join(f"<|vision_start|>{'<|image_pad|>' * count}<|vision_end|>" for count in counts) + text
        pair = f"\n<Document>:{body}\n<Query>:{query}" if document_first else f"<Query>:{query}\n<Document>:{body}"
        ids = torch.tensor([self.ids(f"{SYSTEM}<Instruct>: {instruction}{pair}<|im_end|>\n<|im_start|>assistant\n")])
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
        question = f'Does this text answer the question "{query}"? Answer yes or no.'
        prompt = f"<|im_start|>User:{body}{question}<end_of_utterance>\nAssistant:"
        return inputs | {"input_ids": torch.tensor([self.ids(prompt)])}
