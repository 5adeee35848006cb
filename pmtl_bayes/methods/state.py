"""What a fitted estimator holds, and how it reads new rows."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.assembly import HeldOut
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, as_table
from pmtl_bayes.inputs import Features, Labels
from pmtl_bayes.prediction.fitted import Fitted


class State:
    """The base of every mixin."""

    progress: bool
    schema_: Schema
    fitted_: Fitted
    n_features_in_: int
    metadata_: dict[str, Any]
    _held_out: HeldOut | None
    _training_rows: Array | None  # hashes, in the user's order; like `_held_out`, never saved
    _training_order: Array  # in which the fit took those rows

    def _read(self, X: Features) -> tuple[Table, Rows]:
        check_is_fitted(self)
        table = as_table(X)
        return table, self.schema_.rows(table)

    def _known(self, table: Table, known: Labels | None) -> Array | None:
        """(n, T) labels with NaN for unknown, or None if none are given."""
        return None if known is None else self.schema_.labels(table, known)
