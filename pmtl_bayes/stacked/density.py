"""The fusion stage's density, whose sites are constrained in NumPy: compiling is most of a small fit."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.density import Density
from pmtl_bayes.models.fusion import FusionSpec, delta_of, fusion, priors
from pmtl_bayes.stacked.batching import batch_size, blank_batch


@dataclass(frozen=True)
class FusionDensity(Density):
    def constrained(self, flat: Array, data: object) -> dict[str, Array]:
        spec = cast(FusionSpec, self.spec)
        positive = {name for name, prior in priors(spec).items() if prior.positive}
        sites = {n: np.exp(v) if n in positive else v.copy() for n, v in self.unflatten(flat).items()}
        return sites | {"delta": delta_of(spec, sites)}


def fusion_density(spec: FusionSpec) -> Density:
    return FusionDensity.of(fusion, spec, blank_batch(spec, batch_size(spec)))
