import json
import random
import shutil

import pytest

from skimrank_bench.random_model import random_text


@pytest.fixture
def collection(tmp_path):
    """A BEIR folder. Query n is words of document n, which is its relevant one; the last documents have no query."""
    chance, folder = random.Random(0), tmp_path / "made-up"
    (folder / "qrels").mkdir(parents=True)
    texts = [random_text(chance.randint(8, 70), chance) for _ in range(12)]
    corpus = [{"_id": f"d{n}", "title": "", "text": text} for n, text in enumerate(texts)]
    queries = [{"_id": f"q{n}", "text": " ".join(text.split()[:4])} for n, text in enumerate(texts[:10])]
    for name, records in (("corpus", corpus), ("queries", [{"_id": "unjudged", "text": "bal"}, *queries])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "qrels/test.tsv").write_text(
        "query-id\tcorpus-id\tscore\n" + "".join(f"q{n}\td{n}\t1\n" for n in range(10))
    )
    return folder


def saved_peer(folder, model, tokenizer_folder):
    from transformers import AutoTokenizer

    model.eval().save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def bert(tmp_path_factory, qwen):
    """The folder of a small random text cross encoder."""
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 1024}
    model = BertForSequenceClassification(BertConfig(num_hidden_layers=1, num_labels=1, initializer_range=0.5, **sizes))
    return saved_peer(tmp_path_factory.mktemp("bert"), model, qwen)


@pytest.fixture(scope="session")
def distilbert(tmp_path_factory, qwen):
    """One whose FLOPs no formula here gives."""
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    config = DistilBertConfig(n_layers=1, dim=16, n_heads=2, hidden_dim=32, vocab_size=1024, num_labels=1)
    return saved_peer(tmp_path_factory.mktemp("distilbert"), DistilBertForSequenceClassification(config), qwen)


_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{% for part in message.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}<|im_end|>{% endfor %}"
)


@pytest.fixture(scope="session")
def page_reader(tmp_path_factory, qwen):
    """The folder of `qwen` as a multimodal cross encoder, saved by sentence-transformers."""
    from sentence_transformers import CrossEncoder
    from sentence_transformers.base.modules import Transformer
    from sentence_transformers.cross_encoder.modules import LogitScore
    from transformers import AutoImageProcessor, AutoTokenizer, Qwen3VLProcessor, Qwen3VLVideoProcessor

    folder = shutil.copytree(qwen, tmp_path_factory.mktemp("page-reader") / "plain")
    pictures = AutoImageProcessor.from_pretrained(qwen, patch_size=16)
    tokenizer = AutoTokenizer.from_pretrained(qwen)
    Qwen3VLProcessor(pictures, tokenizer, Qwen3VLVideoProcessor(), chat_template=_TEMPLATE).save_pretrained(folder)
    modules = [Transformer(str(folder), transformer_task="any-to-any"), LogitScore(20, 30)]
    CrossEncoder(modules=modules, device="cpu").save(saved := str(folder.with_name("saved")), create_model_card=False)
    return saved
