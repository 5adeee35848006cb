"""What a posterior identifies, on the encoded columns and with named axes, and draws from the priors."""

from functools import partial

import jax
import numpy as np
import numpyro

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.models.gpmt import GpmtSpec, parameters
from pmtl_bayes.models.likelihoods import Parameters, families
from pmtl_bayes.published.coding import ViewCoder
from pmtl_bayes.runtime.tracing import tracing

type Identified = dict[str, tuple[Array, tuple[str, ...]]]

AXES = {
    "delta": ("view",),
    "graph_noise": ("source", "view"),
    "head_scale": (),
    "intercept": ("output",),
    "absence": ("view", "output"),
    "ordinal_gap": ("ordinal_target", "gap"),
    "real_noise": ("real_target",),
    "real_noise_slope": ("real_target",),
    "count_dispersion": ("count_target",),
}


def identified(spec: GpmtSpec, coders: tuple[ViewCoder, ...], draws: Parameters) -> Identified:
    """Draws, (chain, draw, ...), of what does not depend on the latent space's rotation, and their axes.

    For a row with every view, η is `intercept` plus its encoded columns times `coefficients`: δ_i Z_i W, or
    GPMT-U's W. `absence` is what lacking a view adds. `loadings` is Z_B on the columns, with each draw turned
    to match the first. Under the mixture, the diagonal of `graph_noise` follows its prior.
    """
    backward, cells, inputs = draws["backward"], np.cumsum(spec.widths)[:-1], np.cumsum(spec.ranks)[:-1]
    left, _, right = np.linalg.svd(backward[0, 0] @ backward.mT)
    aligned = zip(coders, np.split(left @ right @ backward, cells, -1), strict=True)
    if spec.universal:
        parts = zip(coders, np.split(draws["heads"].mT, cells, -1), strict=True)
        slopes = [coder.columns(part).mT / coder.cell_unit**2 for coder, part in parts]
    else:
        parts = zip(coders, np.split(draws["forward"] @ draws["heads"], inputs, -2), strict=True)
        slopes = [c.slopes(part) * draws["delta"][..., i, None, None] for i, (c, part) in enumerate(parts)]
    coefficients, means = np.concatenate(slopes, -2), np.concatenate([c.axes.mean for c in coders])
    draws = draws | {"intercept": draws["intercept"] - means @ coefficients}
    if "absence" in draws:  # the site multiplies presence less a half
        draws |= {
            "intercept": draws["intercept"] + draws["absence"].sum(-2) / 2,
            "absence": -draws["absence"],
        }
    return {name: (draws[name], axes) for name, axes in AXES.items() if name in draws} | {
        "coefficients": (coefficients, ("feature", "output")),
        "loadings": (np.concatenate([c.columns(part) for c, part in aligned], -1), ("latent", "feature")),
    }


@partial(jax.jit, static_argnums=0)
def prior_draws(spec: GpmtSpec, typical: Tensor, keys: Tensor) -> Parameters:
    """Every shared site, for each key."""

    def one(key: Tensor) -> Parameters:
        with tracing(), numpyro.handlers.trace() as trace, numpyro.handlers.seed(rng_seed=key):
            parameters(spec, typical)
            for family in families(spec.heads):
                family.parameters()
        return {name: site["value"] for name, site in trace.items()}

    return jax.vmap(one)(keys)
