"""GPMT (He et al. 2020) as one joint density: Eq. 9, the graph of Eqs. 1-3, and priors.

    -log p = Σ_j ℓ(y_j, b + Wᵀh_j) + λ1/2 |x_j - Z_Bᵀ h_j|² + λ2 (E_label + E_latent) - Q - log priors

ℓ is each head's negative log likelihood, and Q the graph's log pseudo-likelihood. The priors are

    forward    Z_i ~ Normal(0, variance 1 / rank of view i)     delta        δ ~ Dirichlet(2)
    backward   Z_B ~ Normal(0, variance 1 / z)                  graph_excess σ_j - 0.1 ~ LogNormal(-0.5, 1)
    heads      W ~ Normal(0, head_scale²)                       head_scale   ~ LogNormal(log typical, 0.5)
    intercept  b ~ Normal(0, 5²)                                absence      ~ Normal(0, 0.5²)

and those of the families, of M and of `adjustment`. Coupled label sets add the factor λ n I.

A plain mixture has a mode for each way in which its sources can divide up rows that are not Gaussian: one
takes over a view, or drifts off to serve a cluster. So all the sources of a view share one σ, as in Eq. 2,
and Q also holds each source to predicting every row by itself, with the weight `TIE`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from pmtl_bayes.arrays import Head, Parameters, Record, Tensor
from pmtl_bayes.models import embedding
from pmtl_bayes.models.adjustment import Adjustment, at_sites, missing_priors, missing_variance, site_priors
from pmtl_bayes.models.dictionary import Treatment, dictionary
from pmtl_bayes.models.families import families, family_priors, owners
from pmtl_bayes.models.families.base import Prior
from pmtl_bayes.models.fusion import coupled_outputs
from pmtl_bayes.models.graph import Completion, renormalised
from pmtl_bayes.models.likelihoods import observe
from pmtl_bayes.models.mutual_information import Coupling, Pairs, chances, couple, coupled
from pmtl_bayes.models.priors import UserPrior, replaced, sample_priors

TIE = 3.0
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
    pairs: Pairs = ()  # of coupled targets
    sites: int = 0
    priors: tuple[UserPrior, ...] = ()


class Batch(NamedTuple):
    """n rows to score. The first three fields may go on with rows that only serve as neighbours."""

    inputs: Tensor  # (m, n, largest rank): φ, and 0 for an absent view
    present: Tensor  # (n, m) 0 or 1
    codes: Tensor  # (n, C): `dictionary.label_codes`
    cells: Tensor  # (n, U), and 0 where missing; GPMT-U needs those of the neighbours too
    seen: Tensor  # (n, U) 0 or 1
    labels: Tensor  # (n, T), and NaN for unknown; None to draw them
    neighbours: Tensor  # (n, k) positions
    linked: Tensor  # (n, k) 0 or 1: that neighbour exists
    weight: Tensor  # how many rows each of these stands for
    lambda1: Tensor
    lambda2: Tensor
    typical: Tensor  # the prior median of `head_scale`
    fixed: Parameters  # values of sites that are not to be inferred
    anchor: Tensor = None  # fixes the rotation of the latent space: see `embedding.unrotated`
    mass: Tensor | None = None  # (n,): each row's own weight
    site: Tensor | None = None  # (n,) codes
    learned: Tensor | None = None  # (C,) 0 for an output that gets no weights; see `privacy.standing_out`
    coupling: Coupling | None = None
    adjustment: Adjustment | None = None
    code_slope: Tensor | float = 1.0  # (C,): of the mean code in η, at the base rates


def label_priors(spec: GpmtSpec) -> dict[str, Prior]:
    """Of the sites that only the labels depend on, besides W."""
    m, outputs = len(spec.ranks), len(owners(spec.heads))
    priors = {"intercept": Prior(0.0, 5.0, (outputs,), ("output",))}
    if spec.informative:
        priors["absence"] = Prior(0.0, 0.5, (m, outputs), ("view", "output"))
    if spec.pairs:
        size = len(coupled_outputs(spec.heads, spec.pairs))
        priors["partner_weights"] = Prior(0.0, 0.7, (size, size), ())
    priors |= missing_priors(m, len(spec.heads)) if m > 1 else {}
    return priors | site_priors(spec.heads, spec.sites) | family_priors(spec.heads)


def described_priors(spec: GpmtSpec, typical: float) -> dict[str, str]:
    """Those of `parameters`, in words."""
    return {
        "forward": "Normal(0, 1 / sqrt(the view's rank))",
        "backward": f"Normal(0, {spec.latent_size**-0.5:.3g})",
        **({"delta": "Dirichlet(2)"} if len(spec.ranks) > 1 else {}),
        "graph_excess": "LogNormal(-0.5, 1)",
        "head_scale": f"LogNormal({np.log(typical):.3g}, 0.5)",
        "heads": "Normal(0, head_scale)",
    } | {name: str(prior) for name, prior in label_priors(spec).items()}


def parameters(spec: GpmtSpec, typical: Tensor, anchor: Tensor = None) -> Parameters:
    """Sample everything that rows share."""
    m, z, cells, outputs = len(spec.ranks), spec.latent_size, sum(spec.widths), len(owners(spec.heads))

    def normal(name: str, scale: Tensor, *shape: int) -> Tensor:
        return numpyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event())

    rank = np.repeat(np.float32(spec.ranks), spec.ranks)
    with replaced(spec.priors):
        shared = {"forward": normal("forward", rank[:, None] ** -0.5, len(rank), z)}
        if anchor is None:
            shared["backward"] = normal("backward", z**-0.5, z, cells)
        else:
            backward, log_jacobian = embedding.unrotated(normal("backward_free", z**-0.5, z, cells), anchor)
            shared["backward"] = numpyro.deterministic("backward", backward)
            numpyro.factor("rotation", log_jacobian)
        if m > 1:
            shared["delta"] = numpyro.sample("delta", dist.Dirichlet(np.full(m, 2, "float32")))
        else:
            shared["delta"] = numpyro.deterministic("delta", jnp.ones(1))
        excess = numpyro.sample("graph_excess", dist.LogNormal(-0.5, 1.0).expand((1, m)).to_event())
        shared["graph_noise"] = numpyro.deterministic(
            "graph_noise", NOISE_FLOOR + jnp.broadcast_to(excess, (m, m))
        )
        scale = numpyro.sample("head_scale", dist.LogNormal(jnp.log(typical), 0.5))
        shared["heads"] = normal("heads", scale, cells if spec.universal else z, outputs)
        return shared | sample_priors(label_priors(spec))


def features(spec: GpmtSpec, shared: Parameters, h: Tensor, cells: Tensor, present: Tensor) -> Tensor:
    """What the heads read: h, or under GPMT-U the row with its absent views completed by the graph."""
    if not spec.universal:
        return h
    has = present[:, embedding.view_of(spec.widths)]
    return has * cells + (1 - has) * (h @ shared["backward"])


def offset(shared: Parameters, present: Tensor) -> Tensor:
    """What η holds besides Wᵀh."""
    return shared["intercept"] + ((present - 0.5) @ shared["absence"] if "absence" in shared else 0)


def linear_predictor(
    spec: GpmtSpec, shared: Parameters, predicted: Tensor, present: Tensor, site: Tensor | None
) -> tuple[Tensor, Tensor]:
    """η and the variance, from Wᵀh. Fitting and predicting both end here."""
    variance = np.zeros((len(present), len(spec.heads)), "float32")
    if "log_missing_variance" in shared:
        variance = variance + missing_variance(shared, present)
    return at_sites(spec.heads, shared, site, predicted + offset(shared, present), variance)


def weights(spec: GpmtSpec, shared: Parameters, learned: Tensor | None = None) -> Tensor:
    """W. A coupled target's weights add a mix of its partners' to its own."""
    heads = shared["heads"] if learned is None else shared["heads"] * learned
    if "partner_weights" not in shared:
        return heads
    owner, linked = owners(spec.heads), np.zeros((len(spec.heads),) * 2, bool)
    linked[tuple(np.transpose(spec.pairs))] = True
    outputs = coupled_outputs(spec.heads, spec.pairs)
    mixed = heads[..., outputs] @ (
        shared["partner_weights"] * (linked | linked.T)[np.ix_(*[owner[outputs]] * 2)]
    )
    placed = (outputs[:, None] == np.arange(len(owner))) * (1 if learned is None else learned)
    return heads + mixed @ placed.astype("float32")


def _graph(spec: GpmtSpec, shared: Parameters, data: Batch) -> tuple[Tensor, Tensor]:
    """h of every row, neighbours included, and Q of the rows to score."""
    n, (forward, backward, delta) = len(data.seen), (shared[k] for k in ("forward", "backward", "delta"))
    noise, cells, present = shared["graph_noise"], data.cells[:n], data.present[:n]
    if spec.completion == "product":
        h, proposed = embedding.proposals(
            data.inputs, data.present, forward, backward, delta, spec.ranks, spec.widths
        )
        return h, embedding.log_product_graph(
            proposed[:n], cells, _weighed(data, data.seen), spec.widths, noise[0], present
        )
    each, mass = embedding.by_view(data.inputs, forward, spec.ranks), 1.0 if data.mass is None else data.mass
    log_q = embedding.log_mixture_graph(
        each[:, :n], backward, cells, data.seen, spec.widths, noise, delta, present, mass, TIE
    )
    return embedding.pooled(each, renormalised(delta, data.present)), log_q


def _weighed(data: Batch, values: Tensor) -> Tensor:
    return values if data.mass is None else data.mass[:, None] * values


def expected_codes(spec: GpmtSpec, shared: Parameters, data: Batch, predicted: Tensor, eta: Tensor) -> Tensor:
    """The ŷ of Eq. 5: the prediction on the scale of the labels' codes, and not on that of η.

    Log odds that were pulled towards ±1 would be too flat, and most of all for a rare class.
    """
    expected, n = predicted * data.code_slope, len(eta)
    for family in families(spec.heads):
        if family.kind in ("binary", "categorical"):
            p = jnp.exp(family.log_probabilities(eta, jnp.zeros(data.labels.shape), shared))
            misses = (data.labels[:, family.targets, None] == np.arange(p.shape[-1])) - p
            classes = [
                [family.kind != "binary" or k == 1 for k in range(head.classes)] for head in family.heads
            ]
            kept = np.array([row + [False] * (p.shape[-1] - len(row)) for row in classes])
            codes = data.codes[:n, family.columns] - 2 * misses.reshape(n, -1)[:, np.flatnonzero(kept)]
            expected = (
                codes if len(family.heads) == len(spec.heads) else expected.at[:, family.columns].set(codes)
            )
    return expected if data.learned is None else expected * data.learned


def gpmt(spec: GpmtSpec, data: Batch) -> None:
    """The model."""
    n = len(data.seen)
    with handlers.condition(data=data.fixed):
        shared = parameters(spec, data.typical, data.anchor)
        backward, cells = shared["backward"], data.cells[:n]
        h, log_q = _graph(spec, shared, data)
        read = features(spec, shared, h, data.cells, data.present)
        predicted = read[:n] @ weights(spec, shared, data.learned)
        eta, variance = linear_predictor(spec, shared, predicted, data.present[:n], data.site)
        if data.adjustment is not None:
            eta, variance = data.adjustment(eta, variance)
        observe(spec.heads, eta, variance, data.labels, _weighed(data, data.weight), shared)
        if data.coupling is not None:
            likely = chances(spec.heads, coupled(spec.pairs), eta, jnp.asarray(variance), shared)
            couple(
                spec.heads,
                spec.pairs,
                likely,
                data.labels,
                data.coupling._replace(mass=data.weight * data.coupling.mass),
            )

        with handlers.scale(scale=data.weight):
            if len(spec.ranks) > 1:
                numpyro.factor("graph", log_q)
            if not spec.universal:
                error = embedding.misfit(h[:n], backward, cells, _weighed(data, data.seen)).sum()
                numpyro.factor("reconstruction", -data.lambda1 / 2 * error)
            if spec.dictionary and data.labels is not None:
                known, linked = (
                    ~jnp.isnan(data.labels)[:, owners(spec.heads)],
                    _weighed(data, data.linked) ** 0.5,
                )
                target = jnp.concatenate(
                    [known * expected_codes(spec, shared, data, predicted, eta), read[:n]], axis=-1
                )
                theirs = known[:, None] * data.codes[data.neighbours], read[data.neighbours]
                atoms = jnp.concatenate(theirs, axis=-1) * linked[..., None]
                dictionary(target * linked[:, :1], atoms, data.lambda2, spec.dictionary)


def coupled_chances(spec: GpmtSpec, shared: Parameters, data: Batch) -> Tensor:
    """The coupled targets' class probabilities, as the factor sees them."""
    h = embedding.pooled(
        embedding.by_view(data.inputs, shared["forward"], spec.ranks),
        renormalised(shared["delta"], data.present),
    )
    predicted = features(spec, shared, h, data.cells, data.present) @ weights(spec, shared, data.learned)
    eta, variance = linear_predictor(spec, shared, predicted, data.present, data.site)
    return chances(spec.heads, coupled(spec.pairs), eta, eta.__array_namespace__().asarray(variance), shared)


def alone(spec: GpmtSpec, shared: Parameters, data: Batch) -> Tensor:
    """The η that each view gives by itself, (m, n, C): the predictions that Eq. 10 compares."""
    xp = shared["heads"].__array_namespace__()
    each = embedding.by_view(data.inputs, shared["forward"], spec.ranks)
    only = embedding.membership(spec.widths)[:, None]
    read = xp.where(only > 0, data.cells, each @ shared["backward"]) if spec.universal else each
    return read @ weights(spec, shared, data.learned) + offset(shared, data.present)
