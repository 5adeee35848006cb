"""Random choices of rows and views. A group's rows always stay together."""

import numpy as np

from pmtl_bayes.arrays import Array


def ranks(n: int, groups: Array | None, rng: np.random.Generator) -> Array:
    """Each row's place, from 0, in a random order of the groups."""
    if groups is None:
        return rng.permutation(n)
    names, codes = np.unique(groups, return_inverse=True)
    return rng.permutation(len(names))[codes]


def subsample(n: int, most: int, groups: Array | None, rng: np.random.Generator) -> Array:
    """The positions of at most `most` rows, in order."""
    if n <= most:
        return np.arange(n)
    few_groups = groups is not None and len(np.unique(groups)) * most < 100 * n
    return np.sort(np.argsort(ranks(n, None if few_groups else groups, rng), kind="stable")[:most])


def folds(n: int, count: int, groups: Array | None, rng: np.random.Generator) -> Array:
    """Each row's fold."""
    return ranks(n, groups, rng) % count


def design_effect(values: Array, groups: Array | None) -> float:
    """How many rows tell as much about the mean of `values` as one independent row would (Kish).

    It stops at 10, or a few large groups, such as hospitals, would leave too little to fit even the noise.
    """
    if groups is None or not len(values):
        return 1.0
    centred = values - values.mean(dtype=float)
    return float(np.clip((np.bincount(groups, centred) ** 2).sum() / (centred @ centred + 1e-30), 1, 10))
