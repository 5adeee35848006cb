"""The latent space in one fixed orientation: the principal axes of the reconstructed rows."""

from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Record


@dataclass(frozen=True)
class Orientation(Record, tag="orientation"):
    """Factors are uncorrelated in the training rows, and in order of the variance that they reconstruct.

    Each one's loadings have the length 1 on the encoded columns, and the largest of them is positive.
    """

    centre: Array  # (z,) of h
    to_factors: Array  # (z, z)
    to_loadings: Array  # (z, z)

    @classmethod
    def learn(cls, h: Array, backward: Array) -> Orientation:
        """From training rows' h, and Z_B on the encoded columns."""
        h, backward = h.astype(float), backward.astype(float)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(h.T, bias=True)))
        root, gram = axes * np.sqrt(variances.clip(0) + 1e-8 * variances[-1] + 1e-30), backward @ backward.T
        turn = (root @ np.linalg.eigh(root.T @ gram @ root)[1][:, ::-1]).T
        loadings = turn @ backward
        largest = np.take_along_axis(loadings, np.abs(loadings).argmax(1)[:, None], 1)
        turn *= np.sign(largest) / (np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-30)
        return cls(h.mean(0), gram @ turn.T, turn)

    def factors(self, h: Array) -> Array:
        return (h - self.centre) @ self.to_factors
