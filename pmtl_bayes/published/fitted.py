"""The fitted published model. It predicts in NumPy, and holds nothing of any one training row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
import numpyro

from pmtl_bayes.arrays import Array, Record, Rows, Tensor
from pmtl_bayes.assembly import Completed, Predictor
from pmtl_bayes.inference.density import Posterior
from pmtl_bayes.models import embedding
from pmtl_bayes.models.bases import dense
from pmtl_bayes.models.gpmt import GpmtSpec, features, offset, parameters
from pmtl_bayes.models.graph import combine, renormalised
from pmtl_bayes.models.likelihoods import Parameters, families
from pmtl_bayes.published.coding import Coded, ViewCoder, encode
from pmtl_bayes.published.doubt import Doubt
from pmtl_bayes.published.problem import Problem

FEW = 16  # draws that stand for the posterior where only a mean or a variance is wanted
SHARED = ("forward", "backward", "heads", "intercept", "absence", "delta", "graph_noise", "graph_excess")

type Identified = dict[str, tuple[Array, tuple[str, ...]]]


def _each(draws: Parameters) -> Iterator[Parameters]:
    return ({name: value[s] for name, value in draws.items()} for s in range(len(draws["delta"])))


@dataclass(frozen=True)
class Published(Record):
    """An `assembly.Assembly`. The posterior's sites are those of `models.gpmt`."""

    spec: GpmtSpec
    coders: tuple[ViewCoder, ...]
    posterior: Posterior
    doubt: Doubt
    typical: float  # the prior median of the site `head_scale`

    @classmethod
    def of(cls, problem: Problem, posterior: Posterior, labels: Array) -> "Published":
        doubt = Doubt.of(problem.spec, posterior.thinned(FEW), problem.sample, labels)
        return cls(problem.spec, problem.coders, posterior, doubt, problem.start.head_scale)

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
        return sum(inputs @ one["forward"] for one, inputs in self._weighted(coded, kept)) / len(
            kept["delta"]
        )

    def _proposals(self, coded: Coded, one: Parameters, j: int) -> tuple[Array, Array, Array]:
        """For view j: each source's proposal in the latent space, its noise variance, and its weight."""
        weights = renormalised(one["delta"], coded.present * (np.arange(len(self.coders)) != j))
        each = embedding.by_view(coded.inputs, one["forward"], self.spec.ranks)
        return each, one["graph_noise"][:, j, None, None] ** 2, weights.T[..., None]

    def _gaps(self, rows: Rows) -> Iterator[tuple[int, Array, Array, Array, Coded]]:
        """For each view: its position, its dense block, the rows with gaps, their gaps, and their coding."""
        coded = encode(self.coders, rows, "float64")
        for j, block in enumerate(rows.blocks):
            values = np.where(rows.present[:, [j]], dense(block), np.nan).astype(float)
            gaps = np.isnan(values)
            index = np.flatnonzero(gaps.any(1))
            yield j, values, index, gaps[index], Coded(coded.inputs[:, index], *(a[index] for a in coded[1:]))

    def complete(self, rows: Rows) -> Completed:
        """A missing cell is proposed by the row's other views; with none, it has its column's spread."""
        kept, view, found = (
            self.posterior.thinned(FEW),
            embedding.view_of(self.spec.widths),
            Completed([], []),
        )
        for j, values, index, gaps, coded in self._gaps(rows):
            coder, profile = self.coders[j], self.doubt.profile[view == j]
            first, second = np.zeros((2, *gaps.shape))
            for one in _each(kept):
                each, noise, weights = self._proposals(coded, one, j)
                proposals = each @ one["backward"][:, view == j]
                mean, variance = combine(proposals, noise * profile, weights, self.spec.completion)
                mean = coder.columns(mean)
                first += mean / len(kept["delta"])
                second += (mean**2 + coder.column_variance(variance)) / len(kept["delta"])
            variance = np.where(weights.any(0), second - first**2, coder.variance)
            sd = np.zeros_like(values)
            values[index] = np.where(gaps, coder.axes.mean + first, values[index])
            sd[index] = gaps * np.sqrt(np.maximum(variance, 1e-12))
            found.mean.append(values)
            found.sd.append(sd)
        return found

    def draw(self, rows: Rows, rng: np.random.Generator) -> list[Array]:
        """Under one draw of the weights. Under the mixture, each row draws a source for each view."""
        draws, view, blocks = self.posterior.thinned(), embedding.view_of(self.spec.widths), []
        chosen = rng.integers(len(draws["delta"]))
        one = {name: value[chosen] for name, value in draws.items()}
        for j, values, index, gaps, coded in self._gaps(rows):
            coder = self.coders[j]
            each, noise, weights = self._proposals(coded, one, j)
            if self.spec.completion == "mixture":
                passed = weights.cumsum(0) > rng.random((len(index), 1)) * weights.sum(0)
                weights = passed & (passed.cumsum(0) == 1)
            h, variance = combine(each, noise, weights, self.spec.completion)
            spread = np.sqrt(variance[:, :1] * self.doubt.profile[view == j])
            cells = h @ one["backward"][:, view == j] + spread * rng.standard_normal(spread.shape)
            rest = rng.standard_normal(gaps.shape)
            proposed = coder.columns(cells) + np.sqrt(coder.outside) * rest
            offsets = np.where(weights.any(0), proposed, np.sqrt(coder.variance) * rest)
            values[index] = np.where(gaps, coder.axes.mean + offsets, values[index])
            blocks.append(values)
        return blocks

    def identified(self) -> Identified:
        """Draws, (chain, draw, ...), of what does not depend on the latent space's rotation, and their dims.

        `coefficients` is Z·W on the encoded columns, or GPMT-U's W. `loadings` is Z_B on the columns, with
        each draw turned to match the first. The diagonal of `graph_noise` is unused, and follows its prior.
        """
        draws, spec = self.posterior.samples, self.spec
        backward = draws["backward"]
        left, _, right = np.linalg.svd(backward[0, 0] @ backward.mT)
        cells, inputs = np.cumsum(spec.widths)[:-1], np.cumsum(spec.ranks)[:-1]
        aligned = zip(self.coders, np.split(left @ right @ backward, cells, -1), strict=True)
        if spec.universal:
            parts = zip(self.coders, np.split(draws["heads"].mT, cells, -1), strict=True)
            slopes = [coder.columns(part).mT / coder.cell_unit**2 for coder, part in parts]
        else:
            parts = zip(self.coders, np.split(draws["forward"] @ draws["heads"], inputs, -2), strict=True)
            slopes = [coder.slopes(part) for coder, part in parts]
        found: Identified = {
            "coefficients": (np.concatenate(slopes, -2), ("feature", "output")),
            "loadings": (np.concatenate([c.columns(part) for c, part in aligned], -1), ("latent", "feature")),
        }
        dims = {"delta": ("view",), "graph_noise": ("source", "view"), "head_scale": ()}
        dims |= {
            "intercept": ("output",),
            "absence": ("view", "output"),
            "ordinal_gap": ("ordinal_target", "gap"),
        }
        dims |= dict.fromkeys(("real_noise", "real_noise_slope"), ("real_target",))
        dims |= {"count_dispersion": ("count_target",)}
        return {name: (draws[name], axes) for name, axes in dims.items() if name in draws} | found

    def prior(self, rows: Rows, draws: int, rng: np.random.Generator) -> "Published":
        """The same model with draws from the priors, which leave out every factor and so need no rows."""
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), draws)
        samples = {
            name: np.asarray(value)[None] for name, value in _prior(self.spec, self.typical, keys).items()
        }
        return replace(self, posterior=Posterior("prior", samples))


@partial(jax.jit, static_argnums=0)
def _prior(spec: GpmtSpec, typical: Tensor, keys: Tensor) -> Parameters:
    def one(key: Tensor) -> Parameters:
        with numpyro.handlers.trace() as trace, numpyro.handlers.seed(rng_seed=key):
            parameters(spec, typical)
            for family in families(spec.heads):
                family.parameters()
        return {name: site["value"] for name, site in trace.items()}

    return jax.vmap(one)(keys)
