"""The estimator's methods for looking into a fit. ArviZ and matplotlib are imported only when needed."""

import os
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis.diagnosis import diagnose, engine_findings
from pmtl_bayes.analysis.findings import Diagnosis
from pmtl_bayes.analysis.summary import as_text
from pmtl_bayes.errors import FitWarning
from pmtl_bayes.methods.state import State

if TYPE_CHECKING:
    import xarray


class Inspection(State):
    """A mixin of `PartialMultiTask`. It goes to the left of `BaseEstimator`, whose displays it replaces."""

    def to_datatree(self, X: Any = None, y: Any = None) -> xarray.DataTree:
        """The posterior and the prior for ArviZ. `X` adds predictive draws, and `y` the log-likelihood."""
        check_is_fitted(self)
        return import_module("pmtl_bayes.analysis.datatree").to_datatree(self, X, y)

    def diagnose(self) -> Diagnosis:
        """Whether the fit can be trusted, and what to try. Print it, or read `.trusted` and `.findings`."""
        check_is_fitted(self)
        return diagnose(self)

    def report(self, X: Any, y: Any, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page of scores, plots and diagnostics on these rows."""
        check_is_fitted(self)
        import_module("pmtl_bayes.report.page").write_report(self, X, y, path)

    def _warn_if_untrusted(self) -> None:
        diagnosis = Diagnosis(tuple(engine_findings(self)))
        if not diagnosis.trusted:
            warnings.warn(" ".join(map(str, diagnosis.problems)), FitWarning, stacklevel=3)

    def __str__(self) -> str:
        if not hasattr(self, "fitted_"):
            return repr(self)
        return as_text(self)

    def _html_repr(self) -> str:
        """scikit-learn's `_repr_html_` and `_repr_mimebundle_` both call this."""
        if not hasattr(self, "fitted_"):
            return super()._html_repr()  # type: ignore[misc]
        return import_module("pmtl_bayes.report.markup").notebook_summary(self)
