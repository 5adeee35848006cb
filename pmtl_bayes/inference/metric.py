"""The sampler's metric: a linear change of variables under which a posterior is nearly a standard normal.

It starts as the inverse Hessian, and is refined from warm-up draws and their gradients. It is held as a
scale per coordinate and a stretch along a few directions, so that applying it costs less than a gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.models.bases import symmetric_eigen

LARGEST_DENSE = 4000  # coordinates; beyond this only the scales are learned
ENTRIES = 200_000  # in the directions: all of them are kept up to about 450 coordinates
DRAWS_PER_DIRECTION = 4  # that a refinement changes
NUDGE = 0.01  # the step of the finite differences


class Metric(NamedTuple):
    """The map u -> scale * (u + directions @ ((stretch - 1) * directions.T @ u))."""

    scale: Array  # (size,)
    directions: Array  # (size, rank), orthonormal
    stretch: Array  # (rank,)

    def colour(self, white: Tensor) -> Tensor:
        """From the sampler's coordinates to the density's, along the last axis."""
        return self.scale * (white + (white @ self.directions * (self.stretch - 1)) @ self.directions.T)

    def whiten(self, offset: Tensor) -> Tensor:
        """The inverse of `colour`."""
        scaled = offset / self.scale
        return scaled + (scaled @ self.directions * (1 / self.stretch - 1)) @ self.directions.T

    @classmethod
    def diagonal(cls, scale: Array) -> Metric:
        return cls(scale, np.zeros((len(scale), 0)), np.zeros(0))

    @classmethod
    def of(cls, scale: Array, variances: Array, directions: Array) -> Metric:
        """From the eigenpairs of a scaled covariance, of which those farthest from 1 are kept."""
        kept = np.argsort(-np.abs(np.log(variances)))[: ENTRIES // len(scale)]
        return cls(scale, directions[:, kept], np.sqrt(variances[kept]))


def from_curvature(gradient: Callable[[Array], Array], point: Array) -> Metric:
    """The inverse Hessian at a point, which need not be a mode: curvature counts by its size."""
    size = len(point)
    if size > LARGEST_DENSE:
        return Metric.diagonal(np.ones(size))
    steps = NUDGE * np.eye(size, dtype=point.dtype)
    hessian = np.array([gradient(point + step) for step in steps]) - gradient(point)
    hessian = np.nan_to_num((hessian + hessian.T) / (2 * NUDGE), posinf=0, neginf=0)
    scale = np.maximum(np.abs(np.diag(hessian)), 1e-2) ** -0.5
    curvature, directions = symmetric_eigen(hessian * scale * scale[:, None])
    return Metric.of(scale, 1 / np.maximum(np.abs(curvature), 1e-3), directions)


def refined(metric: Metric, white: Array, slopes: Array) -> Metric:
    """The metric that best fits draws and their gradients, both (draws, size) in `metric`'s coordinates.

    It is the geometric mean of the draws' covariance and the inverse of the gradients'. Their sampling
    errors cancel for a normal posterior. It changes only along the directions where the present metric fits
    worst, so it needs fewer draws than there are coordinates.
    """
    size = white.shape[1]
    white, slopes = white - white.mean(0, dtype=float), slopes - slopes.mean(0, dtype=float)
    if size > LARGEST_DENSE:
        return Metric.diagonal(metric.scale * ((white.var(0) + 1e-6) / (slopes.var(0) + 1e-6)) ** 0.25)
    worst = np.linalg.svd(slopes - white, full_matrices=False)[2][: len(white) // DRAWS_PER_DIRECTION].T
    white, slopes = white @ worst, slopes @ worst
    shrinkage = (5 + worst.shape[1] / 20) * np.eye(worst.shape[1])  # towards the present metric
    values, vectors = np.linalg.eigh(slopes.T @ slopes + shrinkage)
    root = vectors * np.sqrt(values)
    middle, turn = np.linalg.eigh(root.T @ (white.T @ white + shrinkage) @ root)
    factor = (vectors / np.sqrt(values)) @ (turn * middle**0.25)
    span = np.linalg.qr(np.hstack([metric.directions, worst])).Q  # outside it nothing is stretched
    before = metric.colour(span.T) / metric.scale
    added = before @ worst
    variances, turn = np.linalg.eigh(
        before @ before.T + added @ factor @ factor.T @ added.T - added @ added.T
    )
    return Metric.of(metric.scale, np.maximum(variances, 1e-8), span @ turn)
