"""The fitted default model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Record, Rows
from pmtl_bayes.assembly import Completed, Predictor
from pmtl_bayes.inference.density import Posterior
from pmtl_bayes.models.fusion import FusionData, FusionSpec, fuse
from pmtl_bayes.stacked.experts import Experts, Opinions
from pmtl_bayes.stacked.outputs import Scale


def fusion_data(scale: Scale, sets: Array, opinions: Opinions) -> FusionData:
    scores = opinions.scores(scale)
    present, base = (x.astype(scores.dtype) for x in (opinions.present, scale.base))
    return FusionData(scores, present, opinions.leverage[:, sets], base, features=opinions.features)


def fusion_spec(experts: Experts) -> FusionSpec:
    views, pairs = len(experts.views), () if experts.sharing is None else experts.sharing.pairs
    return FusionSpec(experts.scale.heads, views, views + len(experts.names), pairs)


def precise(rows: Rows) -> Rows:
    """In float64, where a row's answer does not depend on how BLAS blocks the batch around it."""
    return Rows(tuple(block.astype(float) for block in rows.blocks), rows.present)


@dataclass(frozen=True)
class Stack(Record, tag="stack"):
    """An `assembly.Assembly`. The posterior's sites are those of `models.fusion`."""

    experts: Experts
    posterior: Posterior
    axes: Array  # (C, z): the leading directions of the fused scores

    def fused(self, opinions: Opinions, draws: int | None) -> Predictor:
        sites = self.posterior.thinned(draws)
        eta, blur = fuse(
            fusion_spec(self.experts), sites, fusion_data(self.experts.scale, self.experts.sets, opinions)
        )
        blur = np.broadcast_to(blur, (*eta.shape[:2], len(self.experts.sets)))
        return Predictor(eta, blur, {name: value[:, None] for name, value in sites.items()})

    def predictor(self, rows: Rows, draws: int | None) -> Predictor:
        return self.fused(self.experts(precise(rows)), draws)

    def leverage(self, rows: Rows) -> Array:
        return self.experts(precise(rows)).leverage[:, self.experts.sets]

    def complete(self, rows: Rows) -> Completed:
        return self.experts.reader.graph.complete(precise(rows))

    def draw(self, rows: Rows, generators: Sequence[np.random.Generator]) -> list[Array]:
        def normal(width: int) -> Array:
            return np.stack([rng.standard_normal((len(rows), width)) for rng in generators])

        return self.experts.reader.graph.complete(precise(rows), normal).mean

    def embed(self, rows: Rows) -> Array:
        return (self.predictor(rows, 2).eta.mean(0) - self.experts.scale.base) @ self.axes
