"""The fitted default model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from pmtl_bayes.arrays import Array, Head, Record, Rows
from pmtl_bayes.assembly import Assembly, Completed, Generator, Identified, Predictor
from pmtl_bayes.errors import InputError
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.inference.prior import draw_prior
from pmtl_bayes.models.adjustment import Adjustment
from pmtl_bayes.models.fusion import FusionData, FusionSpec, fuse, fusion, fusion_sites, priors
from pmtl_bayes.models.mutual_information import Coupling
from pmtl_bayes.models.priors import UserPrior
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.experts import Experts
from pmtl_bayes.stacked.experts.additive import Additive
from pmtl_bayes.stacked.experts.base import Scores
from pmtl_bayes.stacked.experts.completed_row import CompletedRow
from pmtl_bayes.stacked.experts.ridge import PROBES
from pmtl_bayes.stacked.outputs import Scale


def fusion_data(scale: Scale, sets: Array, scores: Scores) -> FusionData:
    channels, site = scores.channels(scale), None if scores.site is None else scores.site[:, 0]
    present, base = (x.astype(channels.dtype) for x in (scores.present, scale.base))
    return FusionData(channels, present, scores.leverage[:, sets], base, features=scores.features, site=site)


@dataclass(frozen=True)
class Stack(Record, tag="stack"):
    """An `assembly.Assembly`. The posterior's sites are those of `models.fusion`."""

    experts: Experts
    posterior: Posterior
    axes: Array  # (C, z): the leading directions of the fused scores
    priors: tuple[UserPrior, ...] = ()

    cut = True

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.experts.scale.heads

    @property
    def expert_names(self) -> list[str]:
        return self.experts.names

    @property
    def graph(self) -> Graph:
        return self.experts.reader.graph

    @property
    def spec(self) -> FusionSpec:
        experts, deviation = self.experts, self.posterior.samples.get("site_deviation")
        views, pairs = len(experts.views), () if experts.sharing is None else experts.sharing.pairs
        sites = 0 if deviation is None else deviation.shape[-2]
        return FusionSpec(experts.scale.heads, views, views + len(experts.others), pairs, sites, self.priors)

    @property
    def priors_in_force(self) -> tuple[dict[str, str], tuple[UserPrior, ...]]:
        return {name: str(prior) for name, prior in priors(self.spec).items()}, self.priors

    def fused(self, scores: Scores, draws: int | None) -> Predictor:
        sites = self.posterior.thinned(draws)
        eta, variance = fuse(self.spec, sites, fusion_data(self.experts.scale, self.experts.sets, scores))
        variance = np.broadcast_to(variance, (*eta.shape[:2], len(self.experts.sets)))
        return Predictor(eta, variance, {name: value[:, None] for name, value in sites.items()})

    def predictor(self, rows: Rows, draws: int | None) -> Predictor:
        return self.fused(self.experts(rows.precise()), draws)

    def weight_noise(self, rows: Rows) -> Array:
        """The additive expert's for its share of δ, and the completed row's for all the other experts."""
        experts, inputs = self.experts, self.experts.reader(rows.precise())
        (kernel,) = (expert for expert in experts.others if isinstance(expert, CompletedRow))
        probes = kernel.regression(inputs.completed)[:, len(experts.scale.mean) :]
        noise = probes.reshape(len(rows), -1, PROBES).transpose(2, 0, 1)[..., experts.sets]
        for expert in experts.others:
            if isinstance(expert, Additive) and expert.probes is not None:
                place = len(experts.views) + experts.names.index(expert.name)
                share = self.posterior.samples["delta"][..., place].mean((0, 1))
                noise = np.sqrt(1 - share) * noise + np.sqrt(share) * expert.weight_noise(
                    inputs, experts.scale
                )
        return noise

    def complete(self, rows: Rows, known: Array | None) -> Completed:
        return self.graph.complete(rows.precise(), known)

    def draw(
        self, rows: Rows, known: Array | None, generators: Sequence[Generator], seeds: Sequence[int] | None
    ) -> list[Array]:
        return self.graph.draw(rows.precise(), known, generators, seeds)

    def embed(self, rows: Rows) -> Array:
        return (self.predictor(rows, self.posterior.few).eta.mean(0) - self.experts.scale.base) @ self.axes

    def loadings(self) -> list[Array]:
        raise InputError('the default model has no factors of the views; fit with preset="gpmt"')

    def identified(self) -> Identified:
        axes = {"delta": ("target", "expert")} | {
            name: prior.axes for name, prior in priors(self.spec).items()
        }
        return {name: (self.posterior.samples[name], named) for name, named in axes.items()}

    def prior(self, draws: int, rng: np.random.Generator) -> Self:
        return replace(self, posterior=draw_prior(fusion_sites, self.spec, draws, rng))

    def numpyro_model(self, rows: Rows, labels: Array | None, adjustment: Adjustment) -> Callable[[], None]:
        data = fusion_data(self.experts.scale, self.experts.sets, self.experts(rows))
        if self.spec.pairs:
            data = data._replace(reach=(self.posterior.samples["free_weights"] != 0).any((0, 1)))
            if labels is not None:
                data = data._replace(coupling=Coupling(self.posterior.stats["mi_weight"], np.ones(len(rows))))
        return partial(fusion, self.spec, data._replace(labels=labels, adjustment=adjustment))


@dataclass(frozen=True)
class HeldOutScores:
    """An `assembly.HeldOut`."""

    positions: Array
    mass: Array
    scores: Scores

    def predictor(self, assembly: Assembly, index: Array | slice, draws: int | None) -> Predictor:
        return cast(Stack, assembly).fused(self.scores.take(index), draws)
