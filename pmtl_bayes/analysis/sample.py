"""A sample of the user's rows, so that plots and the report take a bounded time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table, as_table

CELLS = 20_000_000  # of a sample's encoded rows, were they dense
FEWEST = 100


def choose(schema: Schema, table: Table, most: int) -> Array:
    """The positions of at most `most` rows, or fewer if they are very wide. They depend on the ids alone."""
    width = sum(len(view.origins) for view in schema.views)
    return np.sort(table.shuffled[: min(most, max(CELLS // width, FEWEST))])


def take(table: Table, positions: Array) -> Table:
    """A copy of some rows."""
    sources, orders = {}, {}
    for key, source in table.sources.items():
        own = positions if (order := table.orders[key]) is None else order[positions]
        data = (source.data.iloc if source.is_frame else source.data)[own[own >= 0]]
        sources[key] = replace(source, original=data, data=data, ids=None)
        orders[key] = None if (own >= 0).all() else np.where(own >= 0, (own >= 0).cumsum() - 1, -1)
    return Table(sources, orders, table.index[positions], has_ids=True)


def some_rows(schema: Schema, X: Any, most: int) -> Table:
    table = as_table(X)
    return take(table, choose(schema, table, most))


def some_labelled(schema: Schema, X: Any, y: Any, most: int) -> tuple[Table, pd.DataFrame]:
    """A sample of rows with their labels. Rows that have a label go first."""
    table = as_table(X)
    labels = schema.labels(table, y)
    order = table.shuffled[np.isnan(labels).all(1)[table.shuffled].argsort(kind="stable")]
    positions = np.sort(order[: len(choose(schema, table, most))])
    columns = [
        np.array([*target.classes, np.nan], object)[np.nan_to_num(own, nan=-1).astype(int)]
        if target.classes
        else own * target.scale + target.centre
        for target, own in zip(schema.targets, labels[positions].T, strict=True)
    ]
    some = take(table, positions)
    return some, pd.DataFrame(dict(zip(schema.target_names, columns, strict=True)), some.index)
