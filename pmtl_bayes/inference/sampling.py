"""Random choices of rows and views. A group's rows always stay together."""

import numpy as np

from pmtl_bayes.arrays import Array

RARE = 6.0  # the `rarity` past which a row is sampled more often than others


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

    Past 10 it counts only as far as a group's rows are alike. Or a few large groups, such as hospitals,
    would leave too little to fit even the noise.
    """
    if groups is None or not len(values):
        return 1.0
    centred, sizes = values - values.mean(dtype=float), np.bincount(groups).astype(float)
    effect = max((np.bincount(groups, centred) ** 2).sum() / (centred @ centred + 1e-30), 1)
    return float(min(effect, max(10, effect**2 * sizes.sum() / (sizes @ sizes))))


def rarity(outputs: Array, multiplicity: Array | None = None) -> Array:
    """How far each row stands out in any output, 1 on average. For a class it is about 1 over its rate."""
    share = np.ones(len(outputs), outputs.dtype) if multiplicity is None else multiplicity
    mean = share @ np.nan_to_num(outputs) / np.maximum(share @ ~np.isnan(outputs), 1)
    squares = np.nan_to_num(outputs - mean) ** 2
    most = (squares / (share @ squares / share.sum() + 1e-30)).max(1, initial=0).astype(float) + 1e-9
    return most / np.average(most, weights=share)


def importance_sample(importance: Array, most: int, groups: Array | None = None) -> tuple[Array, Array]:
    """About `most` rows, or whole groups, by systematic sampling, and how many rows each stands for."""
    if len(importance) <= most:
        return np.arange(len(importance)), np.ones(len(importance))
    member = np.arange(len(importance)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(member)
    chance = np.bincount(member, importance) / sizes
    for _ in range(6):
        chance = np.minimum(chance * most / (sizes @ np.minimum(chance, 1)), 1e6)
    chance = np.minimum(chance, 1)
    taken = np.diff(np.floor(chance.cumsum() + 0.5), prepend=0) > 0
    taken[chance.argmax()] |= not taken.any()
    rows = np.flatnonzero(taken[member])
    return rows, 1 / chance[member[rows]]


def effective(weights: Array, information: Array | float = 1.0) -> Array:
    """Weights scaled so that a likelihood under them is as wide as it should be: to Kish's sample size."""
    return weights * (weights * information).sum() / (weights**2 * information).sum()
