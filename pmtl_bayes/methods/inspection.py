"""The estimator's methods for looking into a fit. ArviZ and matplotlib are imported only when needed."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis.diagnosis import diagnose, engine_findings
from pmtl_bayes.analysis.findings import Diagnosis
from pmtl_bayes.analysis.summary import as_text
from pmtl_bayes.arrays import Array
from pmtl_bayes.errors import FitWarning
from pmtl_bayes.inputs import Features, FilePath, Labels
from pmtl_bayes.methods.state import State

if TYPE_CHECKING:
    import xarray


class Inspection(State):
    """A mixin of `PartialMultiTask`. It goes to the left of `BaseEstimator`, whose displays it replaces."""

    def to_datatree(self, X: Features | None = None, y: Labels | None = None) -> xarray.DataTree:
        """The posterior and the prior for ArviZ. `X` adds predictive draws, and `y` the log-likelihood."""
        check_is_fitted(self)
        return import_module("pmtl_bayes.analysis.datatree").to_datatree(self, X, y)

    def numpyro_model(self, X: Features, y: Labels | None = None) -> Callable[[], None]:
        """A NumPyro model of no arguments, for these rows: the whole preset, or the default's fusion stage.

        With `y` its labels are observed, and masked where unknown. Without `y` it draws them.
        """
        table, rows = self._read(X)
        labels = None if y is None else self.schema_.labels(table, y)
        return self.fitted_.assembly.numpyro_model(rows, labels, self.fitted_.adjustment(rows))

    def posterior_samples(self) -> dict[str, Array]:
        """The fit's draws of the sites of `numpyro_model`, on one axis, as `Predictive` takes them."""
        check_is_fitted(self)
        return self.fitted_.assembly.posterior.thinned()

    def diagnose(self) -> Diagnosis:
        """Whether the fit can be trusted, and what to try. Print it, or read `.trusted` and `.findings`."""
        check_is_fitted(self)
        return diagnose(self)

    def report(self, X: Features, y: Labels, path: FilePath) -> None:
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
