"""A sample of the user's rows, so that plots and the report take a bounded time."""

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, Tabular, as_table
from pmtl_bayes.errors import require_targets
from pmtl_bayes.inputs import Labels

CELLS = 20_000_000  # of a sample's encoded rows, were they dense
FEWEST = 100


def choose(schema: Schema, table: Table, most: int) -> Array:
    """The positions of at most `most` rows, or fewer if they are very wide. They depend on the ids alone."""
    width = sum(len(view.origins) for view in schema.views)
    return np.sort(table.shuffled[: min(most, max(CELLS // width, FEWEST))])


def some_rows(schema: Schema, X: Tabular, most: int) -> Table:
    table = as_table(X)
    return table.take(choose(schema, table, most))


def some_labelled(schema: Schema, X: Tabular, y: Labels, most: int) -> tuple[Table, Table]:
    """A sample of rows with their labels. Rows that have a label go first."""
    require_targets(schema.targets)
    table = as_table(X)
    labels = schema.labels(table, y)
    order = table.shuffled[np.isnan(labels).all(1)[table.shuffled].argsort(kind="stable")]
    positions = np.sort(order[: len(choose(schema, table, most))])
    return table.take(positions), table.beside(y, "y").take(positions)
