"""sentence-transformers cross encoders as peers, in `eval` and in `bench`."""

import io
import json

import pytest
import torch
from PIL import Image

from files import encoded, noise
from skimrank import read_run
from skimrank_bench.cross_encoders import CrossEncoder
from skimrank_bench.peer_inputs import Shown, content_of
from skimrank_bench.quality.evaluation import evaluate
from skimrank_bench.quality.protocol import PRESETS, Preset, Protocol
from skimrank_bench.speed.benchmark import run_benchmark
from skimrank_bench.speed.plan import Plan
from skimrank_engine.base.devices import choose_placement
from skimrank_engine.settings import Settings

PAGES = {"a": noise(64, 96, 0), "b": noise(128, 64, 1)}
SAMPLE_PDF = "bindings/skimrank/samples/guest-house.pdf"


@pytest.fixture
def pages(tmp_path):
    """A collection of pictures with no text."""
    (folder := tmp_path / "pages").mkdir()
    for id_, page in PAGES.items():
        page.save(folder / f"{id_}.png")
    (folder / "corpus.csv").write_text("id,image\na,a.png\nb,b.png\n")
    (folder / "queries.csv").write_text("id,text\nq,bal dor\n")
    (folder / "qrels.csv").write_text("qid,doc_id,score\nq,b,1\n")
    return folder


def test_a_multimodal_peer_reads_the_pages(pages, page_reader, tmp_path):
    import sentence_transformers

    protocol = Protocol(modes=[], cross_encoders=[page_reader], table=True)
    _, peer = evaluate(str(pages), protocol, Settings(device="cpu", dtype="float32"), tmp_path).standings
    plain = sentence_transformers.CrossEncoder(page_reader, device="cpu", activation_fn=torch.nn.Identity())
    wanted = plain.predict([("bal dor", page) for page in PAGES.values()]).tolist()
    assert read_run(peer.run_file)["q"] == pytest.approx(dict(zip(PAGES, wanted, strict=True)), abs=1e-4)
    assert peer.cost.stored_bytes == sum((pages / f"{id_}.png").stat().st_size for id_ in PAGES) / 2
    assert peer.cost.executed_tflops > peer.cost.true_tflops  # with the vision tower


def test_a_peer_that_cannot_score_is_refused(cli, pages, bert, qwen, tmp_path):
    for peer, message in {bert: "only as text, and they have none", qwen: "not a cross encoder"}.items():
        ran = cli("eval", pages, "--mode", "none", "--cross-encoder", peer, "--output", tmp_path)
        assert ran.status == 1
        assert message in ran.err


def test_a_peer_has_our_dtype_and_length_and_float32_scores(bert):
    model = CrossEncoder(bert, choose_placement("cpu", "bfloat16"), Settings(max_length=20))
    batch = model.batch([("bal", "dor " * 50)])
    assert model.config["dtype"] == "bfloat16"
    assert batch["input_ids"].shape == (1, 20)
    assert model.logits(batch).dtype == torch.float32


def test_a_peer_is_tested_at_each_length_that_it_can_read(bert, collection, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "long", Preset(2, lengths=(16, 600, 1200)))
    protocol = Protocol("long", queries=1, modes=[], cross_encoders=[bert])
    notes = [standing.note for standing in evaluate(str(collection), protocol, Settings(), tmp_path).standings[1:]]
    assert notes == ["reads up to 16 tokens", "reads up to 512 tokens"]


def test_bench_times_peers_by_name(qwen, bert, distilbert, page_reader):
    sizes = {"candidates": [2], "repetitions": 1, "batch_sizes": [1]}
    plan = Plan(str(qwen), workloads=["passages"], rows=[bert, distilbert, page_reader, str(qwen)], **sizes)
    known, counted, causal, refused = run_benchmark(plan, Settings(device="cpu", dtype="float32")).rows
    assert all(row.forward_pps and row.tokens == pytest.approx(350, abs=5) for row in (known, counted, causal))
    assert known.executed_tflops == pytest.approx(known.true_tflops)
    # Four projections and an MLP, each 16 wide but for the MLP's 32; then attention.
    products = 2 * counted.tokens * (4 * 16 * 16 + 2 * 16 * 32) + 4 * 16 * counted.tokens**2
    assert counted.executed_tflops * 1e12 == pytest.approx(products, rel=0.15)
    assert counted.estimated_tflops is None
    assert "not a cross encoder" in refused.note


def test_what_a_peer_is_shown(request):
    pdf = request.config.rootpath / SAMPLE_PDF
    assert "breakfast" in content_of(Shown(pdf, page=2), sees_images=False).lower()
    assert content_of(Shown(pdf, page=1), sees_images=False) in content_of(Shown(pdf), sees_images=True)
    first, second = (content_of(Shown(pdf, page=page), sees_images=True) for page in (1, 2))
    assert first.tobytes() != second.tobytes()
    picture = Shown(encoded(PAGES["a"]), "its words")
    assert content_of(picture, sees_images=False) == "its words"
    assert content_of(picture, sees_images=True).tobytes() == Image.open(io.BytesIO(picture.document)).tobytes()


def test_a_run_may_name_pages(cli, load, qwen, bert, request, tmp_path):
    pdf = request.config.rootpath / SAMPLE_PDF
    (folder := tmp_path / "files").mkdir()
    (folder / "corpus.jsonl").write_text(json.dumps({"id": "house", "file": str(pdf)}))
    (folder / "queries.csv").write_text("id,text\nq,bal dor\n")
    (folder / "qrels.csv").write_text("qid,doc_id,page,score\nq,house,2,1\n")
    (run := folder / "run.trec").write_text("q Q0 house#page=1 1 2 x\nq Q0 house#page=2 2 1 x\n")
    flags = "--model", qwen, "--dtype", "float32", "--max-pixels", 50_000, "--cross-encoder", bert, "--table", "--json"
    ran = cli("eval", folder, "--run", run, "--output", tmp_path, *flags)
    assert ran.status == 0, ran.err
    _, exact, peer = json.loads(ran.out)[0]["standings"]
    (whole,) = load(max_pixels=50_000).rank("bal dor", [pdf])
    wanted = {f"house#page={part.page}": part.logit for part in whole.parts[:2]}
    assert read_run(exact["run_file"])["q"] == pytest.approx(wanted, abs=1e-4)
    assert len(set(read_run(peer["run_file"])["q"].values())) == 2
