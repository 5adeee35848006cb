"""Advice in the user's own names: the next view, each view's worth, and where uncertainty comes from."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.names import as_list, hint, listing, show
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Costs
from pmtl_bayes.options import is_number, target_position
from pmtl_bayes.prediction.acquisition import information, label_information
from pmtl_bayes.prediction.fitted import Fitted
from pmtl_bayes.prediction.uncertainty import SOURCES, shares

WORTH_ROWS = 300


def read_costs(costs: Costs, schema: Schema) -> tuple[Array, dict[int, float]]:
    """A cost for each view, and for the targets that are given one.

    A view costs 1 if no costs are given at all, and NaN if the given costs leave it out.
    """
    if costs is None:
        return np.ones(len(schema.views)), {}
    if not isinstance(costs, Mapping | pd.Series) or not len(costs):
        raise InputError(f"costs must give a number for some of the views {listing(schema.view_names)}")
    for name, cost in costs.items():
        if name not in (names := (*schema.view_names, *schema.target_names)):
            raise InputError(f"costs names {show(name)}, which is not a view or a target{hint(name, names)}")
        if not is_number(cost, 0) or cost == 0:
            raise InputError(f"the cost of {show(name)} must be a positive number, not {cost!r}")
    labels = {
        t: costs[name]
        for t, name in enumerate(schema.target_names)
        if name in costs and name not in schema.view_names
    }
    return np.array([costs.get(name, np.nan) for name in schema.view_names], float), labels


def next_view(
    schema: Schema,
    fitted: Fitted,
    table: Table,
    rows: Rows,
    known: Array | None,
    costs: Costs,
    targets: object,
    progress: bool,
) -> pd.DataFrame:
    (price, labels), (views_apply, targets_apply) = read_costs(costs, schema), schema.applicable(table)
    wanted = np.ones(len(schema.targets), bool)
    if targets is not None:
        wanted = np.isin(np.arange(len(wanted)), [target_position(schema, name) for name in as_list(targets)])
        if not wanted.any():
            raise InputError("targets is empty: name at least one, or pass None for all")
    given = np.full(targets_apply.shape, np.nan) if known is None else known
    open_ended = np.isnan(given) | [target.follow_up is not None for target in schema.targets]
    counted = (targets_apply & wanted & open_ended).astype(float)
    gain = information(
        fitted, rows, ~rows.present & views_apply & ~np.isnan(price), progress=progress, known=known
    )
    advice = pd.DataFrame(
        np.einsum("nvt,nt->nv", gain, counted) / price, table.index, pd.Index(schema.view_names)
    )
    advice = advice.iloc[:, schema.listed]
    for t, cost in labels.items():
        total = (label_information(fitted, rows, given, t) * counted).sum(1) / cost
        advice[schema.target_names[t]] = np.where(np.isnan(given[:, t]) & targets_apply[:, t], total, np.nan)
    return advice


def view_worth(schema: Schema, fitted: Fitted, table: Table, rows: Rows, progress: bool) -> pd.DataFrame:
    """Each view is hidden in a sample of the rows that have it, and offered back to them."""
    applies, worth = schema.applicable(table)[1], []
    for v in range(len(schema.views)):
        having = table.shuffled[rows.present[table.shuffled, v]][:WORTH_ROWS]
        hidden = np.broadcast_to(np.arange(len(schema.views)) == v, (len(having), len(schema.views)))
        gain = information(fitted, rows.take(having).hide(hidden), hidden, progress=progress)[:, v]
        worth.append(
            np.ma.masked_array(gain, ~applies[having]).mean(0).filled(np.nan)
            if len(having)
            else np.full(applies.shape[1], np.nan)
        )
    return pd.DataFrame(worth, pd.Index(schema.view_names, name="view"), pd.Index(schema.target_names), float)


def uncertainty(schema: Schema, fitted: Fitted, table: Table, rows: Rows, progress: bool) -> pd.DataFrame:
    views_apply, targets_apply = schema.applicable(table)
    parts = np.where(
        targets_apply[..., None], shares(fitted, rows, ~rows.present & views_apply, progress), np.nan
    )
    columns = pd.MultiIndex.from_product([pd.Index(schema.target_names), SOURCES])
    return pd.DataFrame(parts.reshape(len(rows), -1), table.index, columns)
