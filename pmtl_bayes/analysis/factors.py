"""A preset's factors in the user's names: their loadings, and the variance that each explains."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pmtl_bayes.analysis.quantities import column_units
from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.methods.state import State
from pmtl_bayes.models.bases import dense

if TYPE_CHECKING:
    import mudata

LATENT = "latent_"  # the start of each factor's name


def _encoded_columns(schema: Schema) -> pd.DataFrame:
    """For each: its view, the table that it is from, its name, and its place as the user listed it."""
    records: list[tuple[Name, Name, Name, int]] = []
    for view in schema.views:
        named = [(k, view.columns[k]) for k in view.numeric]
        named += [
            (k, f"{view.columns[k]}={c}") for k, one in view.categories.items() for c in one.column_labels
        ]
        records += [(view.name, view.keys[k], name, view.places[k]) for k, name in named]
    return pd.DataFrame(records, columns=["view", "table", "column", "place"])


def _in_units(model: State) -> pd.DataFrame:
    values = np.hstack(model.fitted_.assembly.loadings()) * column_units(model.schema_)[1]
    return pd.DataFrame(values.T).add_prefix(LATENT)


def loadings(model: State) -> pd.DataFrame:
    columns = _encoded_columns(model.schema_)
    index = columns.set_index("column" if columns["column"].is_unique else ["view", "column"]).index
    return _in_units(model).set_axis(index).iloc[columns["place"].argsort(kind="stable")]


def variance_explained(model: State, rows: Rows) -> pd.DataFrame:
    by_view, factors = model.fitted_.assembly.loadings(), model.fitted_.embed(rows)

    def sums(part: Rows, scores: Array | None) -> list[Array]:
        """For each view, by column: the count, sum and squares of its cells, and sums with the scores."""
        assert scores is not None
        totals = []
        for block, has in zip(part.blocks, part.present.T, strict=True):
            x, f = dense(block[has]).astype(float), scores[has].T
            seen, x = ~np.isnan(x), np.nan_to_num(x)
            totals.append(np.vstack([seen.sum(0), x.sum(0), (x**2).sum(0), f @ x, f @ seen, f**2 @ seen]))
        return totals

    shares = []
    for weights, parts in zip(
        by_view, zip(*model.fitted_.by_batch(sums, rows, factors), strict=True), strict=True
    ):
        (count, total, squares), (cross, level, size) = (
            (whole := np.sum(parts, 0))[:3],
            np.split(whole[3:], 3),
        )
        mean = total / np.maximum(count, 1)
        gain = (
            2 * weights * (cross - level * mean) - weights**2 * (size - level**2 / np.maximum(count, 1))
        ).sum(1)
        shares.append(gain.clip(0) / ((squares - total * mean).sum() or np.nan))
    views = pd.Index(model.schema_.view_names, name="view")
    return pd.DataFrame(shares, views).add_prefix(LATENT).iloc[model.schema_.listed]


def write(model: State, data: mudata.MuData, rows: Rows) -> None:
    """A variable that is in no view gets loadings of 0."""
    columns, explained = _encoded_columns(model.schema_), variance_explained(model, rows)
    weights = _in_units(model).groupby([columns["table"], columns["column"]]).mean()
    variables = np.empty(data.n_vars, object)
    for key, modality in data.mod.items():
        places = data.varmap[key].ravel()
        for place in np.flatnonzero(places):
            variables[place] = key, modality.var_names[places[place] - 1]
    data.obsm["X_mofa"] = model.fitted_.embed(rows)
    data.varm["LFs"] = weights.reindex(variables, fill_value=0).to_numpy()
    data.uns["mofa"] = {"variance": {str(view): 100 * row.to_numpy() for view, row in explained.iterrows()}}
