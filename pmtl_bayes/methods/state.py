"""What a fitted estimator holds, and how it reads new rows."""

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.assembly import HeldOut
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, Tabular, as_table
from pmtl_bayes.inputs import Labels
from pmtl_bayes.prediction.fitted import Fitted


class State:
    """The base of every mixin."""

    preset: str | None
    progress: bool
    schema_: Schema
    fitted_: Fitted
    n_features_in_: int
    metadata_: dict
    _held_out: HeldOut | None
    _training_rows: Array | None  # hashes, in the user's order; like `_held_out`, never saved
    _training_order: Array  # in which the fit took those rows

    def _read(self, X: Tabular) -> tuple[Table, Rows]:
        check_is_fitted(self)
        table = as_table(X)
        return table, self.schema_.rows(table)

    def _known(self, table: Table, known: Labels | None) -> Array | None:
        """(n, T) labels with NaN for unknown, or None if none are given."""
        if known is None or (isinstance(known, pd.DataFrame) and not known.shape[1]):
            return None
        labels = self.schema_.labels(table, pd.DataFrame(known) if isinstance(known, dict) else known)
        return None if np.isnan(labels).all() else labels
