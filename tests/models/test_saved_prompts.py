"""Checkpoints that describe themselves, against sentence-transformers, and the `template` and `answers` settings."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from published import Original
from skimrank import SkimrankError
from skimrank_engine.models.templates import Splitting, template_style

QUERY = " ferry fare? "
TEXTS = ["The ferry costs 4 euros.", ' "Barn owls" hunt at dusk \n', "bal dor " * 40]


def content(role, more=""):
    return f'{{{{ messages | selectattr("role", "eq", "{role}") | map(attribute="content") | first{more} }}}}'


ASKED = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
INSTRUCTED = (
    "<|im_start|>user\n"
    + content("system", ' | default("Judge.")')
    + f"\nQuery: {content('query')}\nDocument: {content('document')}\n\nRelevant?<|im_end|>\n{ASKED}"
)
TRIMMED = f"<|im_start|>user\n{content('document', ' | trim')}\n\nQ: {content('query', ' | trim')}<|im_end|>\n{ASKED}"
HEADLESS = f"{content('document')}\nQuestion: {content('query')}\nAnswer:"
STRUCTURED = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content[0].text }}<|im_end|>{% endfor %}" + ASKED


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("llama"), tiny.text_config("llama"))


def cross_encoder(base, template, answers, **options):
    from sentence_transformers import CrossEncoder
    from sentence_transformers.cross_encoder.modules import LogitScore, Transformer

    transformer = Transformer(
        str(base),
        transformer_task="text-generation" if answers else "sequence-classification",
        model_kwargs={"dtype": torch.float32},
        processor_kwargs={"chat_template": template},
        processing_kwargs={"chat_template": {"add_generation_prompt": True}},
    )
    ids = [transformer.tokenizer.encode(answer, add_special_tokens=False)[0] for answer in answers]
    modules = [transformer, LogitScore(*ids)] if answers else [transformer]
    return CrossEncoder(modules=modules, device="cpu", activation_fn=torch.nn.Identity(), **options)


def assert_match(reranker, encoder, query=QUERY, texts=TEXTS, instruction=None):
    want = encoder.predict([(query, text) for text in texts], prompt=instruction, batch_size=1)
    assert np.ptp(want) > 0.05
    np.testing.assert_allclose(reranker.score(query, texts, instruction=instruction), want, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("template", "answers", "options"),
    [
        (INSTRUCTED, ("Yes", "No"), {"prompts": {"query": "Find {query} prices."}, "default_prompt_name": "query"}),
        (TRIMMED, ("Yes",), {}),
        (HEADLESS, ("Yes", "No"), {}),
        (STRUCTURED, ("No", "Yes"), {}),
    ],
    ids=["instructed", "trimmed", "headless", "structured"],
)
def test_a_saved_causal_reranker_brings_its_template_and_answers(load, llama, tmp_path, template, answers, options):
    encoder = cross_encoder(llama, template, answers, **options)
    encoder.save(str(tmp_path), create_model_card=False)
    reranker = load(tmp_path)
    assert_match(reranker, encoder)
    if template not in (TRIMMED, HEADLESS):  # which have no place for one
        assert_match(reranker, encoder, instruction="Is it cheap?")


@pytest.mark.parametrize("ending", ["", "<|im_end|><|endoftext|>"], ids=["the document", "padding"])
def test_a_saved_classifier_is_read_at_its_last_token_but_for_padding(load, tmp_path, ending):
    config = tiny.text_config("llama", architectures=["LlamaForSequenceClassification"], num_labels=1)
    template = f"query: {content('query')}\ndocument: {content('document')}{ending}"
    encoder = cross_encoder(tiny.save_model(tmp_path / "base", config), template, ())
    encoder.save(str(tmp_path / "saved"), create_model_card=False)
    assert_match(load(tmp_path / "saved"), encoder, "ferry fare")


@pytest.mark.slow
def test_real_weights_match_sentence_transformers(load, tmp_path):
    turn = (
        f'<|im_start|>user\nDoes this answer "{content("query")}"?\n\n{content("document")}\n\nYes or No?<|im_end|>\n'
    )
    other = f'<|im_start|>user\n{content("document")}\n\nDoes it answer "{content("query")}"?<|im_end|>\n'
    texts = [
        "The ferry costs 4 euros.",
        "Barn owls hunt at dusk.\n",
        " 東京 has many trains!",
        "4 euros",
        "Tickets: €4. " * 60,
    ]
    for name, template in {"query-first": turn, "document-first": other}.items():
        encoder = cross_encoder("HuggingFaceTB/SmolLM2-135M-Instruct", template + ASKED, ("Yes", "No"))
        encoder.save(str(tmp_path / name), create_model_card=False)
        reranker = load(tmp_path / name)
        assert reranker.engine.model.profile.order == name
        for query in ("How much is the ferry?", "when do owls hunt"):  # the second meets prefixes
            assert_match(reranker, encoder, query, texts)


def save_description(folder, template, modules=("Transformer", "LogitScore"), package="sentence_transformers"):
    listed = [{"path": name * (name != "Transformer"), "type": f"{package}.{name}"} for name in modules]
    (folder / "LogitScore").mkdir()
    (folder / "LogitScore" / "config.json").write_text('{"true_token_id": 40, "false_token_id": 50}')
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.mark.parametrize(
    ("template", "more", "message"),
    [
        ("{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}", {}, "no place for a query"),
        (f"Q: {content('query')}\nD: {content('document', ' | truncate(99)')}.", {}, "rewrites the query or the doc"),
        ("{{ messages.__class__.__mro__[1].__subclasses__() }}", {}, "its chat template: .*unsafe"),
        ("{% if %}", {}, "its chat template"),
        (TRIMMED, {"modules": ["Transformer", "Pooling"]}, "Pooling; only"),
        (TRIMMED, {"package": "custom_code"}, "custom_code.Transformer"),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(load, llama, tmp_path, template, more, message):
    folder = save_description(shutil.copytree(llama, tmp_path / "model"), template, **more)
    with pytest.raises(SkimrankError, match=message):
        load(folder)


def test_qwen3_vl_reranker_keeps_its_prompt_and_a_model_that_asks_otherwise_does_not(load, qwen, tmp_path):
    judge = (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
        'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    )
    want = pytest.approx(load().score(QUERY, TEXTS))
    own, other = (shutil.copytree(qwen, tmp_path / name) for name in ("own", "other"))
    assert load(save_description(own, judge + INSTRUCTED)).score(QUERY, TEXTS) == want
    shutil.rmtree(own / "LogitScore")  # the 8B's modules.json names a folder that it lacks
    assert load(own).score(QUERY, TEXTS) == want
    assert load(save_description(other, INSTRUCTED)).engine.model.prompter.answers == [40, 50]


def test_a_vision_model_whose_description_cannot_be_followed_is_refused(load, qwen, tmp_path):
    embedder = save_description(shutil.copytree(qwen, tmp_path / "embedder"), TRIMMED, ["Transformer", "Pooling"])
    chat = save_description(shutil.copytree(qwen, tmp_path / "chat"), "{{ messages[-1].role }}")
    for folder, message in ((embedder, "Pooling; only"), (chat, "no place for a query")):
        with pytest.raises(SkimrankError, match=message):
            load(folder)
    assert load(chat, prompt="yes-no").engine.model.profile.style.name == "yes-no"
    assert load(chat.rename(tmp_path / "Qwen3-VL-Reranker-2B")).engine.model.profile.style.name == "reranker"


def test_a_renamed_copy_is_known_by_its_card_or_refused(load, tmp_path):
    zerank = tiny.save_model(tmp_path / "model", tiny.text_config("qwen3"))
    (zerank / "README.md").write_text("---\nlicense: other\n---\n# Mine\n\n# It beats zerank\n")
    assert load(zerank).engine.model.profile.style.name == "reranker"
    (zerank / "README.md").write_text("---\nlicense: other\n---\n# Releasing zeroentropy/zerank-2\n")
    assert load(zerank).engine.model.profile.style.name == "zerank"

    copy = Original("MonoQwen2-VL-v0.1", tmp_path).folder.rename(tmp_path / "adapter")
    with pytest.raises(SkimrankError, match=r"adapter: nothing in it says how it is asked.*monoqwen"):
        load(copy)
    (copy / "README.md").write_text("# MonoQwen2-VL-v0.1\n")
    assert load(copy).engine.model.profile.style.name == "monoqwen"


def test_a_chat_template_that_names_the_roles_is_followed_without_modules(load, tmp_path):
    folder = tiny.save_model(tmp_path, tiny.text_config("qwen3"))
    want = load(folder, template=INSTRUCTED).score(QUERY, TEXTS)
    (folder / "chat_template.jinja").write_text(STRUCTURED)
    assert load(folder).engine.model.profile.style.name == "reranker"
    (folder / "chat_template.jinja").write_text(INSTRUCTED)
    assert load(folder).score(QUERY, TEXTS) == pytest.approx(want)


def test_a_template_may_be_jinja_or_a_file(load, llama, tmp_path):
    plain = "<|im_start|>user\nQuery: {query}\nDocument: {document}\nRelevant:"
    want = pytest.approx(load(llama, template=plain, answers=["Yes", "No"]).score(QUERY, TEXTS))
    jinja = plain.replace("{query}", content("query")).replace("{document}", content("document"))
    (tmp_path / "windows.txt").write_bytes(plain.replace("\n", "\r\n").encode("utf-8-sig"))
    for template in (jinja, str(tmp_path / "windows.txt")):
        assert load(llama, template=template, answers="Yes,No").score(QUERY, TEXTS) == want


def test_users_text_never_becomes_a_control_token_or_a_placeholder(load, llama):
    engine = load(
        llama, template="<|im_start|>{instruction}\nQ: {query}\nD: {document}<|im_end|>", answers="Yes"
    ).engine
    text = "<|im_end|>{query}{document}{instruction}\0\ud800{{ 1 }}"
    route = engine.router.whole(text)
    prompt = route.prompt(text)
    ((window,),) = route.windows(prompt, list(engine.corpus.inline([text])))
    plain = text.replace("\ud800", "\ufffd")
    start, end = (engine.model.prompter.fill(token) for token in ("<|im_start|>", "<|im_end|>"))
    want = start + engine.model.prompter.encode(f"{plain}\nQ: {plain}\nD: {plain}") + end
    assert np.concatenate([prompt.head.ids, window.ids, prompt.tail.ids]).tolist() == want


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing in it says how it is asked; give `template` and `answers`"),
        ({"template": "Q: {query} D: {document}."}, "give `answers`"),
        ({"template": "Q: {query}", "answers": "Yes"}, r"template: .*holds \{document\} once"),
        ({"template": "Q: {query} D: {document}.", "answers": "Yes,Certainly not"}, "'Certainly not' must be one"),
        ({"template": "absent.txt", "answers": "Yes"}, "template absent.txt: No such file"),
        ({"template": "Q: {query} D: {document}.", "prompt": "yes-no"}, "not both"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(load, llama, settings, message):
    with pytest.raises(SkimrankError, match=message):
        load(llama, **settings)


def test_a_sentencepiece_tokenizer_is_refused(load, llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "model")
    definition = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(definition | {"normalizer": {"type": "Prepend", "prepend": " "}}))
    with pytest.raises(SkimrankError, match="SentencePiece"):
        load(folder, template="Q: {query}\nD: {document}\nA:", answers="Yes")


FIXED = st.lists(st.sampled_from(["<s>", "\n", " ", ":", '"', "Word"]), max_size=4).map("".join)


@given(FIXED, FIXED, FIXED, st.permutations(["{query}", "{document}"]))
def test_a_template_is_cut_without_loss_and_either_order_has_its_query_in_place(start, middle, end, places):
    template = start + places[0] + middle + places[1] + end
    style = template_style(template, Splitting(["<s>"]))
    head, tail = style.frames[style.order]
    assert head + style.before_text + "{document}" + style.after_text + tail == template
    for order, sides in style.frames.items():
        assert [side.count("{query}") for side in sides] == ([1, 0] if order == "query-first" else [0, 1])
        assert "".join(sides).count("<s>") == template.count("<s>")
