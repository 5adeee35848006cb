"""The exact posterior of `models.experts.expert`, and its leave-one-out predictions.

One eigendecomposition of φᵀφ serves every output and every ridge. With groups, "one" is a whole group.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.sampling import RARE, importance_sample
from pmtl_bayes.models.bases import cached_rows, symmetric_eigen

RIDGES = np.logspace(-3, 2.5, 12, dtype="float32")  # in units of the mean squared length of a row of φ
SEARCH_WORK = 3e8  # multiplications that each candidate ridge may take
SEARCH_ROWS = 3000  # and rows
POOLING = 0.2  # how much a target's ridge heeds its own error, against the mean error of all targets
SLACK = 5.0  # how much less "nearly as good" explains, in rough standard errors


def products(owners: Array, a: Array, b: Array) -> Array:
    """Σ a b over the rows and each owner's outputs, kept from being 0."""
    return np.bincount(owners, np.einsum("nc,nc->c", a, b)) + 1e-12


def members(groups: Array) -> Iterator[Array]:
    """Row positions by group, as one (groups, size) array for each size of group."""
    order = np.argsort(groups, kind="stable")
    _, first, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        yield order[first[sizes == size, None] + np.arange(size)]


def leverage_shares(design: Array, probe: Array, gains: Array) -> Array:
    """`unlearned` of rows in no groups, as multiples of their residuals, for each column of `gains`."""

    def product(other: Array) -> Array:
        return np.concatenate([other[rows] * design[rows] @ gains for rows in cached_rows(design)])

    leverage = product(design)
    return (leverage if probe is design else product(probe)) / np.maximum(1 - leverage, 1e-4)


def unlearned(design: Array, probe: Array, gain: Array, residuals: Array, groups: Array | None) -> Array:
    """What each row's prediction at `probe` loses when the fit forgets that row's group.

    The fit's weights are diag(gain) designᵀ y, and `residuals` are its own. Rows of `probe` and of
    `design` correspond; they differ where a row is to be predicted with some views hidden.
    """
    if groups is None:
        return leverage_shares(design, probe, gain[:, None]) * residuals
    lost = np.empty_like(residuals)
    for index in members(groups):
        rows = design[index]
        scaled = (rows * gain).mT
        if index.shape[1] <= design.shape[1]:
            keep = 1.0001 * np.eye(index.shape[1]) - rows @ scaled
            lost[index] = probe[index] @ scaled @ np.linalg.solve(keep, residuals[index])
        else:
            keep = 1.0001 * np.eye(design.shape[1]) - scaled @ rows
            lost[index] = probe[index] @ np.linalg.solve(keep, scaled @ residuals[index])
    return lost


def mean_shift(centred: Array, groups: Array | None, count: float, weights: Array) -> Array:
    """How far the mean falls when a row's group is left out. In a prediction, it gives the label away."""
    pull = centred * weights
    if groups is None:
        return pull / np.maximum(count - weights, 1)
    for index in members(groups):
        pull[index] = pull[index].sum(1, keepdims=True) / np.maximum(
            count - weights[index].sum(1, keepdims=True), 1
        )
    return pull


class Sums(NamedTuple):
    """All that a fit needs of rows that it does not keep: φ has a last column of ones."""

    gram: Array  # φᵀφ
    moments: Array  # φᵀy


