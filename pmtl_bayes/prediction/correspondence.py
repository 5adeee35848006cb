"""The mapping between two label sets, in the user's own labels."""

import numpy as np
import pandas as pd

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.completion import check_prob
from pmtl_bayes.data.names import Name, show
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.errors import InputError
from pmtl_bayes.options import discrete_pair
from pmtl_bayes.prediction.fitted import Fitted
from pmtl_bayes.prediction.mapping import CLASSES


def _draws(schema: Schema, fitted: Fitted, a: Name, b: Name) -> tuple[Array, pd.Index, pd.Index]:
    pair, mappings = discrete_pair(schema, a, b), fitted.mappings
    if not np.isin(pair, mappings.owner).all():
        raise InputError(
            f"with more than {CLASSES} classes in all, a model maps binary targets only where they are "
            f"coupled; fit with mi_pairs=[({show(a)}, {show(b)})]"
        )
    return (
        mappings.conditional(*pair),
        pd.Index(schema.classes(a), name=a),
        pd.Index(schema.classes(b), name=b),
    )


def mean(schema: Schema, fitted: Fitted, a: Name, b: Name) -> pd.DataFrame:
    draws, index, columns = _draws(schema, fitted, a, b)
    return pd.DataFrame(draws.mean(0), index, columns)


def interval(schema: Schema, fitted: Fitted, a: Name, b: Name, prob: float) -> pd.DataFrame:
    """Central intervals, stretched where a posterior that is piled up at 0 or 1 leaves its own mean out."""
    check_prob(prob)
    draws, index, columns = _draws(schema, fitted, a, b)
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    ends = np.stack([np.minimum(lower, draws.mean(0)), np.maximum(upper, draws.mean(0))], axis=-1)
    return pd.DataFrame(
        ends.reshape(len(index), -1), index, pd.MultiIndex.from_product([columns, ["lower", "upper"]])
    )
