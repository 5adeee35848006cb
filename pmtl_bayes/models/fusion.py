"""Fusion, the default model's second stage: δ and each target's true likelihood, on held-out scores.

    η_nc = b_c + Σ_j a_jt [ k_n^γ₁ D_t Σ_v δ̄_ntv s_ncjv  +  k_n^γ₂ Σ_e δ_te s_ncje ]  (+ x_nᵀ V_c)
    variance_nt = leverage_nt + Σ_v κ_tv [row n lacks view v]

s are the experts' scores in two channels j, for the output c of target t. v runs over the views' own experts
and e over the others. δ̄ is δ renormalised over the views that the row has, and D is all the views' share of
δ. k is the row's number of views over half of all views, so γ sharpens the result as more are present. The
slopes a are positive. δ, a and κ vary by target around a shared value. Only coupled targets have free
weights V, on features x, for the mutual information to act on.
"""

from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Head, Parameters, Tensor
from pmtl_bayes.models.adjustment import (
    Adjustment,
    at_sites,
    missing_priors,
    missing_variance,
    pooled,
    site_priors,
)
from pmtl_bayes.models.families import family_priors, owners
from pmtl_bayes.models.families.base import Prior
from pmtl_bayes.models.likelihoods import observe
from pmtl_bayes.models.mutual_information import Coupling, Pairs, chances, couple, coupled
from pmtl_bayes.models.priors import UserPrior, replaced, sample_priors
from pmtl_bayes.runtime.deferred import numpyro

DIRECTIONS = 64  # of the completed row's basis, among the coupled targets' features


class FusionSpec(NamedTuple):
    heads: tuple[Head, ...]
    views: int
    experts: int
    pairs: Pairs = ()  # of coupled targets
    sites: int = 0
    priors: tuple[UserPrior, ...] = ()


class FusionData(NamedTuple):
    scores: Tensor  # (C, 2, E, n), with the views' experts first
    present: Tensor  # (n, m), 0 or 1
    leverage: Tensor  # (n, T)
    base: Tensor  # (C,): η at the base rates
    labels: Tensor | None = None  # (n, T), NaN for unknown
    weight: Tensor | float = 1.0  # (n, 1): how many rows each stands for
    features: Tensor = None  # x, (n, F): two for each coupled output, and `DIRECTIONS` more
    reach: Tensor = None  # (F, coupled outputs): which of V's weights are in use
    coupling: Coupling | None = None
    site: Tensor | None = None  # (n,) codes
    adjustment: Adjustment | None = None


def coupled_outputs(heads: tuple[Head, ...], pairs: Pairs) -> Array:
    return np.flatnonzero(np.isin(owners(heads), coupled(pairs)))


def priors(spec: FusionSpec) -> dict[str, Prior]:
    """Of every latent site."""
    targets = len(spec.heads)
    shared = {
        "delta_logit": Prior(0.0, 1.5, (spec.experts,), ("expert",)),
        "log_slope": Prior(0.0, 1.0, (2,), ("channel",)),
        "sharpening": Prior(0.0, 0.5, (2,), ("pool",)),
        "intercept": Prior(0.0, 1.0, (len(owners(spec.heads)),), ("output",)),
    }
    if spec.pairs:
        outputs = len(coupled_outputs(spec.heads, spec.pairs))
        shared["free_weights"] = Prior(0.0, 1.0, (2 * outputs + DIRECTIONS, outputs), ())
    spreads = {"delta_logit": 0.6, "log_slope": 0.2} if targets > 1 else {}
    by_target = {
        f"{name}_by_target": Prior(
            0.0, spread, (targets, *shared[name].shape), ("target", *shared[name].axes)
        )
        for name, spread in spreads.items()
    }
    return (
        shared
        | by_target
        | missing_priors(spec.views, targets)
        | site_priors(spec.heads, spec.sites)
        | family_priors(spec.heads)
    )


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
        part = weights[..., experts]
        part = xp.moveaxis(part.reshape(-1, len(owner), part.shape[-2] * part.shape[-1]), 0, 1)
        total = part @ data.scores[:, :, experts].reshape(len(owner), part.shape[-1], len(data.present))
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
    return at_sites(
        spec.heads, sites, data.site, eta.mT, data.leverage + missing_variance(sites, data.present)
    )


def fusion_sites(spec: FusionSpec) -> Parameters:
    """Sample fusion's parameters from their priors, and record δ."""
    with replaced(spec.priors):
        sites = sample_priors(priors(spec))
    numpyro.deterministic("delta", delta_of(spec, sites))
    return sites


def fusion(spec: FusionSpec, data: FusionData) -> None:
    """The density of the fusion stage."""
    sites = fusion_sites(spec)
    eta, variance = fuse(spec, sites, data)
    if data.adjustment is not None:
        eta, variance = data.adjustment(eta, variance)
    observe(spec.heads, eta, variance, data.labels, data.weight, sites)
    if data.coupling is not None:
        predicted = chances(spec.heads, coupled(spec.pairs), eta, variance, sites)
        couple(spec.heads, spec.pairs, predicted, data.labels, data.coupling)
