"""The models' arrays as the user's frames, in their own names, labels, types and units.

Each function takes the schema, the table that was predicted, and arrays on the models' scale: class codes,
standardised real targets, and counts. A target is NaN in the rows that it does not apply to.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.completion import bounds_frame
from pmtl_bayes.data.names import Name
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.sources import Cells
from pmtl_bayes.data.tables import Tabular, as_table
from pmtl_bayes.data.targets import Target
from pmtl_bayes.errors import InputError

if TYPE_CHECKING:
    import xarray

type ByTarget = Sequence[Array] | Mapping[int, Array]  # indexed by the target's position


def predict(schema: Schema, X: Tabular, values: ByTarget) -> pd.DataFrame:
    """The most probable class, or the mean, from (n, classes) probabilities or (n,) means.

    A survival target has two columns: the median, and at the end of the frame the restricted mean.
    """
    index, applies = _rows(schema, X)
    columns, means = {}, {}
    for t, target in enumerate(schema.targets):
        if target.classes:
            codes = np.asarray(values[t])[:, : len(target.classes)].argmax(1)
            labels = _labels(target, np.where(applies[:, t], codes, -1))
            columns[t] = pd.Series(labels, index, object) if labels.dtype == object else labels
        elif target.follow_up:
            columns[t], means[f"{target.name}_restricted_mean"] = _units(target, values[t].T, applies[:, t])
        else:
            columns[t] = _units(target, values[t], applies[:, t])
    frame = pd.DataFrame(columns, index)
    frame.columns = schema.target_columns.copy()
    return frame.assign(**means)


def predict_proba(schema: Schema, X: Tabular, probabilities: ByTarget) -> pd.DataFrame:
    """Columns (target, class), from (n, classes) probabilities. Padding after the classes is dropped."""
    index, applies = _rows(schema, X)
    discrete = [t for t, target in enumerate(schema.targets) if target.classes]
    if not discrete:
        raise InputError("no target is binary, categorical or ordinal; use predict or predict_interval")
    widths = [len(schema.targets[t].classes) for t in discrete]
    parts = [np.asarray(probabilities[t])[:, :k].T for t, k in zip(discrete, widths, strict=True)]
    # A lone class is certain: the other one that the model was given has no name.
    cells = np.concatenate([part if len(part) > 1 else np.ones_like(part) for part in parts], dtype=float)
    if not applies.all():
        cells[~applies.T[np.repeat(discrete, widths)]] = np.nan
    return pd.DataFrame(cells.T, index, schema.class_columns.copy(), copy=False)


def predict_interval(schema: Schema, X: Tabular, ends: ByTarget) -> pd.DataFrame:
    """Columns (target, "lower") and (target, "upper") for the targets without classes, from (2, n) ends."""
    index, applies = _rows(schema, X)
    numeric = {t: target for t, target in enumerate(schema.targets) if not target.classes}
    if not numeric:
        raise InputError("no target is real or a count; use predict_proba")
    bounds = [_units(target, ends[t], applies[:, t]) for t, target in numeric.items()]
    return bounds_frame([target.name for target in numeric.values()], bounds, index)


def predict_table(schema: Schema, X: Tabular, values: ByTarget, ends: ByTarget) -> pd.DataFrame:
    """Each target's prediction, followed by its probabilities or else by the ends of its interval."""
    discrete = [bool(target.classes) for target in schema.targets]
    details = [flatten(predict_proba(schema, X, values), "_p_")] if any(discrete) else []
    details += [] if all(discrete) else [flatten(predict_interval(schema, X, ends))]
    owners = [t for t, target in enumerate(schema.targets) for _ in target.classes]
    owners += [t for t, target in enumerate(schema.targets) if not target.classes for _ in range(2)]
    timed = [t for t, target in enumerate(schema.targets) if target.follow_up]
    order = np.argsort([*range(len(discrete)), *timed, *owners], kind="stable")
    return pd.concat([predict(schema, X, values), *details], axis=1).iloc[:, order]


def flatten(frame: pd.DataFrame, joint: str = "_") -> pd.DataFrame:
    """Columns such as ("bmi", "lower") under names such as "bmi_lower"."""
    return frame.set_axis([f"{name}{joint}{part}" for name, part in frame.columns], axis=1)


def sample(schema: Schema, X: Tabular, draws: Array) -> xarray.Dataset:
    """A variable per target, over the dimensions draw and row, from (S, n, T) draws.

    Variables are named by `variable_names`, and keep the target's own name in the attribute `target`.
    """
    import xarray

    index, applies = _rows(schema, X)
    variables: dict[Name, xarray.Variable] = {}
    names = variable_names(schema.target_names, ("draw", "row"))
    for t, (name, target) in enumerate(zip(names, schema.targets, strict=True)):
        if target.classes:
            values = _classes(target)[np.minimum(draws[..., t].astype(int), len(target.classes) - 1)]
            if not applies[:, t].all():
                values = np.where(
                    applies[:, t], values.astype(object) if values.dtype == bool else values, np.nan
                )
        elif target.follow_up:
            values, event = target.follow_up.decode(np.where(applies[:, t], draws[..., t], np.nan))
            event = np.asarray(pd.Series(event.ravel()).infer_objects()).reshape(event.shape)
            variables[f"{name}_event"] = xarray.Variable(("draw", "row"), event, {"target": target.name})
        else:
            values = _units(target, draws[..., t], applies[:, t])
        variables[name] = xarray.Variable(("draw", "row"), values, {"target": target.name})
    return xarray.Dataset(variables, {"draw": np.arange(len(draws)), "row": index.to_flat_index().to_numpy()})


def variable_names(names: Sequence[Name], reserved: Sequence[str]) -> list[Name]:
    """Names that xarray and ArviZ accept: "_" stands for a slash, and is added to a name that is taken."""
    taken = {*names, *reserved}
    safe = []
    for name in names:
        if isinstance(name, str) and ("/" in name or name in reserved):
            name = name.replace("/", "_")
            while name in taken:
                name += "_"
            taken.add(name)
        safe.append(name)
    return safe


def _rows(schema: Schema, X: Tabular) -> tuple[pd.Index, Array]:
    table = as_table(X)
    return table.index, schema.applicable(table)[1]


def _units(target: Target, values: Array, applies: Array) -> Array:
    return np.where(applies, target.decode(values), np.nan)


def _classes(target: Target) -> Array:
    alike = len({type(label) for label in target.classes}) == 1 and not isinstance(target.classes[0], str)
    return np.array(target.classes, None if alike else object)


def _labels(target: Target, codes: Array) -> Cells:
    """Classes in the type of the user's labels, or in its nullable form if a code is -1."""
    classes = target.typed_classes
    if codes.min() >= 0:
        return classes.take(codes)
    if isinstance(classes, np.ndarray) and classes.dtype.kind not in "fO":
        classes = pd.array(classes)
    return pd.api.extensions.take(classes, codes, allow_fill=True)
