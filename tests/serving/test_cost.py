"""What a request costs: only as much text is tokenised as is needed, and memory and time follow its size."""

import json
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest
from PIL import Image

from files import encoded, noise, pdf
from skimrank_bench.random_model import random_text
from wire import base64_of


class Counting:
    """A tokenizer that notes how many characters it is given."""

    def __init__(self, tokenizer):
        self._tokenizer = tokenizer
        self.lengths = []

    def encode(self, text, **options):
        return self.encode_batch([text], **options)[0]

    def encode_batch(self, texts, **options):
        self.lengths += map(len, texts)
        return self._tokenizer.encode_batch(texts, **options)


def words(characters, seed=0):
    text = random_text(2_000, random.Random(seed))
    return (text * (characters // len(text) + 1))[:characters]


def ideographs(characters):
    return "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x5A00), k=characters)))


LONG = words(300_000)


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("/rerank", {"query": "fare?", "documents": ["東京" * 150_000]}, 413),
        ("/score", {"queries": "fare?", "documents": [LONG]}, 413),
        ("/v1/documents", {"documents": {"long": LONG}}, 413),
        ("/rerank", {"query": "fare?", "documents": [LONG], "max_tokens_per_doc": 256}, 200),
        ("/rerank", {"query": "fare?", "documents": [LONG], "truncate_prompt_tokens": 900}, 200),
        ("/rerank", {"query": LONG, "documents": ["bal"], "max_tokens_per_query": 16}, 200),
        ("/rerank", {"query": LONG, "documents": ["bal"]}, 400),
        ("/rerank", {"query": "fare?", "instruction": LONG, "documents": ["bal"]}, 400),
    ],
    ids=range(8),
)
def test_text_past_a_limit_or_a_cut_is_not_tokenised(serve, load, route, body, status):
    reranker = load()
    prompter = reranker.engine.model.prompter
    prompter._tokenizer = counting = Counting(prompter._tokenizer)
    assert serve(reranker, max_tokens=2_000).post(route, json=body).status_code == status
    assert sum(counting.lengths) < 100_000


def test_a_cut_text_scores_as_if_stored_and_is_whole_for_the_next_request(load):
    reranker = load()
    text = words(40_000)
    (cut,) = reranker.rank("fare?", [text], max_document_tokens=64)
    reranker.index({"whole": text})
    (stored,) = reranker.rank("fare?", ids=["whole"], max_document_tokens=64)
    assert (cut.parts, cut.truncated) == (stored.parts, True)
    assert reranker.engine.corpus.read(text, "").outline.split(999)[-1].place.end == len(text)


@contextmanager
def server(model, *flags):
    command = [sys.executable, "-m", "skimrank", "serve", "--model", model, "--port", "0", "--dtype", "float32", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("ready at")).split()[-1]
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()


def cost(model, body, *flags):
    """A new server's status, CPU seconds with its workers', and megabytes added at its peak."""
    content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    with server(model, *flags) as (url, process):

        def seconds():
            return sum(sum(each.cpu_times()[:2]) for each in [process, *process.children()])

        def peak():
            return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3

        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # the peak starts again from here
        before = seconds(), peak()
        headers = {"Content-Type": "application/json"}
        reply = httpx.post(f"{url}/rerank", content=content, headers=headers, timeout=900, trust_env=False)
        spent = reply.status_code, seconds() - before[0], peak() - before[1]
    print("\n{:.1f} MB body: status {}, {:.1f} CPU s, {:.0f} MB".format(len(content) / 1e6, *spent))
    return spent


def request(documents, **fields):
    return {"query": "fare?", "documents": documents, **fields}


def wide(number, character):
    """Python keeps every character of a text in as many bytes as the widest needs."""
    return character + words(66_000, number)


def largest_images(mode):
    images = (Image.new(mode, (8_000, 8_000), number) for number in range(3))
    return request([{"image": base64_of(encoded(image))} for image in images])


PARTS = {"content": [{"type": "text", "text": "ab"}] * 256}
WORST = {
    "ideographs": (413, lambda: request([ideographs(3_999_999)])),
    "words, cut": (200, lambda: request([words(3_999_999)], max_tokens_per_doc=256)),
    "one letter, cut": (200, lambda: request(["a" * 3_999_999] * 16, max_tokens_per_doc=256)),
    "wide texts": (413, lambda: request([wide(number, "😀") for number in range(1_000)], max_tokens_per_doc=16)),
    "quoted texts, cut": (200, lambda: request([wide(number, "’") for number in range(1_000)], max_tokens_per_doc=16)),
    "too many values": (413, lambda: request(["bal"], padding=[{}] * 20_000_000)),
    "objects": (200, lambda: request([{"text": "bal", "own": [{"a": {}}] * 500_000}])),
    "fields": (200, lambda: request([{"text": "bal"} | {str(number): number for number in range(1_000_000)}])),
    "parts": (200, lambda: request([PARTS] * 1_000)),
    "wrong parts": (400, lambda: request([{"content": [{}] * 256}] * 1_000)),
    "largest images": (200, lambda: largest_images("RGB")),
    "largest transparent images": (200, lambda: largest_images("RGBA")),
    "long query": (200, lambda: request(["bal"], max_tokens_per_query=16) | {"query": ideographs(20_000_000)}),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("name", WORST)
def test_a_request_adds_under_500_mb(qwen, name):
    want, body = WORST[name]
    status, _, megabytes = cost(qwen, body())
    assert status == want
    assert megabytes < 500


SCALED = {
    "characters": lambda times: request([words(10_000, number) for number in range(10 * times)]),
    "characters with no spaces": lambda times: request([ideographs(20_000 * times)]),
    "pages": lambda times: request([{"pdf": base64_of(pdf([f"page {number}" for number in range(20 * times)]))}]),
    "images": lambda times: request([{"image": base64_of(encoded(noise(256, 256, n)))} for n in range(20 * times)]),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("name", SCALED)
def test_ten_times_the_request_takes_no_more_than_ten_times_the_memory(qwen, name):
    """With `-s` it prints the time too."""
    usual, large = (cost(qwen, SCALED[name](times), "--max-pixels", "262144") for times in (1, 10))
    assert usual[0] == large[0] == 200
    assert large[2] < min(10 * usual[2], 500)
