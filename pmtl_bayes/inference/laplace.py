"""Regression under each target's own link, with a prior scale per column that the evidence sets.

Newton's method finds the mode, and MacKay's fixed point updates the scales between its steps. The last
step is a weighted least-squares fit, whose leave-one-out formula then holds approximately (Rad and Maleki).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.conjugate import unlearned
from pmtl_bayes.inference.sampling import importance_sample
from pmtl_bayes.models.bases import cached_rows, times_triangular
from pmtl_bayes.models.special import log_sigmoid

SIZES = (0.1, 0.3, 0.6, 1.0, 1.5)  # of a Newton step
STEPS, REVIEW = 5, 3  # before the last; and the one among them that measures the curvature afresh
ROUGH_ROWS, CHUNK = 2500, 2048  # that measure the curvature before the last step; rows summed at once
SHORTFALL = 1.5  # how far further rows may pass what the sample foretold of a column, before its step is cut
TIE = 3.0  # how many well-determined weights the shared scale counts for, in each column's scale


def link_terms(eta: Array, y: Array, logistic: Array | bool) -> tuple[Array, Array]:
    """The slope and the curvature in η of a Bernoulli log likelihood, or of a square loss."""
    mean = np.where(logistic, 0.5 + 0.5 * np.tanh(eta / 2), eta)  # the logistic, six times as fast as expit
    return y - mean, np.where(logistic, np.maximum(mean * (1 - mean), 1e-5), 1)


def link_loss(eta: Array, y: Array, logistic: Array | bool) -> Array:
    """That loss, up to a constant."""
    return np.where(logistic, -log_sigmoid(-eta), eta**2 / 2) - y * eta


def weighted_gram(features: Array, weights: Array, most: int | None = None) -> Array:
    """Σ w x xᵀ, from an importance sample of the rows if they are too many."""
    gram = np.zeros((features.shape[1],) * 2, features.dtype)
    rows, times = importance_sample(weights, most or len(weights))
    root = np.sqrt(weights[rows] * times, dtype=features.dtype)[:, None]
    for start in range(0, len(rows), CHUNK):
        part = features[rows[start : start + CHUNK]]
        part *= root[start : start + CHUNK]
        gram += part.T @ part
    return gram.astype(float)


def rescaled(gram: Array, features: Array, weights: Array) -> Array:
    """A rough `weighted_gram`, given the exact one's diagonal."""
    diagonal = np.sum([weights[rows] @ features[rows] ** 2 for rows in cached_rows(features)], 0)
    ratio = np.sqrt(diagonal / (gram.diagonal() + 1e-30))
    gram = gram * ratio * ratio[:, None]
    np.fill_diagonal(gram, diagonal)
    return gram


def covariance_root(gram: Array, precision: Array, jitter: float = 1e-6) -> Array:
    """Upper triangular R, with R Rᵀ = the posterior covariance."""
    return lapack.dtrtri(lapack.dpotrf(gram + np.diag(precision + jitter * gram.diagonal()))[0])[0]


@dataclass(frozen=True)
class LastStep:
    weights: Array  # the last is the intercept
    root: Array  # see `covariance_root`
    features: Array
    scale: Array  # (n, 1): the square root of each training row's weight
    residuals: Array  # (n, 1) of the weighted fit

    @cached_property
    def _design(self) -> Array:
        return times_triangular(self.scale * self.features, self.root)

    def held_out(self, features: Array, groups: Array | None) -> Array:
        """η at `features`, one row for each training row, by a fit without that row's group."""
        same, gain = features is self.features, np.ones(len(self.weights), "float32")
        probe = self._design if same else times_triangular(self.scale * features, self.root)
        lost = unlearned(self._design, probe, gain, self.residuals, groups) / self.scale
        return features @ self.weights - lost[:, 0]


