"""The groups of a `DataTree` that need data: predictive draws, labels and the log-likelihood."""

import re

import numpy as np
import pandas as pd
import xarray

from pmtl_bayes.analysis.pointwise import (
    by_label,
    held_out_positions,
    predictors,
    thinned,
    training_positions,
)
from pmtl_bayes.analysis.quantities import distinct
from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Assembly
from pmtl_bayes.data.limits import MAX_CELLS, check_limit
from pmtl_bayes.data.names import warn
from pmtl_bayes.data.outputs import variable_names
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import as_table
from pmtl_bayes.data.targets import Target
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Features, Labels
from pmtl_bayes.methods.state import State

GROUP_CELLS = 10_000_000  # draws times labels, past which the draws are thinned
FEWEST_DRAWS = 100
PRIOR_DRAWS = 50  # of the labels
RESERVED = ("chain", "draw", "sample", "row", "group", "model", "column", "plot_axis", "quantile")
NOT_NETCDF = re.compile(r"^[^\w\x80-\U0010ffff]|[\x00-\x1f\x7f]|\s$|^$")


def kept_draws(chains: int, draws: int, cells: int) -> Array:
    """Evenly spaced draws of a chain, as many as the budget allows."""
    most = min(draws, -(-max(GROUP_CELLS // cells, FEWEST_DRAWS) // chains))
    check_limit(4 * chains * most * cells, MAX_CELLS, "numbers in the tree", "pass fewer rows")
    return np.arange(most) * draws // most


def _ids(index: pd.Index) -> Array:
    ids = index.to_flat_index().to_numpy()
    return ids if ids.dtype.kind in "iufM" else np.array([str(one) for one in ids], object)


def _in_units(target: Target, values: Array) -> Array:
    if target.follow_up:
        return target.follow_up.decode(values)[0]
    if target.kind == "real":
        return target.decode(values)
    return values.astype("int16" if target.classes else "int64")


def _by_target(
    schema: Schema, values: Array, wanted: Array, ids: Array, lead: dict[str, Array]
) -> xarray.Dataset:
    """A variable per target from the wanted cells. One that skips some rows has an axis of its own."""
    names = variable_names(distinct(NOT_NETCDF.sub("_", str(n)) for n in schema.target_names), RESERVED)
    axes = distinct([*names, *(f"{name}_row" for name in names)])[len(names) :]
    parts, variables, coords = np.split(values, wanted.sum(0).cumsum()[:-1], -1), {}, dict(lead)
    for target, name, axis, part, own in zip(schema.targets, names, axes, parts, wanted.T, strict=True):
        if own.any():
            axis = "row" if own.all() else axis
            variables[name] = ((*lead, axis), _in_units(target, part), {"target": str(target.name)})
            coords[axis] = ids[own]
    return xarray.Dataset(variables, coords)


def _constants(schema: Schema, present: Array, held_out: Array, ids: Array) -> xarray.Dataset:
    names = np.full((len(schema.targets), max(1, *(len(t.classes) for t in schema.targets))), "", object)
    for own, target in zip(names, schema.targets, strict=True):
        own[: len(target.classes)] = list(map(str, target.classes))
    return xarray.Dataset(
        {
            "has_view": (("row", "view"), present),
            "held_out": ("row", held_out),
            "class_name": (("target", "class"), names),
        },
        {
            "row": ids,
            "view": np.array(distinct(schema.view_names), object),
            "target": np.array(distinct(schema.target_names), object),
            "class": np.arange(names.shape[1]),
        },
    )


def _warn_if_in_sample(model: State, seen: Array) -> None:
    """The posterior is cut, so PSIS cannot take a label back out of the experts."""
    if model._training_rows is None:
        warn(
            "a loaded model has no held-out predictions, so az.loo is too optimistic on its training rows; "
            "pass new rows, or call to_datatree on the model that was fitted"
        )
    elif seen.any():
        warn(
            f"{seen.sum():,} training rows lack held-out predictions, so az.loo is too optimistic on them; "
            "constant_data['held_out'] marks the others"
        )


def observation_groups(
    model: State, assembly: Assembly, prior: Assembly, X: Features, y: Labels | None, rng: np.random.Generator
) -> dict[str, xarray.Dataset]:
    """Every known label is scored, in a row with no view too, so that any two models can be compared."""
    schema: Schema = model.schema_
    table = as_table(X)
    rows, wanted = schema.rows(table), schema.applicable(table)[1]
    labels = np.full(wanted.shape, np.nan) if y is None else schema.labels(table, y)
    wanted = wanted if y is None else ~np.isnan(labels)
    used = np.flatnonzero(wanted.any(1))
    if not len(used):
        raise InputError(f"no row of X has a {'target' if y is None else 'known label in y'}")
    training = training_positions(model, rows)[used]
    held_out = held_out_positions(model, training)
    rows, labels, wanted, ids = rows.take(used), labels[used], wanted[used], _ids(table.index[used])
    chains, draws = assembly.posterior.samples["delta"].shape[:2]
    lead = {"chain": np.arange(chains), "draw": kept_draws(chains, draws, int(wanted.sum()))}
    parts = predictors(model, thinned(assembly, lead["draw"]), rows, held_out)
    density, replica = by_label(model.fitted_, rows, parts, labels, wanted, rng)
    density, replica = (x.reshape(chains, len(lead["draw"]), -1) for x in (density, replica))
    first = {
        "chain": np.arange(1),
        "draw": np.arange(min(prior.posterior.samples["delta"].shape[1], PRIOR_DRAWS)),
    }
    parts = predictors(model, thinned(prior, first["draw"]), rows, held_out)
    before = by_label(model.fitted_, rows, parts, labels, wanted, rng)[1][None]
    groups = {
        "prior_predictive": _by_target(schema, before, wanted, ids, first),
        "posterior_predictive": _by_target(schema, replica, wanted, ids, lead),
        "constant_data": _constants(schema, rows.present, held_out >= 0, ids),
    }
    if y is None:
        return groups
    if assembly.cut:
        _warn_if_in_sample(model, (training >= 0) & (held_out < 0))
    target, row = np.nonzero(wanted.T)
    density += schema.log_jacobian(labels)[row, target]
    cells = {
        "label": np.arange(len(row)),
        "row": ("label", ids[row]),
        "target": ("label", np.array(distinct(schema.target_names), object)[target]),
    }
    return groups | {
        "observed_data": _by_target(schema, labels.T[wanted.T], wanted, ids, {}),
        "log_likelihood": xarray.Dataset({"y": ((*lead, "label"), density)}, lead | cells),
    }
