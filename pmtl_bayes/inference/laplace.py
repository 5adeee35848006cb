"""Regression under each target's own link, with a prior scale per column that the evidence sets.

Newton's method finds the mode, and MacKay's fixed point updates the scales between its steps. The last
step is a weighted least-squares fit, whose leave-one-out formula then holds approximately (Rad and Maleki).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.conjugate import unlearned
from pmtl_bayes.models.special import log_sigmoid

SIZES = (0.1, 0.3, 0.6, 1.0, 1.5)  # of a Newton step
STEPS = 6
CURVED = (0, 2, 5)  # the steps that measure the curvature afresh
TIE = 3.0  # how many well-determined weights the shared scale counts for, in each column's scale


def link_terms(eta: Array, y: Array, logistic: Array | bool) -> tuple[Array, Array]:
    """The slope and the curvature in η of a Bernoulli log likelihood, or of a square loss."""
    mean = np.where(logistic, 0.5 + 0.5 * np.tanh(eta / 2), eta)  # the logistic, six times as fast as expit
    return y - mean, np.where(logistic, np.maximum(mean * (1 - mean), 1e-5), 1)


def link_loss(eta: Array, y: Array, logistic: Array | bool) -> Array:
    """That loss, up to a constant."""
    return np.where(logistic, -log_sigmoid(-eta), eta**2 / 2) - y * eta


@dataclass(frozen=True)
class Mode:
    weights: Array  # the last is the intercept
    root: Array  # R with R Rᵀ = the posterior covariance
    scale: Array  # (n, 1): the square root of each training row's weight
    whitened: Array  # the training rows times R
    residuals: Array  # of the weighted fit

    def held_out(self, features: Array, groups: Array | None, same: bool = False) -> Array:
        """η at `features`, one row for each training row, by a fit without that row's group.

        `same` says that they are the training rows themselves, which spares whitening them again.
        """
        gain, probe = np.ones(len(self.weights), "float32"), self.whitened if same else features @ self.root
        lost = unlearned(self.scale * self.whitened, probe, gain, self.residuals[:, None], groups)
        return features @ self.weights - lost[:, 0]


def fit_mode(features: Array, y: Array, logistic: bool, block: Array, kind: Array, mass: Array) -> Mode:
    """`features` ends with a column of ones. Weights in one `block` share a scale, pooled within a `kind`."""
    weights, rate = np.zeros(features.shape[1], "float32"), (mass @ y + 0.5) / (mass.sum() + 1)
    weights[-1] = np.log(rate / (1 - rate)) if logistic else mass @ y / mass.sum()
    exact = logistic and np.isin(y, (0, 1)).all()
    shared = np.where(kind == 0, 1.0, 0.1) * (1 if logistic else 0.2) / len(kind)
    variance = shared.copy()
    for step in range(STEPS):
        eta = features @ weights
        slope, curvature = (mass * term for term in link_terms(eta, y, logistic))
        dispersion = 1.0 if exact else float(max((slope**2 / mass).sum() / curvature.sum(), 1e-4))
        if step in (CURVED if logistic else (0,)):
            weighted = features * np.sqrt(curvature)[:, None]
            gram = (weighted.T @ weighted).astype(float)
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
    return Mode(weights, root, scale[:, None], features @ root, residuals)
