"""Shapley values, where leaving a view or a column out means that the row lacks it."""

from dataclasses import replace
from math import comb

import numpy as np
import pandas as pd
from scipy import sparse

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.data.limits import check_limit
from pmtl_bayes.data.names import Label, Name, listing, show
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table
from pmtl_bayes.data.targets import Target
from pmtl_bayes.errors import InputError
from pmtl_bayes.options import target_position
from pmtl_bayes.prediction.fitted import Fitted, batches
from pmtl_bayes.prediction.margins import Margin
from pmtl_bayes.runtime.progress import track

EVALUATIONS, FEWEST_ORDERS = 200, 8  # of the model for each row, about; up to 7 players are enumerated
MOST_PLAYERS = 1_000


def in_units(target: Target, margin: Margin) -> Array:
    """(n, ·): the probability of each class, or else the mean, which for a survival target is restricted."""
    value = margin.value()
    return (
        value[:, : len(target.classes)]
        if target.classes
        else target.decode(value.reshape(len(value), -1)[:, -1:])
    )


def shapley_design(players: int) -> tuple[Array, Array]:
    """Coalitions, (k, players) with the empty one first, and their weights in the Shapley values.

    With many players they lie along random orders, each with its reverse. The values still sum to the whole.
    """
    if 2**players <= EVALUATIONS:
        members = np.arange(2**players)[:, None] >> np.arange(players) & 1 > 0
        others = members.sum(1, keepdims=True) - members
        ways = np.array([comb(players - 1, size) for size in range(players)])
        return members, np.where(members, 1, -1) / (players * ways[others])
    pairs = max(EVALUATIONS // players, FEWEST_ORDERS) // 2
    ranks = np.random.default_rng(0).permuted(np.tile(np.arange(players), (pairs, 1)), axis=1)
    ranks, sizes = np.vstack([ranks, players - 1 - ranks])[:, None], np.arange(players + 1)[:, None]
    steps = ((ranks == sizes - 1).astype(float) - (ranks == sizes)).reshape(-1, players) / len(ranks)
    members, which = np.unique((ranks < sizes).reshape(-1, players), axis=0, return_inverse=True)
    return members, sparse.csr_array((np.ones(len(which)), (which, np.arange(len(which))))) @ steps


def _players(schema: Schema, rows: Rows, by: str) -> tuple[list[Name], list[Array]]:
    """Their names, and for each view the player of each encoded column. A sparse view is one player."""
    names: dict[tuple[Name, Name], int] = {}
    owners = [np.zeros(0, int)] * len(schema.views)
    for v in schema.listed:
        view, whole = schema.views[v], by == "view" or sparse.issparse(rows.blocks[v])
        keys = (
            [(None, view.name)] * len(view.columns)
            if whole
            else list(zip(view.keys, view.columns, strict=True))
        )
        for k in view.places.argsort():
            names.setdefault(keys[k], len(names))
        owners[v] = np.array([names[key] for key in keys])[view.origins]
    clash = pd.Index([name for _, name in names], tupleize_cols=False).duplicated(keep=False)
    return [
        f"{key}:{name}" if twice else name for (key, name), twice in zip(names, clash, strict=True)
    ], owners


def _with_only(rows: Rows, members: Array, owners: list[Array]) -> Rows:
    """The rows once for each coalition."""
    tiled, members = rows.take(np.tile(np.arange(len(rows)), len(members))), members.repeat(len(rows), 0)
    tiled = tiled.hide(np.column_stack([~members[:, np.unique(owner)].any(1) for owner in owners]))
    blocks = list(tiled.blocks)
    for v, owner in enumerate(owners):
        if isinstance(blocks[v], np.ndarray):
            blocks[v][~members[:, owner]] = np.nan
            tiled.present[:, v] = ~np.isnan(blocks[v]).all(1)
    return replace(tiled, blocks=tuple(blocks))


def explain(
    schema: Schema,
    fitted: Fitted,
    table: Table,
    rows: Rows,
    name: Name,
    by: str,
    label: Label | None,
    progress: bool,
) -> pd.DataFrame:
    t = target_position(schema, name)
    target = schema.targets[t]
    if by not in ("column", "view"):
        raise InputError(f'by must be "column" or "view", not {by!r}')
    if label is not None and label not in target.classes:
        raise InputError(
            f"target {show(name)} has no class {show(label)}; "
            f"its classes are {listing(target.classes) or 'none'}"
        )
    (names, owners), column = _players(schema, rows, by), -1 if label is None else target.classes.index(label)
    check_limit(len(names), MOST_PLAYERS, f"{by}s to explain by", 'use by="view"')
    (members, weights), parts = shapley_design(len(names)), []
    for part in track(batches(len(rows), len(members) * sum(map(len, owners)) // 4 + 1), "explain", progress):
        margin = fitted.margins(_with_only(rows.take(part), members, owners))[t]
        worths = in_units(target, margin)[:, column].reshape(len(members), -1).T
        parts.append(np.column_stack([worths @ weights, worths[:, 0]]))
    values = np.vstack(parts)
    values[np.abs(values) < 1e-12 * np.abs(values).sum(1, keepdims=True)] = (
        0  # what rounding leaves of an absent one
    )
    values[~schema.applicable(table)[1][:, t]] = np.nan
    names = [f"{name}_" if name == "base" else name for name in names]
    return pd.DataFrame(values, table.index, pd.Index([*names, "base"], tupleize_cols=False))
