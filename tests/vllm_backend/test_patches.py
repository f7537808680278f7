"""What skimrank changes in vLLM must take effect, or be an error. Stand-ins play the versions that are not here."""

import sys
from types import SimpleNamespace

import pytest

from skimrank import SkimrankError
from skimrank_engine.runtime.vllm.arguments import require_visual_rope
from skimrank_engine.runtime.vllm.rendezvous import meet_in_a_file


def executors(monkeypatch, uniproc_hook, multiproc_hook):
    modules = SimpleNamespace(
        uniproc_executor=SimpleNamespace(**{uniproc_hook: lambda *_: "tcp://127.0.0.1:1"}),
        multiproc_executor=SimpleNamespace(**{multiproc_hook: lambda *_: "tcp://127.0.0.1:1"}),
    )
    monkeypatch.setitem(sys.modules, "vllm.v1.executor", modules)
    return vars(modules).values()


@pytest.mark.parametrize("hook", ["get_distributed_init_method", "get_file_store_init_method"], ids=["0.26", "0.36"])
def test_each_version_s_ranks_meet_in_our_folder(monkeypatch, tmp_path, hook):
    modules = executors(monkeypatch, hook, hook)
    meet_in_a_file(tmp_path)
    (place,) = {getattr(module, hook)() for module in modules}
    assert place.startswith(f"file://{tmp_path}/")


def test_an_executor_with_nothing_to_patch_is_an_error(monkeypatch, tmp_path):
    executors(monkeypatch, "get_file_store_init_method", "renamed")
    with pytest.raises(SkimrankError, match="cannot be kept off the network"):
        meet_in_a_file(tmp_path)


def test_layers_that_ignore_the_visual_positions_are_an_error():
    wanted = {"mrope_section": [4, 2, 2], "mrope_interleaved": True}
    require_visual_rope(SimpleNamespace(**wanted), wanted)
    with pytest.raises(SkimrankError, match="ignore mrope_section"):
        require_visual_rope(SimpleNamespace(), wanted)
    with pytest.raises(SkimrankError, match="ignore mrope_interleaved"):
        require_visual_rope(SimpleNamespace(mrope_section=[4, 2, 2], mrope_interleaved=False), wanted)
