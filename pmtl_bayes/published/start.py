"""A closed-form start for every engine, and a guess at each parameter's posterior spread."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.models import embedding
from pmtl_bayes.models.families import families, owners
from pmtl_bayes.models.gpmt import NOISE_FLOOR, Batch, GpmtSpec, features
from pmtl_bayes.models.graph import renormalised

RIDGES = np.logspace(-5, 2, 15)  # in units of the mean eigenvalue
LOGIT_SPREADS = np.geomspace(0.1, 8, 20)  # candidates for the prior standard deviation of η


class Start(NamedTuple):
    """Unconstrained values and spreads by site, and what the data says of two scales."""

    values: dict[str, Array]
    spreads: dict[str, Array]
    head_scale: float
    residual: Array  # (C,) the held-out standard deviation of each output's code, about a linear fit


def ridge(x: Array, y: Array) -> tuple[Array, Array]:
    """Weights with the ridge of least generalised cross-validation error, and that error in each column."""
    n = len(x)
    if n < 3:
        return np.zeros((x.shape[1], y.shape[1]), "float32"), np.ones(y.shape[1])
    spectrum, rotation = np.linalg.eigh((x.T @ x).astype(float))
    spectrum, moments = np.maximum(spectrum, 0), rotation.T @ (x.T @ y)
    gain = 1 / (spectrum + RIDGES[:, None] * (spectrum.mean() + 1e-6))
    squares = (y**2).sum(0, dtype=float)
    left = np.maximum(squares - (2 * gain - gain**2 * spectrum) @ moments**2, 1e-4 * squares)
    errors = n * left / np.maximum(n - 1 - gain @ spectrum, 1e-3)[:, None] ** 2
    best = errors.sum(1).argmin()
    return (rotation @ (gain[best][:, None] * moments)).astype("float32"), errors[best]


def base_rates(heads: tuple[Head, ...], labels: Array, mass: Array | None = None) -> tuple[Array, Array]:
    """For each output, the η of a model without features, and one label's information about η there."""
    eta, information = np.zeros(len(owners(heads))), np.ones(len(owners(heads)))
    mass = np.ones(len(labels)) if mass is None else mass
    for family in families(heads):
        for head, first, p in zip(
            family.heads, family.outputs, family.base(labels[:, family.targets], mass), strict=True
        ):
            if family.kind == "count":
                eta[first], information[first] = np.log(p[0] + 0.5 / len(labels)), min(p[0], 1)
            elif family.kind == "survival":
                information[first : first + 2 * len(head.hazards[0])] = (
                    np.exp(head.hazards).sum().clip(max=1) / 4
                )
            elif family.kind == "categorical":
                p, columns = p[: head.classes], slice(first, first + head.classes)
                eta[columns], information[columns] = np.log(p) - np.log(p).mean(), p * (1 - p)
            elif head.classes:
                above = 1 - np.cumsum(p[: head.classes])[:-1]
                eta[first], information[first] = np.log(above / (1 - above)).mean(), (1 - (p**3).sum()) / 3
    return eta.astype("float32"), np.maximum(information, 1e-4).astype("float32")


def _subspace(spec: GpmtSpec, data: Batch) -> tuple[Array, Array, Array]:
    """Z, Z_B and the graph's noise: the leading directions of the rows, completed by ridge regressions."""
    m, has, view = len(spec.ranks), data.present > 0, embedding.view_of(spec.widths)
    inputs = [x[:, :rank] for x, rank in zip(data.inputs, spec.ranks, strict=True)]
    proposed, held_out = np.zeros_like(data.cells), np.zeros((m, m))
    for i, j in permutations(range(m), 2):
        both, lacking = has[:, i] & has[:, j], has[:, i] & ~has[:, j]
        weights, errors = ridge(inputs[i][both], data.cells[np.ix_(both, view == j)])
        held_out[i, j] = np.sqrt(errors.mean())
        proposed[np.ix_(lacking, view == j)] += inputs[i][lacking] @ weights
    completed = data.cells + proposed / np.maximum(data.present.sum(1, keepdims=True), 1)
    backward = np.linalg.eigh(completed.T @ completed)[1][:, ::-1][:, : spec.latent_size].T
    scores = completed @ backward.T
    forward = np.vstack([ridge(x[rows], scores[rows])[0] for x, rows in zip(inputs, has.T, strict=True)])

    # Z c and Z_B / c fit alike for any c. Take the c that the priors prefer.
    cost = np.repeat(spec.ranks, spec.ranks) @ forward**2
    balance = ((spec.latent_size / np.maximum(cost, 1e-2)) ** 0.25).astype("float32")
    forward, backward = forward * balance, backward / balance[:, None]

    noise = np.empty((m, m))
    for i, h in enumerate(embedding.by_view(data.inputs, forward, spec.ranks)):
        seen = data.seen * data.present[:, [i]]
        squares = embedding.misfit(h, backward, data.cells, seen).sum(0)
        noise[i] = np.sqrt((np.bincount(view, squares) + 1) / (np.bincount(view, seen.sum(0)) + 1))
    np.fill_diagonal(noise, NOISE_FLOOR + np.exp(-0.5))
    return forward, backward, np.maximum(noise, held_out).clip(1.2 * NOISE_FLOOR)


