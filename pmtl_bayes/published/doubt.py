"""What is measured once the weights are fitted: how much is lost with each missing view, or with all."""

from dataclasses import dataclass

import numpy as np
import scipy

from pmtl_bayes.arrays import Array, Head, Record
from pmtl_bayes.models import embedding
from pmtl_bayes.models.gpmt import Batch, GpmtSpec, alone
from pmtl_bayes.models.graph import renormalised
from pmtl_bayes.models.likelihoods import Discrete, Family, Numeric, Parameters, families, owners
from pmtl_bayes.published.start import base_rates

ROWS = 2048
LOGISTIC = 8 / np.pi  # the variance of the normal that best stands in for logistic noise


def _numeric_blur(family: Numeric, eta: Array, own: Parameters, variance: Array, targets: int) -> Array:
    """The blur at which each target of a family has the given variance."""
    least, more = (family.moments(eta, np.full(targets, blur), own)[1] for blur in (0.0, 1.0))
    return np.maximum((variance - least) / (more - least), 0)


def _ordinal_base(family: Discrete, eta: Array, blur: Array, own: Parameters, labels: Array) -> None:
    """Move the family's `eta` and `blur` to where its labels are likeliest."""
    counts = (labels[:, family.targets, None] == np.arange(family.classes.max())).sum(0)

    def loss(point: Array) -> float:
        eta[family.outputs], blur[family.targets] = point.reshape(2, -1)
        return -(counts * family.log_probabilities(eta, blur, own)).sum() / len(labels)

    size = len(family.targets)
    start, bounds = np.r_[eta[family.outputs], np.zeros(size)], [(-30, 30)] * size + [(0, 100)] * size
    loss(scipy.optimize.minimize(loss, start, bounds=bounds, method="L-BFGS-B").x)


def _noise(family: Family, own: Parameters) -> Array | float:
    """The variance of the heads' own noise, on the scale of η."""
    if family.kind == "real":
        return own["real_noise"] ** 2
    return own["count_dispersion"] if family.kind == "count" else LOGISTIC


@dataclass(frozen=True)
class Doubt(Record, tag="doubt"):
    """η from all the views would be Σ δ_i η_i, and a row has Σ δ'_i η_i, with δ' renormalised.

    Their difference has the variance -½ Σ a_i a_j D_ij, where a = δ - δ' and D_ij is the mean squared
    difference between η_i and η_j. The heads were fitted on partial rows, and already allow for the usual
    amount of it: a row's blur is what it has beyond that.
    """

    delta: Array  # (m,)
    disagreement: Array  # (m, m, T): D, over the variance of the head's noise
    usual: Array  # (T,)
    base_eta: Array  # (C,) for a row with no view
    base_blur: Array  # (T,)
    profile: Array  # (U,) each cell's share of its view's noise variance, with a mean of 1 in each view

    @classmethod
    def of(cls, spec: GpmtSpec, draws: Parameters, sample: Batch, labels: Array) -> Doubt:
        """From a few posterior draws and some of the training rows."""
        m, owner, view = len(spec.ranks), owners(spec.heads), embedding.view_of(spec.widths)
        data = sample._replace(
            inputs=sample.inputs[:, :ROWS], present=sample.present[:ROWS], cells=sample.cells[:ROWS]
        )
        mean = {name: value.mean(0) for name, value in draws.items()}  # of use where the site is identified
        etas, proposals = np.zeros((m, len(data.cells), len(owner)), "float32"), np.zeros_like(data.cells)
        weights, count = embedding.source_weights(mean["delta"], data.present).mT, len(draws["delta"])
        for s in range(count):
            one = {name: value[s] for name, value in draws.items() if name != "absence"}
            etas += (alone(spec, one, data) - one["intercept"]) / count
            each = embedding.by_view(data.inputs, one["forward"], spec.ranks)
            for j in range(m):
                proposals[:, view == j] += (
                    embedding.pooled(each, weights[..., j].T) @ one["backward"][:, view == j]
                )
        seen = sample.seen[:ROWS] * weights.sum(0)[:, view]
        errors = ((seen * (proposals / count - data.cells) ** 2).sum(0) + 1) / (seen.sum(0) + 1)
        profile = errors / (np.bincount(view, errors) / spec.widths)[view]

        # Views that few rows share are taken to vary independently.
        has = data.present
        variance = (has.T[..., None] * etas**2).sum(1) / np.maximum(has.sum(0), 1)[:, None]
        squares = np.array(
            [np.einsum("nj,jnc->jc", has * has[:, [i]], (etas - etas[i]) ** 2) for i in range(m)]
        )
        apart = (squares + (variance + variance[:, None]) * (1 - np.eye(m))[..., None]) / (has.T @ has + 1)[
            ..., None
        ]
        apart = np.add.reduceat(apart, np.searchsorted(owner, np.arange(len(spec.heads))), -1) / np.bincount(
            owner
        )
        for family in families(spec.heads):
            apart[..., family.targets] /= _noise(family, mean)
        fresh = cls(
            mean["delta"], apart, np.zeros(len(spec.heads)), *_base(spec.heads, mean, labels), profile
        )
        usual = fresh.blur(has[has.any(1)]).mean(0)
        return cls(fresh.delta, apart, usual, fresh.base_eta, fresh.base_blur, profile)

    def blur(self, present: Array) -> Array:
        """(n, T), from the (n, m) views that rows have."""
        patterns, which = np.unique(present > 0, axis=0, return_inverse=True)
        gap = self.delta.astype(float) - renormalised(self.delta.astype(float), patterns)
        pairs = (gap[:, :, None] * gap[:, None]).reshape(len(gap), gap.shape[1] ** 2)
        left = np.maximum(-0.5 * pairs @ self.disagreement.reshape(pairs.shape[1], -1), 0)
        blur = np.maximum((1 + left) / (1 + self.usual) - 1, 0)
        return np.where(patterns.any(1, keepdims=True), blur, self.base_blur)[which]


def _base(heads: tuple[Head, ...], own: Parameters, labels: Array) -> tuple[Array, Array]:
    """The η and the blur at which the heads give the labels' own distribution."""
    eta, blur = base_rates(heads, labels)[0].astype(float), np.zeros(len(heads))
    for family in families(heads):
        if isinstance(family, Numeric):
            values = np.ma.masked_invalid(labels[:, family.targets])
            if family.kind == "real":
                eta[family.outputs] = values.mean(0).filled(0)
            blur[family.targets] = _numeric_blur(family, eta, own, values.var(0).filled(1), len(heads))
        elif family.kind == "ordinal" and isinstance(family, Discrete):
            _ordinal_base(family, eta, blur, own, labels)
    return eta, blur