@dataclass(frozen=True)
class Exact:
    """The posterior in the eigenbasis of φᵀφ, whose last direction is the intercept."""

    count: float  # the weight of all rows, kept or not
    centre: Array  # (p,) mean of φ
    rotation: Array  # (p, q)
    spectrum: Array  # (q,)
    design: Array  # (n, q + 1): the kept rows in that basis, times `root`
    mean: Array  # (C,)
    centred: Array  # (n, C), times `root`
    moments: Array  # (q, C)
    groups: Array | None
    root: Array  # (n, 1): the square root of each kept row's weight
    multiplicity: Array | None  # how many of all the rows each stands for

    @classmethod
    def of(
        cls,
        features: Array,
        outputs: Array,
        groups: Array | None = None,
        more: Sums | None = None,
        weights: Array | None = None,
        multiplicity: Array | None = None,
    ) -> Exact:
        """From rows that are kept, for their held-out predictions, and the sums of any `more`."""
        mass = np.ones(len(features), features.dtype) if weights is None else weights.astype(features.dtype)
        count, root = float(mass.sum()), np.sqrt(mass)[:, None]
        centre, mean = mass @ features / count, mass @ outputs / count
        if more is not None:
            extra, total, total_y = more.gram[-1, -1], more.gram[-1, :-1], more.moments[-1]
            centre = ((count * centre + total) / (count + extra)).astype(features.dtype)
            mean = ((count * mean + total_y) / (count + extra)).astype(outputs.dtype)
            count += float(extra)
        features, centred = features - centre, root * (outputs - mean)
        if weights is not None:
            features *= root
        tall = len(features) >= features.shape[1] or more is not None
        gram, moments = features.T @ features if tall else features @ features.T, features.T @ centred
        if more is not None:
            away = total - extra * centre
            gram += more.gram[:-1, :-1] - np.outer(total, centre) - np.outer(centre, away)
            moments += more.moments[:-1] - np.outer(away, mean) - np.outer(centre, total_y)
        spectrum, vectors = symmetric_eigen(gram)
        keep = spectrum > 2e-6 * spectrum[-1:] + 1e-8
        spectrum, vectors = spectrum[keep], vectors[:, keep]
        rotation = vectors if tall else features.T @ (vectors / np.sqrt(spectrum))
        padded = np.column_stack([vectors, np.zeros(len(gram), gram.dtype)])
        design = features @ padded if tall else padded * np.sqrt(np.append(spectrum, spectrum.dtype.type(0)))
        design[:, -1:] = root
        moments = rotation.T @ moments
        return cls(
            count, centre, rotation, spectrum, design, mean, centred, moments, groups, root, multiplicity
        )

    def of_outputs(self, some: slice) -> Exact:
        return replace(
            self, mean=self.mean[some], centred=self.centred[:, some], moments=self.moments[:, some]
        )

    @cached_property
    def rows(self) -> Array:
        """The kept rows as a `probe`."""
        return self.design if (self.root == 1).all() else self.design / self.root

    def gains(self, ridges: Array) -> Array:
        """The posterior variance of each direction under each ridge, over the noise variance."""
        precision = self.spectrum[:, None] + ridges, np.full((1, len(ridges)), self.count)
        return 1 / np.concatenate(precision, dtype=self.design.dtype)

    def rotated_weights(self, ridge: Array | float) -> Array:
        return self.moments / (self.spectrum[:, None] + ridge)

    def probe(self, features: Array) -> Array:
        """Other rows in the same basis as `design`."""
        probe = np.ones((len(features), self.design.shape[1]), self.design.dtype)
        probe[:, :-1] = (features - self.centre) @ self.rotation
        return probe

    def _trials(self, most: int = SEARCH_ROWS) -> Iterator[tuple[Array, Array, Array | None]]:
        """For each candidate ridge, some rows' centred outputs, held-out residuals and groups."""
        most = int(np.clip(SEARCH_WORK / (self.moments.size + 1), 300, most))
        size, given = np.einsum("nc,nc->n", self.centred, self.centred), self.multiplicity
        rows, times = importance_sample(np.maximum(size / (RARE * size.mean() + 1e-30), 1), most, self.groups)
        times *= 1 if given is None else given[rows]
        root = np.sqrt(times / times.mean()).astype(self.design.dtype)[:, None]
        design, centred = self.design[rows], np.asfortranarray(self.centred[rows])  # the long axis runs first
        groups = None if self.groups is None else self.groups[rows]
        gains, weighted = self.gains(self.candidates), root * centred
        shares = root * (1 + leverage_shares(design, design, gains)) if groups is None else None
        weights = self.moments[:, None] * gains[:-1, :, None]
        predicted = weights.reshape(len(weights), len(RIDGES) * centred.shape[1]).T @ design[:, :-1].T
        for i, part in enumerate(predicted.reshape(len(RIDGES), *centred.T.shape)):
            residuals = centred - part.T
            if shares is None:
                residuals = root * (residuals + unlearned(design, design, gains[:, i], residuals, groups))
            else:
                residuals *= shares[:, [i]]
            yield weighted, residuals, groups

    @property
    def candidates(self) -> Array:
        return RIDGES * (self.spectrum.sum() / self.count + 1e-8)

    def choose_ridge(self, owners: Array, rows: int = SEARCH_ROWS) -> Array:
        """Each output's ridge, by held-out error. Outputs with one owner share theirs."""
        error = np.array([products(owners, r, r) for _, r, _ in self._trials(rows)])
        each, shared = error / error.min(0), error.sum(1, keepdims=True) / error.sum(1).min()
        return self.candidates[(POOLING * each + (1 - POOLING) * shared).argmin(0)][owners]

    def choose_for_classes(self, owners: Array) -> tuple[Array, Array]:
        """Each output's ridge, and the factor that undoes its shrinking of the held-out predictions.

        Once classes are well apart, the square loss goes on to flatten each one's scores, by directions that
        are mostly noise. A softmax has no use for that, so this is the largest ridge that is nearly as good.
        """
        trials = []
        for centred, residuals, groups in self._trials():
            held = centred - residuals + mean_shift(centred, groups, self.count, np.ones_like(centred[:, :1]))
            trials.append([products(owners, held, centred), products(owners, held, held)])
        (agreement, size), total = np.swapaxes(trials, 0, 1), products(owners, centred, centred)
        # No more than the mean direction is shrunk by, or mere rounding would be scaled up into the label.
        most = 1 + RIDGES * len(self.spectrum) / self.count
        factor = np.clip(agreement / size, 1, most[:, None])
        explained = factor * (2 * agreement - factor * size) / total
        best = explained.max(0)
        slack = SLACK * np.maximum(best * (1 - best), 0) / np.sqrt(self.count * np.bincount(owners))
        chosen = len(RIDGES) - 1 - (explained >= best - slack)[::-1].argmax(0)[owners]
        return self.candidates[chosen], factor[chosen, owners].astype(self.design.dtype)

    def weights(self, ridge: Array) -> tuple[Array, Array]:
        """The posterior mean of the weights, (p, C), and of the intercept."""
        weights = self.rotation @ self.rotated_weights(ridge)
        return weights, self.mean - self.centre @ weights

    def weight_noise(self, ridge: float, draws: int, rng: np.random.Generator) -> Array:
        """Draws of the weights about their mean, (p, draws), for a noise of 1."""
        noise = rng.standard_normal((len(self.rotation), draws), "float32")
        shrink = 1 - np.sqrt(ridge / (self.spectrum + ridge))[:, None]
        return (noise - self.rotation @ (shrink * (self.rotation.T @ noise))) / np.sqrt(ridge)

    def held_out(self, ridge: Array, probe: Array | None = None) -> Array:
        """Each kept row's prediction by a fit without its group, at its own features or at a `probe`."""
        weights = self.rotated_weights(ridge)
        predicted = self.design[:, :-1] @ weights
        residuals = self.centred - predicted
        probe = self.rows if probe is None else probe
        if probe is not self.design:
            predicted = probe[:, :-1] @ weights
        values, which = np.unique(ridge, return_inverse=True)
        if self.groups is None:
            predicted -= leverage_shares(self.design, probe, self.gains(values)).take(which, 1) * residuals
        else:
            for i, gain in enumerate(self.gains(values).T):
                same = which == i
                predicted[:, same] -= unlearned(self.design, probe, gain, residuals[:, same], self.groups)
        return (
            self.mean
            + predicted
            + mean_shift(self.centred / self.root, self.groups, self.count, self.root**2)
        )
