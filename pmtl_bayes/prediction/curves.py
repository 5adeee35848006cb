"""Survival curves and cumulative incidences, in the user's own names and times."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.limits import MAX_CELLS, check_limit
from pmtl_bayes.data.names import show, warn
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.tables import Table
from pmtl_bayes.data.targets import Target
from pmtl_bayes.errors import InputError
from pmtl_bayes.prediction.margins import Margin, TimeMargin


def _incidences(
    schema: Schema, table: Table, margins: Sequence[Margin], times: Sequence[float] | Array
) -> Iterator[tuple[Target, pd.Index, Array]]:
    at = np.atleast_1d(times)
    if at.ndim > 1 or not at.size or at.dtype.kind not in "iuf" or not (at >= 0).all():
        raise InputError(
            f"times must be a list of numbers from 0, in the units of the training times, not {times!r}"
        )
    if not any(target.follow_up for target in schema.targets):
        raise InputError(
            'no target is a time to an event; declare one as {"kind": "survival", "time": ..., "event": ...}'
        )
    check_limit(len(table) * len(at), MAX_CELLS // 16, "points on the curves", "ask for fewer rows or times")
    for target, margin, applies in zip(schema.targets, margins, schema.applicable(table)[1].T, strict=True):
        if isinstance(margin, TimeMargin):
            if (late := at > (end := margin.head.knots[-1])).any():
                warn(
                    f"the follow-up of {show(target.name)} ends at {end:g}, so its curves are NaN after that"
                )
            yield (
                target,
                pd.Index(at),
                np.where((applies[:, None] & ~late)[..., None], margin.incidence(at), np.nan),
            )


def survival(
    schema: Schema, table: Table, margins: Sequence[Margin], times: Sequence[float] | Array
) -> pd.DataFrame:
    parts = _incidences(schema, table, margins, times)
    curves = {
        target.name: pd.DataFrame((1 - p.sum(2)).clip(0, 1), table.index, at) for target, at, p in parts
    }
    return pd.concat(curves, axis=1)


def incidence(
    schema: Schema, table: Table, margins: Sequence[Margin], times: Sequence[float] | Array
) -> pd.DataFrame:
    curves = {
        (target.name, cause): pd.DataFrame(p[..., k], table.index, at)
        for target, at, p in _incidences(schema, table, margins, times)
        for k, cause in enumerate(target.follow_up.causes if target.follow_up else ())
    }
    return pd.concat(curves, axis=1)
