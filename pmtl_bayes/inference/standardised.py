"""A density in coordinates where a good start is 0 and every parameter has about the same spread."""

from dataclasses import dataclass
from typing import NamedTuple

from pmtl_bayes.arrays import Tensor
from pmtl_bayes.inference.density import Data, Density, Trace


class Framed(NamedTuple):
    """A model's data, with the origin and the units of the coordinates."""

    origin: Tensor
    unit: Tensor
    data: Data


@dataclass(frozen=True)
class Standardised(Density):
    """Takes `Framed` data. The model and its sites are untouched, so every engine gains for nothing."""

    def run(self, flat: Tensor, data: Framed) -> tuple[Tensor, Tensor, Trace]:
        return super().run(data.origin + data.unit * flat, data.data)
