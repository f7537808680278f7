"""The tests' oracle is the one that `skimrank bench check` uses."""

from skimrank_bench.check.reference import Reference

__all__ = ["Reference"]
