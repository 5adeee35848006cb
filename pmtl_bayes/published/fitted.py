"""The fitted published model. It predicts in NumPy, and holds nothing of any one training row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import jax
import numpy as np

from pmtl_bayes.arrays import Array, Record, Rows
from pmtl_bayes.assembly import Completed, Predictor
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.models import embedding
from pmtl_bayes.models.gpmt import GpmtSpec, features, offset
from pmtl_bayes.models.graph import renormalised
from pmtl_bayes.models.likelihoods import Parameters
from pmtl_bayes.published.coding import Coded, ViewCoder, encode
from pmtl_bayes.published.completion import Completer
from pmtl_bayes.published.doubt import Doubt
from pmtl_bayes.published.problem import Problem
from pmtl_bayes.published.quantities import Identified, identified, prior_draws

FEW = 16  # draws that stand for the posterior where only a mean or a variance is wanted
SHARED = ("forward", "backward", "heads", "intercept", "absence", "delta", "graph_noise", "graph_excess")


def _each(draws: Parameters) -> Iterator[Parameters]:
    return ({name: value[s] for name, value in draws.items()} for s in range(len(draws["delta"])))


@dataclass(frozen=True)
class Published(Record, tag="published"):
    """An `assembly.Assembly`. The posterior's sites are those of `models.gpmt`."""

    spec: GpmtSpec
    coders: tuple[ViewCoder, ...]
    posterior: Posterior
    doubt: Doubt
    typical: float  # the prior median of the site `head_scale`

    @classmethod
    def of(cls, problem: Problem, posterior: Posterior, labels: Array) -> Published:
        doubt = Doubt.of(problem.spec, posterior.thinned(FEW), problem.sample, labels)
        return cls(problem.spec, problem.coders, posterior, doubt, problem.start.head_scale)

    cut = False

    @property
    def expert_names(self) -> list[str]:
        return []

    def numpyro_model(self, rows: Rows, labels: Array | None) -> Callable[[], None]:
        raise NotImplementedError

    def _weighted(self, coded: Coded, draws: Parameters) -> Iterator[tuple[Parameters, Array]]:
        """Each draw, with the views' φ times their δ side by side: times Z, that is h."""
        inputs = np.hstack([x[:, :rank] for x, rank in zip(coded.inputs, self.spec.ranks, strict=True)])
        view = embedding.view_of(self.spec.ranks)
        return ((one, inputs * renormalised(one["delta"], coded.present)[:, view]) for one in _each(draws))

    def predictor(self, rows: Rows, draws: int | None) -> Predictor:
        coded, kept = encode(self.coders, rows, "float64"), self.posterior.thinned(draws)
        eta = np.empty((len(kept["delta"]), len(rows), len(self.doubt.base_eta)))
        for s, (one, inputs) in enumerate(self._weighted(coded, kept)):
            if self.spec.universal:
                eta[s] = (
                    features(self.spec, one, inputs @ one["forward"], coded.cells, coded.present)
                    @ one["heads"]
                )
            else:
                eta[s] = np.linalg.multi_dot(
                    [inputs, one["forward"].astype(float), one["heads"].astype(float)]
                )
            eta[s] += offset(one, coded.present)
        eta[:, ~rows.present.any(1)] = self.doubt.base_eta
        blur = self.doubt.blur(coded.present)
        own = {name: value[:, None] for name, value in kept.items() if name not in (*SHARED, "head_scale")}
        return Predictor(eta, np.broadcast_to(blur, (len(eta), *blur.shape)), own)

    def leverage(self, rows: Rows) -> Array:
        """None: every weight is drawn."""
        return np.zeros((len(rows), len(self.spec.heads)))

    def embed(self, rows: Rows) -> Array:
        """The posterior mean of h. No engine lets the latent space rotate between draws."""
        coded, kept = encode(self.coders, rows, "float64"), self.posterior.thinned(FEW)
        each = (inputs @ one["forward"] for one, inputs in self._weighted(coded, kept))
        return reduce(np.add, each) / len(kept["delta"])

    @property
    def _completer(self) -> Completer:
        return Completer(self.spec, self.coders, self.doubt.profile)

    def complete(self, rows: Rows) -> Completed:
        return self._completer.complete(rows, list(_each(self.posterior.thinned(FEW))))

    def draw(self, rows: Rows, generators: Sequence[np.random.Generator]) -> list[Array]:
        draws = list(_each(self.posterior.thinned()))
        found = (self._completer.draw(rows, draws[rng.integers(len(draws))], rng) for rng in generators)
        return [np.stack(view) for view in zip(*found, strict=True)]

    def identified(self) -> Identified:
        """See `quantities.identified`."""
        return identified(self.spec, self.coders, self.posterior.samples)

    def prior(self, draws: int, rng: np.random.Generator) -> Published:
        """The same model with draws from the priors, which leave out every factor and so need no rows."""
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), draws)
        found = prior_draws(self.spec, self.typical, keys)
        samples = {name: np.asarray(value)[None] for name, value in found.items()}
        return replace(self, posterior=Posterior("prior", samples))
