"""The variance for missing views in presets of formats 1 and 2, which was measured after the fit."""

from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.models.graph import renormalised


@dataclass(frozen=True)
class Disagreement(Record, tag="disagreement"):
    """η from all the views would be Σ δ_i η_i, and a row has Σ δ'_i η_i, with δ' renormalised.

    Their difference has the variance -½ Σ a_i a_j D_ij, where a = δ - δ' and D_ij is the mean squared
    difference between η_i and η_j. The heads already allow for the `usual` amount of it.
    """

    delta: Array  # (m,)
    squares: Array  # (m, m, T): D, over the variance of the head's noise
    usual: Array  # (T,)

    def variance(self, present: Array) -> Array:
        """(n, T), from the (n, m) views that rows have."""
        patterns, which = np.unique(present > 0, axis=0, return_inverse=True)
        gap = self.delta.astype(float) - renormalised(self.delta.astype(float), patterns)
        pairs = (gap[:, :, None] * gap[:, None]).reshape(len(gap), gap.shape[1] ** 2)
        left = np.maximum(-0.5 * pairs @ self.squares.reshape(pairs.shape[1], -1), 0)
        return np.maximum((1 + left) / (1 + self.usual) - 1, 0)[which]
