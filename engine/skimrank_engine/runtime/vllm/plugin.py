"""The `vllm.general_plugins` entry point. Every vLLM process calls it, so it only names the model."""

ARCHITECTURE = "SkimrankQwen3VL"
INTERNALS = f"{__package__}.internals"


def register() -> None:
    from vllm import ModelRegistry

    if ARCHITECTURE not in ModelRegistry.get_supported_archs():
        ModelRegistry.register_model(ARCHITECTURE, f"{INTERNALS}:StoreReranker")
