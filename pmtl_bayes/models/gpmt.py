"""GPMT (He et al. 2020) as one joint density: Eq. 9, the graph of Eqs. 1-3, and priors.

    -log p = Σ_j ℓ(y_j, b + Wᵀh_j) + λ1/2 |x_j - Z_Bᵀ h_j|² + λ2 (E_label + E_latent) - Q - log priors

ℓ is each head's negative log likelihood, and Q the graph's log pseudo-likelihood. The priors are

    forward    Z_i ~ Normal(0, variance 1 / rank of view i)     delta        δ ~ Dirichlet(2)
    backward   Z_B ~ Normal(0, variance 1 / z)                  graph_excess σ_ij - 0.1 ~ LogNormal(-0.5, 1)
    heads      W ~ Normal(0, head_scale²)                       head_scale   ~ LogNormal(log typical, 0.5)
    intercept  b ~ Normal(0, 5²)                                absence      ~ Normal(0, 0.5²)

and those of the heads and of M. Site names are provisional.

Under the product all the sources i of a view j share one σ, as in Eq. 2. With a σ each, a source that δ
hardly weighs could still take over a view, and the posterior would have a mode for every such arrangement.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from pmtl_bayes.arrays import Head, Record, Tensor
from pmtl_bayes.models import embedding
from pmtl_bayes.models.dictionary import Treatment, dictionary
from pmtl_bayes.models.graph import Completion, renormalised
from pmtl_bayes.models.likelihoods import Parameters, observe, owners

NOISE_FLOOR = 0.1  # views may be exact functions of each other, and their likelihood would have no maximum


@dataclass(frozen=True)
class GpmtSpec(Record, tag="gpmt_spec"):
    """The structure of the model."""

    heads: tuple[Head, ...]
    ranks: tuple[int, ...]  # basis functions of each view
    widths: tuple[int, ...]  # cells of each view
    latent_size: int
    completion: Completion = "mixture"
    dictionary: Treatment | None = "integrated"  # None is GPMT-I
    universal: bool = False  # GPMT-U: the heads read the completed row, and nothing is reconstructed
    informative: bool = False  # the heads also read which views are absent


class Batch(NamedTuple):
    """n rows to score. The first three fields may go on with rows that only serve as neighbours."""

    inputs: Tensor  # (m, n, largest rank): φ, and 0 for an absent view
    present: Tensor  # (n, m) 0 or 1
    codes: Tensor  # (n, C): `dictionary.label_codes`
    cells: Tensor  # (n, U), and 0 where missing; GPMT-U needs those of the neighbours too
    seen: Tensor  # (n, U) 0 or 1
    labels: Tensor  # (n, T), and NaN for unknown
    neighbours: Tensor  # (n, k) positions
    linked: Tensor  # (n, k) 0 or 1: that neighbour exists
    weight: Tensor  # how many rows each of these stands for
    lambda1: Tensor
    lambda2: Tensor
    typical: Tensor  # the prior median of `head_scale`
    fixed: Parameters  # values of sites that are not to be inferred
    anchor: Tensor = None  # fixes the rotation of the latent space: see `embedding.unrotated`


def parameters(spec: GpmtSpec, typical: Tensor, anchor: Tensor = None) -> Parameters:
    """Sample everything that rows share, but for the heads' own parameters."""
    m, z, cells, outputs = len(spec.ranks), spec.latent_size, sum(spec.widths), len(owners(spec.heads))

    def normal(name: str, scale: Tensor, *shape: int) -> Tensor:
        return numpyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event())

    rank = np.repeat(np.float32(spec.ranks), spec.ranks)
    found = {"forward": normal("forward", rank[:, None] ** -0.5, len(rank), z)}
    if anchor is None:
        found["backward"] = normal("backward", z**-0.5, z, cells)
    else:
        backward, log_jacobian = embedding.unrotated(normal("backward_free", z**-0.5, z, cells), anchor)
        found["backward"] = numpyro.deterministic("backward", backward)
        numpyro.factor("rotation", log_jacobian)
    if m > 1:
        found["delta"] = numpyro.sample("delta", dist.Dirichlet(np.full(m, 2, "float32")))
    else:
        found["delta"] = numpyro.deterministic("delta", jnp.ones(1))
    sources = m if spec.completion == "mixture" else 1
    excess = numpyro.sample("graph_excess", dist.LogNormal(-0.5, 1.0).expand((sources, m)).to_event())
    found["graph_noise"] = numpyro.deterministic(
        "graph_noise", NOISE_FLOOR + jnp.broadcast_to(excess, (m, m))
    )
    scale = numpyro.sample("head_scale", dist.LogNormal(jnp.log(typical), 0.5))
    found["heads"] = normal("heads", scale, cells if spec.universal else z, outputs)
    found["intercept"] = normal("intercept", 5.0, outputs)
    if spec.informative:
        found["absence"] = normal("absence", 0.5, m, outputs)
    return found


