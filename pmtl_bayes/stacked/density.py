"""The fusion stage's density, whose sites are constrained in NumPy: compiling is most of a small fit."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.density import Density
from pmtl_bayes.models.fusion import FusionSpec, delta_of, fusion
from pmtl_bayes.models.likelihoods import POSITIVE
from pmtl_bayes.stacked.batching import batch_size, blank_batch


@dataclass(frozen=True)
class FusionDensity(Density):
    def constrained(self, flat: Array, data: Any) -> dict[str, Array]:
        sites = {n: np.exp(v) if n in POSITIVE else v.copy() for n, v in self.unflatten(flat).items()}
        return sites | {"delta": delta_of(cast(FusionSpec, self.spec), sites)}


def fusion_density(spec: FusionSpec) -> Density:
    return FusionDensity.of(fusion, spec, blank_batch(spec, batch_size(spec)))
