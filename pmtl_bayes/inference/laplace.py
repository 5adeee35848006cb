"""Regression under each target's own link, with a prior scale per column that the evidence sets.

Newton's method finds the mode, and MacKay's fixed point updates the scales between its steps. The last
step is a weighted least-squares fit, whose leave-one-out formula then holds approximately (Rad and Maleki).
A number's loss is Huber's, so that a few wild labels do not bend the fit for all the other rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.conjugate import unlearned
from pmtl_bayes.inference.sampling import importance_sample
from pmtl_bayes.models.bases import cached_rows, times_triangular
from pmtl_bayes.models.special import log_sigmoid

SIZES = (0.1, 0.3, 0.6, 1.0, 1.5)  # of a Newton step
STEPS = 6
ROUGH_ROWS, CHUNK = 2500, 2048  # that measure the curvature before the last step; rows summed at once
HUBER = 2.0  # in root mean squares: the residual past which a number's loss grows only linearly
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


@dataclass(frozen=True)
class Mode:
    weights: Array  # the last is the intercept
    root: Array  # upper triangular R with R Rᵀ = the posterior covariance
    scale: Array  # (n, 1): the square root of each training row's weight
    design: Array  # the training rows times R and `scale`
    residuals: Array  # of the weighted fit

    def held_out(self, features: Array, groups: Array | None, same: bool = False) -> Array:
        """η at `features`, one row for each training row, by a fit without that row's group.

        `same` says that they are the training rows themselves, which spares whitening them again.
        """
        gain = np.ones(len(self.weights), "float32")
        probe = self.design if same else times_triangular(self.scale * features, self.root)
        lost = unlearned(self.design, probe, gain, self.residuals[:, None], groups) / self.scale
        return features @ self.weights - lost[:, 0]


def fit_mode(
    features: Array,
    y: Array,
    logistic: bool,
    block: Array,
    kind: Array,
    mass: Array,
    gram: Array | None = None,
) -> Mode:
    """`features` ends with a column of ones. Weights in one `block` share a scale, pooled within a `kind`.

    `gram` is a `weighted_gram` of like rows, which serves for the first steps.
    """
    weights, rate = np.zeros(features.shape[1], "float32"), (mass @ y + 0.5) / (mass.sum() + 1)
    weights[-1] = np.log(rate / (1 - rate)) if logistic else mass @ y / mass.sum()
    exact = logistic and np.isin(y, (0, 1)).all()
    shared = np.where(kind == 0, 1.0, 0.1) * (1 if logistic else 0.2) / len(kind)
    variance = shared.copy()
    given = mass
    for step in range(STEPS):
        eta = features @ weights
        if not logistic and step >= STEPS // 2:
            squares = (y - eta) ** 2 + 1e-12
            mass = given * np.minimum(HUBER * np.sqrt(np.average(squares, weights=given) / squares), 1)
        slope, curvature = (mass * term for term in link_terms(eta, y, logistic))
        dispersion = 1.0 if exact else float(max((slope**2 / mass).sum() / curvature.sum(), 1e-4))
        if step == STEPS - 1:
            gram = weighted_gram(features, curvature)
        else:
            if gram is None or (logistic and step == STEPS // 2):
                gram = weighted_gram(features, curvature, ROUGH_ROWS)
            gram = rescaled(gram, features, curvature)
        precision = np.concatenate([dispersion / variance[block], [1e-3]])
        root = lapack.dtrtri(lapack.dpotrf(gram + np.diag(precision + 1e-6 * gram.diagonal()))[0])[0]
        move = (root @ (root.T @ (features.T @ slope - precision * weights))).astype("float32")
        change = features @ move
        costs = [
            (mass * link_loss(eta + size * change, y, logistic)).sum(dtype=float)
            + precision @ (weights + size * move) ** 2 / 2
            for size in SIZES
        ]
        newton, weights = weights + move, weights + SIZES[np.argmin(costs)] * move
        determined = np.bincount(block, (1 - precision * (root**2).sum(1))[:-1].clip(0))
        squares = np.bincount(block, weights[:-1].astype(float) ** 2)
        shared *= (np.bincount(kind, squares / variance + 1e-3) / np.bincount(kind, determined + 1e-3))[kind]
        variance = ((squares + TIE * shared) / (determined + TIE)).clip(1e-7, 25)
    weights = newton
    root, scale = root.astype("float32"), np.sqrt(curvature)
    residuals = slope / scale + scale * (eta - features @ weights)
    return Mode(weights, root, scale[:, None], times_triangular(scale[:, None] * features, root), residuals)
