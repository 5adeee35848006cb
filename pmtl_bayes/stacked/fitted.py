"""The fitted default model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from pmtl_bayes.arrays import Array, Record, Rows
from pmtl_bayes.assembly import Assembly, Completed, Identified, Predictor
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.models.fusion import FusionData, FusionSpec, fuse, fusion
from pmtl_bayes.stacked.experts import Experts, Scores
from pmtl_bayes.stacked.identified import AXES, prior_draws
from pmtl_bayes.stacked.outputs import Scale


def fusion_data(scale: Scale, sets: Array, scores: Scores) -> FusionData:
    channels = scores.scores(scale)
    present, base = (x.astype(channels.dtype) for x in (scores.present, scale.base))
    return FusionData(channels, present, scores.leverage[:, sets], base, features=scores.features)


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

    cut = True

    @property
    def expert_names(self) -> list[str]:
        return self.experts.names

    def fused(self, scores: Scores, draws: int | None) -> Predictor:
        sites = self.posterior.thinned(draws)
        eta, variance = fuse(
            fusion_spec(self.experts), sites, fusion_data(self.experts.scale, self.experts.sets, scores)
        )
        variance = np.broadcast_to(variance, (*eta.shape[:2], len(self.experts.sets)))
        return Predictor(eta, variance, {name: value[:, None] for name, value in sites.items()})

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
        return (self.predictor(rows, self.posterior.few).eta.mean(0) - self.experts.scale.base) @ self.axes

    def identified(self) -> Identified:
        draws = {"delta": self.posterior.samples["delta"]} | self.posterior.samples
        return {name: (value, AXES.get(name, ())) for name, value in draws.items()}

    def prior(self, draws: int, rng: np.random.Generator) -> Self:
        sites = prior_draws(fusion_spec(self.experts), draws, rng)
        return replace(self, posterior=Posterior("prior", {n: np.asarray(v)[None] for n, v in sites.items()}))

    def numpyro_model(self, rows: Rows, labels: Array | None) -> Callable[[], None]:
        data = fusion_data(self.experts.scale, self.experts.sets, self.experts(rows))
        return partial(fusion, fusion_spec(self.experts), data._replace(labels=labels))


@dataclass(frozen=True)
class HeldOutScores:
    """An `assembly.HeldOut`."""

    positions: Array
    multiplicity: Array | None
    scores: Scores

    def predictor(self, assembly: Assembly, index: Array | slice, draws: int | None) -> Predictor:
        return cast(Stack, assembly).fused(self.scores.take(index), draws)
