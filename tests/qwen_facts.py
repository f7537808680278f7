"""What Qwen published of the default model, as far as the tests need it."""

import json
import re
from pathlib import Path

FOLDER = Path(__file__).parent / "models" / "qwen3-vl"
CARD = json.loads((FOLDER / "card.json").read_text())
# On any query and text of these, the tokenizer in FOLDER gives the published one's ids.
CHARACTERS = " \n\"'?:.>{}aZ9é东"
INSTRUCTION = "Given a search query, retrieve relevant candidates that answer the query."


def whole_prompt(query, document, instruction=INSTRUCTION):
    return (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
        'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
        f"<|im_start|>user\n<Instruct>: {instruction}<Query>:{query}\n<Document>:{document}<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


def tensor_shapes():
    shapes = {}
    for pattern, shape in json.loads((FOLDER / "tensors.json").read_text()).items():
        count = re.search(r"\{(\d+)\}", pattern)
        names = [pattern.replace(count[0], str(number)) for number in range(int(count[1]))] if count else [pattern]
        shapes |= dict.fromkeys(names, shape)
    return shapes