def features(spec: GpmtSpec, shared: Parameters, h: Tensor, cells: Tensor, present: Tensor) -> Tensor:
    """What the heads read: h, or under GPMT-U the row with its absent views completed by the graph."""
    if not spec.universal:
        return h
    has = present[:, embedding.view_of(spec.widths)]
    return has * cells + (1 - has) * (h @ shared["backward"])


def offset(shared: Parameters, present: Tensor) -> Tensor:
    """What η holds besides Wᵀh."""
    return shared["intercept"] + ((present - 0.5) @ shared["absence"] if "absence" in shared else 0)


def _graph(spec: GpmtSpec, shared: Parameters, data: Batch) -> tuple[Tensor, Tensor]:
    """h of every row, neighbours included, and Q of the rows to score."""
    n, (forward, backward, delta) = len(data.labels), (shared[k] for k in ("forward", "backward", "delta"))
    noise, scored = shared["graph_noise"], (data.cells[:n], data.seen, spec.widths)
    if spec.completion == "product":
        given = data.inputs, data.present, forward, backward, delta
        h, proposed = embedding.proposals(*given, spec.ranks, spec.widths)
        return h, embedding.log_product_graph(proposed[:n], *scored, noise[0], data.present[:n])
    each = embedding.by_view(data.inputs, forward, spec.ranks)
    log_q = embedding.log_mixture_graph(each[:, :n], backward, *scored, noise, delta, data.present[:n])
    return embedding.pooled(each, renormalised(delta, data.present)), log_q


def gpmt(spec: GpmtSpec, data: Batch) -> None:
    """The model."""
    n = len(data.labels)
    with handlers.condition(data=data.fixed):
        shared = parameters(spec, data.typical, data.anchor)
        backward, cells = shared["backward"], data.cells[:n]
        h, log_q = _graph(spec, shared, data)
        read = features(spec, shared, h, data.cells, data.present)
        predicted = read[:n] @ shared["heads"]
        eta = predicted + offset(shared, data.present[:n])
        observe(spec.heads, eta, jnp.zeros(data.labels.shape), data.labels, data.weight)

        with handlers.scale(scale=data.weight):
            if len(spec.ranks) > 1:
                numpyro.factor("graph", log_q)
            if not spec.universal:
                error = embedding.misfit(h[:n], backward, cells, data.seen).sum()
                numpyro.factor("reconstruction", -data.lambda1 / 2 * error)
            if spec.dictionary:
                known = ~jnp.isnan(data.labels)[:, owners(spec.heads)]
                target = jnp.concatenate([known * predicted, read[:n]], axis=-1)
                theirs = known[:, None] * data.codes[data.neighbours], read[data.neighbours]
                atoms = jnp.concatenate(theirs, axis=-1) * data.linked[..., None]
                dictionary(target * data.linked[:, :1], atoms, data.lambda2, spec.dictionary)


def alone(spec: GpmtSpec, shared: Parameters, data: Batch) -> Tensor:
    """The η that each view gives by itself, (m, n, C): the predictions that Eq. 10 compares."""
    xp = shared["heads"].__array_namespace__()
    each = embedding.by_view(data.inputs, shared["forward"], spec.ranks)
    only = embedding.membership(spec.widths)[:, None]
    read = xp.where(only > 0, data.cells, each @ shared["backward"]) if spec.universal else each
    return read @ shared["heads"] + offset(shared, data.present)
