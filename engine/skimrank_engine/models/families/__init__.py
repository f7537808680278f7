"""One description for each family of models. A module here that has `MODEL_TYPES` and `describe` is a family."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..description import Description

_MODULES = [import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]

# From a `model_type` to what describes it, given its configuration and its image processor's.
FAMILIES: dict[str, Callable[[dict[str, Any], dict[str, Any]], Description]] = {
    model_type: module.describe for module in _MODULES for model_type in module.MODEL_TYPES
}
