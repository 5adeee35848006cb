"""The fitted published model. It predicts in NumPy, and holds nothing of any one training row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from pmtl_bayes.arrays import Array, Head, Parameters, Record, Rows
from pmtl_bayes.assembly import Completed, Generator, Identified, Predictor
from pmtl_bayes.errors import REFIT, InputError
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.inference.prior import draw_prior
from pmtl_bayes.models import embedding
from pmtl_bayes.models.adjustment import Adjustment
from pmtl_bayes.models.dictionary import label_codes
from pmtl_bayes.models.families import family_priors
from pmtl_bayes.models.gpmt import (
    GpmtSpec,
    described_priors,
    features,
    gpmt,
    linear_predictor,
    parameters,
    weights,
)
from pmtl_bayes.models.graph import renormalised
from pmtl_bayes.models.mutual_information import Coupling
from pmtl_bayes.models.priors import UserPrior
from pmtl_bayes.published.coding import Coded, ViewCoder, encode
from pmtl_bayes.published.completion import Completer, noise_profile
from pmtl_bayes.published.disagreement import Disagreement
from pmtl_bayes.published.factors import Orientation
from pmtl_bayes.published.problem import BATCH, UNLABELLED, Problem, as_batch, joined
from pmtl_bayes.published.quantities import identified
from pmtl_bayes.published.start import base_rates
from pmtl_bayes.stacked.completion import Graph

FEW = 16  # draws that stand for the posterior where only a mean or a variance is wanted


def _each(draws: Parameters) -> Iterator[Parameters]:
    return ({name: value[s] for name, value in draws.items()} for s in range(len(draws["delta"])))


@dataclass(frozen=True)
class Published(Record, tag="published"):
    """An `assembly.Assembly`. The posterior's sites are those of `models.gpmt`."""

    spec: GpmtSpec
    coders: tuple[ViewCoder, ...]
    posterior: Posterior
    profile: Array  # see `noise_profile`
    typical: float  # the prior median of the site `head_scale`
    graph: Graph | None = None  # see `Problem`
    strengths: tuple[float, float] | None = None  # λ1 and λ2
    learned: Array | None = None  # see `Batch`
    disagreement: Disagreement | None = None
    orientation: Orientation | None = None
    covariance: Array | None = None  # of h, in a fit without labels

    cut = False

    @classmethod
    def of(cls, problem: Problem, posterior: Posterior) -> Published:
        spec, first = problem.spec, problem.batches[0]
        if first.learned is not None:
            posterior = replace(
                posterior, samples=posterior.samples | {"heads": posterior.samples["heads"] * first.learned}
            )
        profile = noise_profile(spec, list(_each(posterior.thinned(FEW))), problem.sample)
        strengths = float(first.lambda1), float(first.lambda2)
        scale, sample = problem.start.head_scale, problem.sample
        fit = cls(spec, problem.coders, posterior, profile, scale, problem.graph, strengths, first.learned)
        coded, has = Coded(sample.inputs, sample.present, sample.cells, sample.seen), sample.present.any(1)
        if not spec.heads:
            fit = replace(fit, covariance=np.atleast_2d(np.cov(fit._latent(coded)[has].T, bias=True)))
        return replace(
            fit, orientation=Orientation.learn(fit._latent(coded)[has], np.hstack(fit._backward()))
        )

    @property
    def heads(self) -> tuple[Head, ...]:
        return self.spec.heads

    @property
    def expert_names(self) -> list[str]:
        return []

    @property
    def priors_in_force(self) -> tuple[dict[str, str], tuple[UserPrior, ...]]:
        return described_priors(self.spec, self.typical), self.spec.priors

    def numpyro_model(self, rows: Rows, labels: Array | None, adjustment: Adjustment) -> Callable[[], None]:
        if self.strengths is None:
            raise InputError(REFIT)
        given = np.full((len(rows), len(self.spec.heads)), np.nan) if labels is None else labels
        codes, parts = (
            label_codes(self.spec.heads, given),
            np.array_split(np.arange(len(rows)), -(-len(rows) // BATCH)),
        )
        data = joined([as_batch(self.coders, self.graph, rows.take(i), given[i], codes[i], i) for i in parts])
        if self.spec.pairs and labels is not None:
            data = data._replace(
                coupling=Coupling(self.posterior.stats["mi_weight"], np.ones(len(rows), "float32"))
            )
        data = data._replace(code_slope=np.sqrt(base_rates(self.heads, given)[1]))
        data = data._replace(
            lambda1=self.strengths[0], lambda2=self.strengths[1], typical=self.typical, learned=self.learned
        )
        return partial(
            gpmt,
            self.spec,
            data._replace(labels=None if labels is None else data.labels, adjustment=adjustment),
        )

    def _weighted(self, coded: Coded, draws: Parameters) -> Iterator[tuple[Parameters, Array]]:
        """Each draw, with the views' φ times their δ side by side: times Z, that is h."""
        inputs = np.hstack([x[:, :rank] for x, rank in zip(coded.inputs, self.spec.ranks, strict=True)])
        view = embedding.view_of(self.spec.ranks)
        return ((one, inputs * renormalised(one["delta"], coded.present)[:, view]) for one in _each(draws))

    def predictor(self, rows: Rows, draws: int | None) -> Predictor:
        coded, kept, parts = (
            encode(self.coders, rows.precise(), "float64", self.graph),
            self.posterior.thinned(draws),
            [],
        )
        for one, inputs in self._weighted(coded, kept):
            heads = weights(self.spec, one, self.learned).astype(float)
            if self.spec.universal:
                predicted = (
                    features(self.spec, one, inputs @ one["forward"], coded.cells, coded.present) @ heads
                )
            else:
                predicted = np.linalg.multi_dot([inputs, one["forward"].astype(float), heads])
            parts.append(linear_predictor(self.spec, one, predicted, coded.present, rows.site))
        eta, variance = (np.array(part, float) for part in zip(*parts, strict=True))
        if self.disagreement is not None:
            variance += self.disagreement.variance(coded.present)
        return Predictor(
            eta, variance, {name: kept[name][:, None] for name in family_priors(self.spec.heads)}
        )

    def weight_noise(self, rows: Rows) -> Array:
        """None: every weight is drawn."""
        return np.zeros((1, len(rows), len(self.spec.heads)))

    def _latent(self, coded: Coded) -> Array:
        """The posterior mean of h. No engine lets the latent space rotate between draws."""
        kept = self.posterior.thinned(FEW)
        if self.covariance is not None and self.strengths is not None:
            backward, strength = kept["backward"].mean(0, dtype=float), self.strengths[0] or UNLABELLED
            return embedding.reconstructing(
                coded.cells, coded.present, backward, self.spec.widths, strength, self.covariance
            )
        each = (inputs @ one["forward"] for one, inputs in self._weighted(coded, kept))
        return reduce(np.add, each) / len(kept["delta"])

    def _backward(self) -> list[Array]:
        """That of Z_B, on each view's encoded columns."""
        parts = np.split(self.posterior.thinned(FEW)["backward"].mean(0), np.cumsum(self.spec.widths)[:-1], 1)
        return [coder.columns(part) for coder, part in zip(self.coders, parts, strict=True)]

    def embed(self, rows: Rows) -> Array:
        rows = rows.precise() if self.graph is None else self.graph.mended(rows.precise())
        h = self._latent(encode(self.coders, rows, "float64"))
        return h if self.orientation is None else self.orientation.factors(h)

    def loadings(self) -> list[Array]:
        if self.orientation is None:
            raise InputError(REFIT)
        return [self.orientation.to_loadings @ part for part in self._backward()]

    @property
    def _completer(self) -> Completer:
        return Completer(self.spec, self.coders, self.profile)

    def _merged(
        self, rows: Rows, known: Array | None, proposed: list[Array], joint: list[Array]
    ) -> list[Array]:
        """Eq. 2 proposes whole views. The joint Gaussian gives any other gap, and all if given labels."""
        asked = rows.present.any(1) & (True if known is None else np.isnan(known).all(1))
        views = zip(rows.present.T, proposed, joint, strict=True)
        return [np.where((asked & ~has)[:, None], *pair) for has, *pair in views]

    def _graph_for(self, known: Array | None) -> Graph | None:
        if self.graph is None and known is not None:
            raise InputError(REFIT)
        return self.graph

    def complete(self, rows: Rows, known: Array | None) -> Completed:
        graph, draws = self._graph_for(known), list(_each(self.posterior.thinned(FEW)))
        if graph is None:
            return self._completer.complete(rows, draws)
        rows = rows.precise()
        both = zip(
            self._completer.complete(graph.mended(rows), draws), graph.complete(rows, known), strict=True
        )
        return Completed(*(self._merged(rows, known, *pair) for pair in both))

    def draw(
        self, rows: Rows, known: Array | None, generators: Sequence[Generator], seeds: Sequence[int] | None
    ) -> list[Array]:
        graph, draws, rows = self._graph_for(known), list(_each(self.posterior.thinned())), rows.precise()
        whole, picks = (
            rows if graph is None else graph.mended(rows),
            zip(generators, seeds or range(len(generators)), strict=True),
        )
        each = (self._completer.draw(whole, draws[seed % len(draws)], rng) for rng, seed in picks)
        proposed = [np.stack(view) for view in zip(*each, strict=True)]
        return (
            proposed
            if graph is None
            else self._merged(rows, known, proposed, graph.draw(rows, known, generators, seeds))
        )

    def identified(self) -> Identified:
        """See `quantities.identified`."""
        draws = self.posterior.samples
        return identified(self.spec, self.coders, draws | {"heads": weights(self.spec, draws, self.learned)})

    def prior(self, draws: int, rng: np.random.Generator) -> Published:
        """The same model with draws from the priors, which leave out every factor and so need no rows."""
        return replace(self, posterior=draw_prior(parameters, self.spec, draws, rng, self.typical))
