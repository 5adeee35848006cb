"""The estimator's answers about the latent embedding, and about how label sets correspond."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.analysis import factors
from pmtl_bayes.analysis.factors import LATENT
from pmtl_bayes.arrays import Array
from pmtl_bayes.data.names import Name
from pmtl_bayes.errors import REFIT, InputError
from pmtl_bayes.inputs import Features
from pmtl_bayes.methods.state import State
from pmtl_bayes.prediction import correspondence

if TYPE_CHECKING:
    import mudata


class Structure(State):
    def transform(self, X: Features) -> pd.DataFrame:
        """The latent embedding: a preset's factors, or else the leading directions of the fused experts."""
        table, rows = self._read(X)
        return pd.DataFrame(self.fitted_.embed(rows), table.index).add_prefix(LATENT)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The columns of `transform`. With it, `set_output` works here and in a pipeline."""
        check_is_fitted(self)
        width = self.fitted_.embed(self.schema_.rows(self.schema_.blank(1))).shape[1]
        return np.array([f"{LATENT}{k}" for k in range(width)], object)

    def loadings(self) -> pd.DataFrame:
        """Columns by factors: how far a unit of each factor moves each column, in its own units."""
        check_is_fitted(self)
        return factors.loadings(self)

    def variance_explained(self, X: Features) -> pd.DataFrame:
        """Views by factors: the share of each view's standardised variance that each factor explains."""
        return factors.variance_explained(self, self._read(X)[1])

    def write_factors(self, data: mudata.MuData) -> None:
        """Put the factors in `obsm["X_mofa"]` and the loadings in `varm["LFs"]`, where muon's plots look."""
        if not hasattr(data, "varmap"):
            raise InputError(f"write_factors takes a MuData, not a {type(data).__name__}")
        factors.write(self, data, self._read(data)[1])

    def correspondence(self, a: Name, b: Name) -> pd.DataFrame:
        """P(class of `b` | class of `a`), with a row for each class of `a`."""
        check_is_fitted(self)
        return correspondence.mean(self.schema_, self.fitted_, a, b)

    def correspondence_interval(self, a: Name, b: Name, prob: float = 0.9) -> pd.DataFrame:
        """Its credible intervals, in columns (class of `b`, "lower") and (class of `b`, "upper")."""
        check_is_fitted(self)
        return correspondence.interval(self.schema_, self.fitted_, a, b, prob)

    def residual_correlations(self) -> pd.DataFrame:
        """How the targets' held-out residuals go together, once a row's features are allowed for."""
        check_is_fitted(self)
        if (dependence := self.fitted_.dependence) is None:
            raise InputError(REFIT)
        names = self.schema_.target_columns[dependence.correlated]
        return pd.DataFrame(dependence.correlations, names, names, float)
