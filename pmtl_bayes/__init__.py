"""Bayesian partial multi-task learning: predict every target from whatever views a row has."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from pmtl_bayes.errors import DataWarning, FitError, FitWarning, InputError

if TYPE_CHECKING:
    from pmtl_bayes import datasets, metrics, plots
    from pmtl_bayes.estimator import PartialMultiTask
    from pmtl_bayes.evaluation import evaluate
    from pmtl_bayes.pooling import pool
    from pmtl_bayes.search import grid_search
    from pmtl_bayes.validation import validate

__all__ = [
    "DataWarning",
    "FitError",
    "FitWarning",
    "InputError",
    "PartialMultiTask",
    "datasets",
    "evaluate",
    "grid_search",
    "metrics",
    "plots",
    "pool",
    "validate",
]
_HOMES = {
    "PartialMultiTask": "estimator",
    "evaluate": "evaluation",
    "grid_search": "search",
    "pool": "pooling",
    "validate": "validation",
}


def _load(name: str) -> ModuleType:
    """Import without collecting garbage, which would take an eighth of the time and find none."""
    collecting, first = gc.isenabled(), "pandas" not in sys.modules
    gc.disable()
    try:
        return import_module(f"{__name__}.{name}")
    finally:
        if first and not gc.get_freeze_count():  # ages the new objects, or the next collection visits all
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


def __getattr__(name: str) -> object:
    """Import on first use, so that `pmtl-bayes --help` loads neither JAX nor pandas."""
    if name == "__version__":
        return import_module("importlib.metadata").version("pmtl-bayes")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _load(_HOMES.get(name, name))
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
