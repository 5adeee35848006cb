"""Bayesian partial multi-task learning: predict every target from whatever views a row has."""

from importlib import import_module
from typing import TYPE_CHECKING

from pmtl_bayes.errors import DataWarning, FitError, FitWarning, InputError
from pmtl_bayes.runtime.deferred import imported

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


def __getattr__(name: str) -> object:
    """Import on first use, so that `pmtl-bayes --help` loads neither JAX nor pandas."""
    if name == "__version__":
        return import_module("importlib.metadata").version("pmtl-bayes")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = imported(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
