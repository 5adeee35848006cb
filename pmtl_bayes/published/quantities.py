"""What a posterior identifies, on the encoded columns and with named axes."""

import numpy as np

from pmtl_bayes.arrays import Parameters
from pmtl_bayes.assembly import Identified
from pmtl_bayes.models.gpmt import GpmtSpec, label_priors
from pmtl_bayes.published.coding import ViewCoder

AXES = {"delta": ("view",), "graph_noise": ("source", "view"), "head_scale": ()}


def identified(spec: GpmtSpec, coders: tuple[ViewCoder, ...], draws: Parameters) -> Identified:
    """Draws, (chain, draw, ...), of what does not depend on the latent space's rotation, and their axes.

    For a row with every view, η is `intercept` plus its encoded columns times `coefficients`: δ_i Z_i W, or
    GPMT-U's W. `absence` is what lacking a view adds. `loadings` is Z_B on the columns, with each draw turned
    to match the first.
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
    named = AXES | {name: prior.axes for name, prior in label_priors(spec).items()}
    return {name: (draws[name], axes) for name, axes in named.items() if name in draws} | {
        "coefficients": (coefficients, ("feature", "output")),
        "loadings": (np.concatenate([c.columns(part) for c, part in aligned], -1), ("latent", "feature")),
    }
