"""Gives a child process its parent's simulated card, once it imports torch. Render workers never do."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = PathFinder.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_install(module):
            execute(module)
            sys.path.append(str(Path(__file__).parents[2]))
            import simulated_card

            simulated_card.install(os.environ["SIMULATED_CARD"])

        spec.loader.exec_module = execute_and_install
        return spec


if os.environ.get("SIMULATED_CARD"):
    sys.meta_path.insert(0, AfterTorch())
