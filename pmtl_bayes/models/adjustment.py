"""What moves η and the variance after the features have: a row's gaps, its site, and a recalibration.

    variance_nt += Σ_v κ_tv [row n lacks view v],    with log κ varying by target around a shared value
    η_nc += τ_c z_sc  for a row of site s,    z ~ Normal(0, 1),    τ ~ LogNormal(-1, 1)

For a site that the fit has not seen, z is integrated out, which adds τ² to the variance.
"""

from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Head, Parameters, Tensor
from pmtl_bayes.models.families import families, owners
from pmtl_bayes.models.families.base import Prior


class Adjustment(NamedTuple):
    """Known quantities, learned outside the posterior."""

    shift: Tensor | float = 0.0  # (C,), added to η
    spread: Tensor | float = 1.0  # (n, T), the factor on the variance of a number

    def __call__(self, eta: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        return eta + self.shift, (1 + variance) * self.spread - 1


def missing_priors(views: int, targets: int) -> dict[str, Prior]:
    by_target = {"log_missing_variance_by_target": Prior(0.0, 1.0, (targets, views), ("target", "view"))}
    return {"log_missing_variance": Prior(0.0, 1.0, (views,), ("view",))} | (by_target if targets > 1 else {})


def pooled(parameters: Parameters, name: str) -> Tensor:
    """A parameter for each target, (..., T, width)."""
    return parameters[name][..., None, :] + parameters.get(f"{name}_by_target", 0)


def missing_variance(parameters: Parameters, present: Tensor) -> Tensor:
    """(..., n, T), for rows with these (n, m) views."""
    logs = pooled(parameters, "log_missing_variance")
    return (1 - present) @ (logs.__array_namespace__().exp(logs) * (0.15 / present.shape[1])).mT


def site_priors(heads: tuple[Head, ...], sites: int) -> dict[str, Prior]:
    outputs = len(owners(heads))
    priors = {
        "site_scale": Prior(-1.0, 1.0, (outputs,), ("output",), positive=True),
        "site_deviation": Prior(0.0, 1.0, (sites, outputs), ("site", "output")),
    }
    return priors if sites else {}


def at_sites(
    heads: tuple[Head, ...], parameters: Parameters, site: Tensor | None, eta: Tensor, variance: Tensor
) -> tuple[Tensor, Tensor]:
    """η and the variance of rows with these (n,) site codes. The parameters may share a leading axis."""
    if site is None or "site_scale" not in parameters:
        return eta, variance
    scale, deviation, owner = parameters["site_scale"], parameters["site_deviation"], owners(heads)
    new, share = site[:, None] < 0, (owner[:, None] == np.arange(len(heads))) / np.bincount(owner)
    between, relative = scale**2 @ share.astype("float32") * (1 + 1 / deviation.shape[-2]), 0
    for family in families(heads):
        placed = family.targets[:, None] == np.arange(len(heads))
        relative += between[..., family.targets] / family.noise(parameters) @ placed.astype("float32")
    effect = scale[..., None, :] * deviation[..., site.astype(int), :]
    return eta + ~new * effect, variance + new * relative[..., None, :]  # type: ignore[index]
