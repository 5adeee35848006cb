"""Sample weights: how many people each row stands for, relative to the others."""

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.cells import read_dense, refuse_cells
from pmtl_bayes.data.names import hint, show
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Column


def read_weights(table: Table, weights: Column, some: bool = True) -> Array:
    """(n,), from a value for each row or the name of a column. With `some`, they cannot all be 0."""
    if weights is None:
        return np.ones(len(table))
    if isinstance(weights, str):
        if (j := table.find(weights)) < 0:
            raise InputError(
                f"sample_weight names {show(weights)}, which is not in X{hint(weights, table.names)}"
            )
    else:
        table, j = table.beside(weights, "sample_weight").renamed({None: ["sample_weight"]}), 0
        if table.sources[None].data.shape[1] > 1:
            raise InputError("sample_weight must be one column, with a weight for each row")
    values = read_dense(table, np.array([j]), {})[:, 0].astype(float)
    refuse_cells(
        table,
        j,
        values,
        ~np.isfinite(values) | (values < 0),
        "a weight must be a number from 0, and cannot be missing",
    )
    if some and not values.any():
        raise InputError("sample_weight is zero in every row; at least one weight must be positive")
    return values
