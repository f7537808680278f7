import numpy as np
import pytest
import torch

from readouts import with_lean_readout

pytestmark = pytest.mark.gpu

DOCUMENTS = {"a": "bal kul", "b": "mira", "c": "son tel"}
IDS = list(DOCUMENTS)


@pytest.fixture
def readout(load, tmp_path):
    fitted = with_lean_readout(load(device="cpu", dtype="float32", store=tmp_path / "store"), DOCUMENTS)
    load(device="cpu", dtype="float32", store=tmp_path / "store").index(DOCUMENTS)
    return fitted


@pytest.mark.usefixtures("readout")
@pytest.mark.parametrize("gpu_cache_bytes", [0, 1 << 20])
def test_a_band_over_codes_matches_the_cpu(load, tmp_path, gpu_cache_bytes):
    gpu = load(dtype="float32", store=tmp_path / "store", gpu_cache_bytes=gpu_cache_bytes)
    cpu = load(device="cpu", dtype="float32", store=tmp_path / "store")
    for query, ids in (("bal", IDS), ("mir son", IDS[:2]), ("kul", IDS[1:])):
        want = cpu.score(query, ids=ids, mode="fast")
        np.testing.assert_allclose(gpu.score(query, ids=ids, mode="fast"), want, atol=5e-3)
    host = gpu.engine.tiers.host
    assert {entry.values.dtype for entry, _ in (host._usual | host._spare).values()} == {torch.uint8}


@pytest.mark.usefixtures("readout")
def test_both_parts_replay_and_hot_documents_need_no_decoding(load, tmp_path, card):
    gpu = load(dtype="float32", store=tmp_path / "store")
    for query in ("bal", "kul"):
        gpu.score(query, ids=IDS[:1], mode="fast")
    assert card.launches["_decode_head"] == 2
    card.clear()
    gpu.score("son", ids=IDS[:1], mode="fast")
    assert (card.launches["replay"], card.launches["_decode_head"]) == (2, 0)


def test_calibration_fits_a_codec_on_the_card(load, tmp_path):
    gpu = load()
    (file := tmp_path / "readout").write_bytes(with_lean_readout(gpu, DOCUMENTS, int8=True).to_bytes())
    want = load(device="cpu", readout=file).score("bal", list(DOCUMENTS.values()), mode="fast")
    np.testing.assert_allclose(gpu.score("bal", ids=IDS, mode="fast"), want, atol=0.25)


@pytest.mark.usefixtures("readout")
def test_warming_up_a_band_and_a_codec_leaves_the_scores_alone(load, tmp_path):
    gpu = load(dtype="float32", store=tmp_path / "store")
    gpu.warm_up("fast")
    want = load(device="cpu", dtype="float32", store=tmp_path / "store").score("bal", ids=IDS, mode="fast")
    np.testing.assert_allclose(gpu.score("bal", ids=IDS, mode="fast"), want, atol=5e-3)