class Mode(NamedTuple):
    """Weights near the mode, and the prior that they were found under."""

    weights: Array
    precision: Array  # times the dispersion
    logistic: bool
    dispersion: float

    def sums(self, features: Array, squares: Array, y: Array, mass: Array) -> Array:
        """(2, p): all that `last_step` needs of rows that are not kept. An unknown label is NaN.

        The second is the information's diagonal. Half of it is from the squared slopes, so that it is large
        where the weights are badly wrong, and the curvature is no guide.
        """
        slope, curvature = link_terms(features @ self.weights, np.nan_to_num(y), self.logistic)
        mass, information = mass * ~np.isnan(y), (curvature + slope**2 / self.dispersion) / 2
        return np.array([mass * slope @ features, mass * information @ squares], float)

    def last_step(
        self, features: Array, y: Array, mass: Array, more: tuple[Array, Array] | None = None
    ) -> LastStep:
        """`more` has the `sums` of further rows, and the weights that these rows have beside those.

        The result is then a one-step estimator (Le Cam): the slope is that of all the rows, and the curvature
        is the sample's, scaled up.
        """
        terms = link_terms(features @ self.weights, y, self.logistic)
        slope, curvature = (mass * term for term in terms)
        gram, pull = weighted_gram(features, curvature), features.T @ slope
        if more is not None:
            slope, curvature = (more[1] * term for term in terms)
            pull, diagonal = more[0] + self.sums(features, features**2, y, more[1])
            gram *= diagonal[-1] / gram[-1, -1]
            gram += np.diag(np.maximum(diagonal - SHORTFALL * gram.diagonal(), 0))
        root, scale = covariance_root(gram, self.precision), np.sqrt(curvature)
        move = np.float32(root @ (root.T @ (pull - self.precision * self.weights)))
        residuals = slope / scale - scale * (features @ move)
        return LastStep(self.weights + move, np.float32(root), features, scale[:, None], residuals[:, None])


def fit_mode(
    features: Array, y: Array, logistic: bool, block: Array, kind: Array, mass: Array, gram: Array
) -> Mode:
    """`features` ends with a column of ones. Weights in one `block` share a scale, pooled within a `kind`.

    `gram` is a `weighted_gram` of like rows, which serves for the first steps.
    """
    weights, rate = np.zeros(features.shape[1], "float32"), (mass @ y + 0.5) / (mass.sum() + 1)
    weights[-1] = np.log(rate / (1 - rate)) if logistic else mass @ y / mass.sum()
    exact = logistic and np.isin(y, (0, 1)).all()
    shared = np.where(kind == 0, 1.0, 0.1) * (1 if logistic else 0.2) / len(kind)
    variance = shared.copy()
    for step in range(STEPS + 1):
        eta = features @ weights
        slope, curvature = (mass * term for term in link_terms(eta, y, logistic))
        dispersion = 1.0 if exact else float(max((slope**2 / mass).sum() / curvature.sum(), 1e-4))
        precision = np.concatenate([dispersion / variance[block], [1e-3]])
        if step == STEPS:
            break
        if step == REVIEW and logistic:
            gram = weighted_gram(features, curvature, ROUGH_ROWS)
        root = covariance_root(gram := rescaled(gram, features, curvature), precision)
        move = (root @ (root.T @ (features.T @ slope - precision * weights))).astype("float32")
        change = features @ move
        costs = [
            (mass * link_loss(eta + size * change, y, logistic)).sum(dtype=float)
            + precision @ (weights + size * move) ** 2 / 2
            for size in SIZES
        ]
        weights = weights + SIZES[np.argmin(costs)] * move
        determined = np.bincount(block, (1 - precision * (root**2).sum(1))[:-1].clip(0))
        squares = np.bincount(block, weights[:-1].astype(float) ** 2)
        shared *= (np.bincount(kind, squares / variance + 1e-3) / np.bincount(kind, determined + 1e-3))[kind]
        variance = ((squares + TIE * shared) / (determined + TIE)).clip(1e-7, 25)
    return Mode(weights, precision, logistic, dispersion)
