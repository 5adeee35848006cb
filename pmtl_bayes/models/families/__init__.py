"""A `Family` for each kind of target: how the linear predictor η becomes the distribution of its labels."""

from functools import lru_cache

import numpy as np

from pmtl_bayes.arrays import Array, Head, Kind
from pmtl_bayes.models.families.base import Discrete, Family, Link, Numeric, Prior
from pmtl_bayes.models.families.binary import Binary
from pmtl_bayes.models.families.categorical import Categorical
from pmtl_bayes.models.families.count import Count
from pmtl_bayes.models.families.ordinal import Ordinal
from pmtl_bayes.models.families.real import Real
from pmtl_bayes.models.families.survival import Survival

__all__ = [
    "Discrete",
    "Family",
    "Numeric",
    "Survival",
    "families",
    "family_priors",
    "links",
    "owners",
    "responses",
]
FAMILIES: dict[Kind, type[Family]] = {
    f.kind: f for f in (Binary, Categorical, Ordinal, Real, Count, Survival)
}


def links(heads: tuple[Head, ...]) -> list[Link]:
    """The link of each of the C outputs."""
    return [link for head in heads for link in FAMILIES[head.kind].links(head)]


@lru_cache(64)
def owners(heads: tuple[Head, ...]) -> Array:
    """The target of each output."""
    return np.repeat(np.arange(len(heads)), [len(FAMILIES[head.kind].links(head)) for head in heads])


@lru_cache(64)
def families(heads: tuple[Head, ...]) -> tuple[Family, ...]:
    """The targets, gathered by kind."""
    owner, members = (
        owners(heads),
        {kind: np.flatnonzero([h.kind == kind for h in heads]) for kind in FAMILIES},
    )
    return tuple(
        FAMILIES[kind](
            tuple(heads[t] for t in ts), ts, owner.searchsorted(ts), np.flatnonzero(np.isin(owner, ts))
        )
        for kind, ts in members.items()
        if len(ts)
    )


def family_priors(heads: tuple[Head, ...]) -> dict[str, Prior]:
    """Of every family's own parameters."""
    return {name: prior for family in families(heads) for name, prior in family.priors().items()}


def responses(heads: tuple[Head, ...], labels: Array) -> Array:
    """(n, C): the number that stands for the label in each output, or NaN where it is unknown."""
    outputs = np.empty((len(labels), len(owners(heads))), "float32")
    for family in families(heads):
        outputs[:, family.columns] = family.response(np.nan_to_num(family.select(labels, family.targets)))
    outputs[np.isnan(labels)[:, owners(heads)]] = np.nan
    return outputs
