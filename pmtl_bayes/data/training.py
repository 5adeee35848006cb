"""From the user's training tables to a schema and encoded rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.checks import review
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.schema import Schema, implied_targets
from pmtl_bayes.data.tables import Table, Tabular, as_table
from pmtl_bayes.data.weights import read_weights
from pmtl_bayes.inputs import Column, Labels


class Encoded(NamedTuple):
    schema: Schema
    table: Table  # without the rows of weight 0
    kept: Array  # their positions in X
    rows: Rows
    labels: Array
    groups: Array | None
    weights: Array


def encode_training(
    X: Tabular, y: Labels, groups: Column, sample_weight: Column, options: Mapping[str, object]
) -> Encoded:
    """`options` are the estimator's. A row of weight 0 is left out before anything is learned."""
    table, targets = as_table(X), implied_targets(y, options["targets"])
    if y is None and options["preset"] is not None and targets is None:
        targets = ()
    weights = read_weights(table, sample_weight)
    if len(kept := np.flatnonzero(weights)) < len(table):
        if not isinstance(groups, str | int | None):
            groups = table.beside(groups, "groups").take(kept)
        table, y, weights = (
            table.take(kept),
            None if y is None else table.beside(y, "y").take(kept),
            weights[kept],
        )
    site: Name = options["site"]  # type: ignore[assignment]
    declared = {name: options[name] for name in ("categorical", "missing_codes", "applies")}
    schema = Schema.learn(
        table, y, options["views"], targets, groups=groups, site=site, weight=sample_weight, **declared
    )
    rows, labels, members = (
        schema.rows(table, training=True),
        schema.labels(table, y),
        schema.groups(table, groups),
    )
    review(schema, table, rows, labels, members)
    return Encoded(schema, table, kept, rows, labels, members, weights)
