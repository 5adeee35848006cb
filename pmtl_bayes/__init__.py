"""Bayesian partial multi-task learning: predict every target from whatever views a row has."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pmtl_bayes import datasets
    from pmtl_bayes.errors import DataWarning, FitError, FitWarning, InputError
    from pmtl_bayes.estimator import PartialMultiTask

__all__ = ["DataWarning", "FitError", "FitWarning", "InputError", "PartialMultiTask", "datasets"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `pmtl-bayes --help` loads neither JAX nor pandas."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "datasets":
        return import_module("pmtl_bayes.datasets")
    return getattr(
        import_module("pmtl_bayes.estimator" if name == "PartialMultiTask" else "pmtl_bayes.errors"), name
    )