def _heads(read: Array, codes: Array, known: Array, information: Array, mass: Array) -> tuple[Array, float]:
    """W by one Newton step from the base rates, under the prior scale that has most evidence there."""
    scores = mass * codes * np.sqrt(information * (mass * known).sum(0) / ((mass * codes**2).sum(0) + 1e-6))
    spectrum, rotation = np.linalg.eigh(read.T @ (mass * read))
    slope = rotation.T @ (read.T @ scores)
    curvature = np.maximum(spectrum, 0)[:, None] * information * known.mean(0)

    def evidence(scale: float) -> float:
        return (slope**2 / (scale**-2 + curvature) - np.log1p(scale**2 * curvature)).sum()

    scale = max(LOGIT_SPREADS / np.sqrt(max(spectrum.sum() / len(read), 1e-2)), key=evidence)
    weights = rotation @ (slope / (scale**-2 + curvature))
    reach = np.sqrt(np.mean((read @ weights) ** 4, axis=0) / 3) ** 0.5  # the step overshoots on rare classes
    return weights / np.maximum(reach, 1), float(scale)


def spectral_start(spec: GpmtSpec, data: Batch) -> Start:
    """From rows that each stand for `data.weight` of the training rows."""
    forward, backward, noise = _subspace(spec, data)
    m, owner, view = len(spec.ranks), owners(spec.heads), embedding.view_of(spec.widths)
    even, each = np.ones(m, "float32"), embedding.by_view(data.inputs, forward, spec.ranks)
    share = renormalised(even, data.present)
    h = embedding.pooled(each, share)
    read = features(spec, {"backward": backward}, h, data.cells, data.present)
    known = ~np.isnan(data.labels)[:, owner]
    intercept, information = base_rates(spec.heads, data.labels, data.mass)
    mass = np.ones((len(read), 1), "float32") if data.mass is None else data.mass[:, None]
    heads, scale = _heads(read, data.codes, known, information, mass)
    residual = np.ones(len(owner))
    for c in np.flatnonzero([spec.heads[t].kind == "real" for t in owner]):
        residual[c] = np.sqrt(ridge(read[known[:, c]], data.codes[known[:, c], c, None])[1].item())

    # The diagonal of the Gauss-Newton curvature, for each parameter of the likelihood.
    scored = embedding.source_weights(even, data.present).mT * data.present  # source, row, view
    precision, informed = scored / noise[:, None] ** 2, known * information / residual**2
    lengths = np.add.reduceat(backward**2, np.cumsum(spec.widths) - spec.widths, axis=1).T  # view, latent
    through = backward @ heads if spec.universal else heads
    on_h = informed @ (through**2).T + data.lambda1 * data.present @ lengths + data.lambda2
    on_each = precision @ lengths + share.T[..., None] ** 2 * on_h
    on_forward = np.vstack(
        [x[:, :r].T ** 2 @ c for x, r, c in zip(data.inputs, spec.ranks, on_each, strict=True)]
    )
    on_backward = (each.mT**2 @ precision).sum(0)[:, view] + data.lambda1 * h.T**2 @ data.seen

    def spread(curvature: Array, prior: Array | float) -> Array:
        return (data.weight * curvature + prior) ** -0.5

    values = {"forward": forward, "backward": backward, "heads": heads, "intercept": intercept}
    shared = np.sqrt(np.average(noise**2, 0, scored.sum(1) + 1e-6))  # one σ for each view
    values |= {"graph_excess": np.log(shared - NOISE_FLOOR)[None], "head_scale": np.array(np.log(scale))}
    spreads = {
        "forward": spread(on_forward, np.repeat(spec.ranks, spec.ranks)[:, None]),
        "backward": spread(on_backward, spec.latent_size),
        "heads": spread(read.T**2 @ (informed + data.lambda2 * known), scale**-2),
        "intercept": spread(informed.sum(0), 1),
        "absence": spread(informed.sum(0) / 4, 4),
        "graph_excess": spread(2 * scored.sum((0, 1)) * spec.widths, 4)[None],
        **dict.fromkeys(("log_missing_variance", "log_missing_variance_by_target"), np.array(0.3)),
        "head_scale": np.array((2 * heads.size + 4) ** -0.5),
    }
    for family in families(spec.heads):
        if family.kind == "real":
            values["real_noise"] = np.log(np.maximum(residual[family.outputs], 0.02))
        elif family.kind == "ordinal":
            values["ordinal_gap"] = np.asarray(family.priors()["ordinal_gap"].loc)
    return Start(values, spreads, scale, residual)
