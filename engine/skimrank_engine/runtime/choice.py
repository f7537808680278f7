from ..models.model import Model
from ..settings import Settings
from ..store.budgets import Budgets
from ..store.store import Store
from ..store.tiers import Tiers
from .interface import Backend
from .native import NativeBackend


def open_backend(
    settings: Settings, model: Model, store: Store, tiers: Tiers, budgets: Budgets, budget: int
) -> Backend:
    if settings.backend == "vllm":
        from .vllm.backend import VllmBackend

        return VllmBackend(settings, model, store, tiers, budgets, budget)
    return NativeBackend(model, tiers, budget)
