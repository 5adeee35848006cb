"""Rubin's rules."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.errors import InputError
from pmtl_bayes.inputs import Matrix


def pool(
    estimates: Sequence[Matrix | float],
    variances: Sequence[Matrix | float],
    df: float = np.inf,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Combine analyses of several completed tables, each with estimates and squared standard errors.

    `df` is the degrees of freedom that a complete table would leave (Barnard and Rubin, 1999). The result has
    a row for each estimate, and the columns `estimate`, `std_error`, `df`, `lower`, `upper` and
    `missing_share`, the share of the variance that is due to the gaps.
    """
    check_prob(prob)
    values, squares = (pd.DataFrame(list(part), dtype=float) for part in (estimates, variances))
    if values.shape != squares.shape or (count := len(values)) < 2 or (squares < 0).any(axis=None):
        raise InputError(
            "pool needs the estimates of two or more tables, and a variance from 0 for each estimate"
        )
    squares = (
        squares[values.columns] if set(squares) == set(values) else squares.set_axis(values.columns, axis=1)
    )
    between = (1 + 1 / count) * values.var(skipna=False)
    total, mean = squares.mean(skipna=False) + between, values.mean(skipna=False)
    share = between / total
    observed = np.inf if np.isinf(df) else (df + 1) / (df + 3) * df * (1 - share)
    freedom = 1 / (share**2 / (count - 1) + 1 / observed)
    half = stdtrit(freedom, (1 + prob) / 2) * np.sqrt(total)
    columns = {"estimate": mean, "std_error": np.sqrt(total), "df": freedom}
    return pd.DataFrame(columns | {"lower": mean - half, "upper": mean + half, "missing_share": share})
