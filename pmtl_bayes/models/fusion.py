"""Fusion, the default model's second stage: δ and each target's true likelihood, on held-out scores.

    η_nc = b_c + Σ_j a_jt [ k_n^γ₁ D_t Σ_v δ̄_ntv s_ncjv  +  k_n^γ₂ Σ_e δ_te s_ncje ]  (+ x_nᵀ V_c)
    blur_nt = leverage_nt + Σ_v κ_tv [row n lacks view v]

s are the experts' scores in two channels j, for the output c of target t. v runs over the views' own experts
and e over the others. δ̄ is δ renormalised over the views that the row has, and D is all the views' share of
δ. k is the row's number of views over half of all views, so γ sharpens the result as more are present. The
slopes a are positive. δ, a and κ vary by target around a shared value. Only coupled targets have free
weights V, on features x, for the mutual information to act on.
"""

from typing import NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist

from pmtl_bayes.arrays import Array, Head, Tensor
from pmtl_bayes.models.likelihoods import Parameters, observe, owners
from pmtl_bayes.models.mutual_information import Coupling, Pairs, chances, couple, coupled

DIRECTIONS = 64  # of the completed row's basis, among the coupled targets' features


class FusionSpec(NamedTuple):
    heads: tuple[Head, ...]
    views: int
    experts: int
    pairs: Pairs = ()  # of coupled targets


class FusionData(NamedTuple):
    scores: Tensor  # (C, 2, E, n), with the views' experts first
    present: Tensor  # (n, m), 0 or 1
    leverage: Tensor  # (n, T)
    base: Tensor  # (C,): η at the base rates
    labels: Tensor = None  # (n, T), NaN for unknown
    weight: Tensor = 1.0  # (n, 1): how many rows each stands for
    features: Tensor = None  # x, (n, F): two for each coupled output, and `DIRECTIONS` more
    reach: Tensor = None  # (F, coupled outputs): which of V's weights are in use
    coupling: Coupling | None = None


def coupled_outputs(heads: tuple[Head, ...], pairs: Pairs) -> Array:
    return np.flatnonzero(np.isin(owners(heads), coupled(pairs)))


def priors(spec: FusionSpec) -> dict[str, tuple[tuple[int, ...], float]]:
    """The shape and the standard deviation of each site. All are normal, with mean 0."""
    targets = len(spec.heads)
    shared: dict[str, tuple[tuple[int, ...], float]] = {
        "delta_logit": ((spec.experts,), 1.5),
        "log_slope": ((2,), 1.0),
        "sharpening": ((2,), 0.5),
        "log_doubt": ((spec.views,), 1.0),
        "intercept": ((len(owners(spec.heads)),), 1.0),
    }
    by_target = {
        "delta_logit_by_target": ((targets, spec.experts), 0.6),
        "log_slope_by_target": ((targets, 2), 0.2),
        "log_doubt_by_target": ((targets, spec.views), 1.0),
    }
    if spec.pairs:
        outputs = len(coupled_outputs(spec.heads, spec.pairs))
        shared["free_weights"] = (2 * outputs + DIRECTIONS, outputs), 1.0
    return shared | by_target if targets > 1 else shared


def pooled(sites: Parameters, name: str) -> Tensor:
    """A parameter for each target, (..., T, width)."""
    return sites[name][..., None, :] + sites.get(f"{name}_by_target", 0)


def delta_of(spec: FusionSpec, sites: Parameters) -> Tensor:
    """(..., T, E). A priori, all the views' experts together weigh as much as two of the others."""
    lean = np.where(np.arange(spec.experts) < spec.views, np.log(2 / max(spec.views, 2)), 0).astype("float32")
    weights = sites["delta_logit"].__array_namespace__().exp(pooled(sites, "delta_logit") + lean)
    return weights / weights.sum(-1, keepdims=True)


def fuse(spec: FusionSpec, sites: Parameters, data: FusionData) -> tuple[Tensor, Tensor]:
    """η and the variance. The sites may share one leading axis of draws."""
    xp, m, owner = sites["delta_logit"].__array_namespace__(), spec.views, owners(spec.heads)
    delta, slope = delta_of(spec, sites), 0.5 * xp.exp(pooled(sites, "log_slope"))
    if len(owner) > len(spec.heads):
        delta, slope = delta[..., owner, :], slope[..., owner, :]
    weights = slope[..., None] * delta[..., None, :]

    def weigh(experts: slice) -> Tensor:
        own = weights[..., experts]
        own = xp.moveaxis(own.reshape(-1, len(owner), own.shape[-2] * own.shape[-1]), 0, 1)
        total = own @ data.scores[:, :, experts].reshape(len(owner), own.shape[-1], len(data.present))
        return xp.moveaxis(total, 1, 0).reshape(*delta.shape[:-1], len(data.present))

    count = xp.log(xp.maximum(data.present.sum(1), 1) * (2 / m))
    sharpening = xp.exp((sites["sharpening"] + np.array([0.3, 0], "float32"))[..., None, None] * count)
    renormalise = delta[..., :m].sum(-1, keepdims=True) / (delta[..., :m] @ data.present.T + 1e-12)
    eta = weigh(slice(m)) * renormalise * sharpening[..., 0, :, :]
    eta += weigh(slice(m, None)) * sharpening[..., 1, :, :] + (data.base + sites["intercept"])[..., None]
    if spec.pairs:
        free = sites["free_weights"] if data.reach is None else sites["free_weights"] * data.reach
        placed = np.arange(len(owner))[:, None] == coupled_outputs(spec.heads, spec.pairs)
        eta += placed @ (free.mT @ data.features.T)
    doubt = xp.exp(pooled(sites, "log_doubt")) * (0.15 / m)
    return eta.mT, data.leverage + (1 - data.present) @ doubt.mT


def fusion_sites(spec: FusionSpec) -> Parameters:
    """Sample fusion's parameters from their priors, and record δ."""
    sites = {
        name: numpyro.sample(name, dist.Normal(0, scale).expand(shape).to_event())
        for name, (shape, scale) in priors(spec).items()
    }
    numpyro.deterministic("delta", delta_of(spec, sites))
    return sites


def fusion(spec: FusionSpec, data: FusionData) -> None:
    """The density of the fusion stage."""
    eta, variance = fuse(spec, fusion_sites(spec), data)
    own = observe(spec.heads, eta, variance, data.labels, data.weight)
    if data.coupling is not None:
        predicted = chances(spec.heads, coupled(spec.pairs), eta, variance, own)
        couple(spec.heads, spec.pairs, predicted, data.labels, data.coupling)
