"""The posterior predictive distribution of every target, on the models' scale, in NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import betaln, softmax, xlogy

from pmtl_bayes.arrays import Array, Head, Record
from pmtl_bayes.assembly import Predictor
from pmtl_bayes.models.likelihoods import Discrete, Family, Numeric, families
from pmtl_bayes.stacked.sampling import design_effect

STEPS = 32  # the most counts that `count_quantiles` steps through
HALVINGS = 6
GRID = np.linspace(0, 1, 2**HALVINGS + 1)  # where a numeric target's distribution function is recalibrated
TRUSTS = np.geomspace(2, 2e4, 9)[:, None, None]  # labels' worth of belief that a halving is even


def polya_tree(counts: Array) -> Array:
    """The posterior mean share of each bin of `GRID`. The data say how uneven each depth of halving is."""
    shares = np.ones(1)
    for depth in range(HALVINGS):
        halves = TRUSTS + counts.reshape(2**depth, 2, -1).sum(-1)
        evidence = (betaln(halves[..., 0], halves[..., 1]) - betaln(TRUSTS, TRUSTS)[..., 0]).sum(1)
        split = np.tensordot(softmax(evidence), halves / halves.sum(-1, keepdims=True), 1)
        shares = (shares[:, None] * split).ravel()
    return shares


def count_quantiles(member: Any, levels: Array) -> Array:
    """`member.ppf` of (draws, n) levels. Small counts are quicker to find by stepping along the rows' F."""
    levels = np.broadcast_arrays(levels, *member.args)[0]
    found, steps = np.zeros(levels.shape), min(len(levels) // 2, STEPS)
    for count in range(steps):
        found += levels > member.cdf(count)
    draw, row = np.nonzero(found == steps)
    found[draw, row] = member.dist.ppf(levels[draw, row], *(each[row] for each in member.args))
    return found


def summaries(family: Family, predictor: Predictor) -> Array:
    """For each draw, the class probabilities or else the mean and variance, on the last axis."""
    if isinstance(family, Discrete):
        return np.exp(family.log_probabilities(*predictor))
    assert isinstance(family, Numeric)
    return np.stack(np.broadcast_arrays(*family.moments(*predictor)), axis=-1)


def mix(family: Family, parts: Array) -> Array:
    """The summary of an equal mixture over the first axis."""
    mixed = parts.mean(0)
    if isinstance(family, Numeric):
        mixed[..., 1] += parts[..., 0].var(0)
    return mixed


def entropy(family: Family, part: Array) -> Array:
    """In nats; for a number, that of the normal with its variance, up to a constant."""
    return -xlogy(part, part).sum(-1) if isinstance(family, Discrete) else np.log(part[..., 1] + 1e-300) / 2


@dataclass(frozen=True)
class Forecast(Record, tag="forecast"):
    """For each family an array (n, its targets, ·) of `summaries`.

    A numeric target's distribution function F, the family's own with those moments, is passed through its
    `warp`: the distribution of F(y) on held-out rows. That takes in skew, heavy tails and heaped values.
    """

    heads: tuple[Head, ...]
    parts: tuple[Array, ...]
    warps: dict[int, Array]  # by target, on `GRID`

    @classmethod
    def of(cls, heads: tuple[Head, ...], predictor: Predictor) -> Forecast:
        return cls(heads, tuple(mix(family, summaries(family, predictor)) for family in families(heads)), {})

    @classmethod
    def base_rates(cls, heads: tuple[Head, ...], labels: Array) -> Forecast:
        """One row: what the labels alone predict."""
        parts = []
        for family in families(heads):
            own = labels[:, family.targets]
            if isinstance(family, Discrete):
                level = np.arange(family.classes.max())
                counts = np.stack([(own == k).sum(0) for k in level], 1) + 0.5 * (
                    level < family.classes[:, None]
                )
                parts.append((counts / counts.sum(1, keepdims=True))[None])
            else:
                known = np.ma.masked_invalid(own)
                moments = known.mean(0).filled(0) + 1e-9, known.var(0).filled(1) + 1e-9
                parts.append(np.stack(moments, axis=1)[None])
        return cls(heads, tuple(parts), {})

    def by_target(self) -> Iterator[tuple[int, Family, Array]]:
        for family, part in zip(families(self.heads), self.parts, strict=True):
            yield from ((t, family, part[:, i]) for i, t in enumerate(family.targets.tolist()))

    def numeric(self) -> Iterator[tuple[int, Any]]:
        """The real and count targets, each with its family's distribution."""
        return (
            (t, family.member(*part.T)) for t, family, part in self.by_target() if isinstance(family, Numeric)
        )

    def values(self) -> dict[int, Array]:
        """By target: (n, classes) probabilities, or (n,) means."""
        return {
            t: part if isinstance(family, Discrete) else np.minimum(part[:, 0], self.heads[t].cap)
            for t, family, part in self.by_target()
        }

    def _span(self, t: int, member: Any, y: Array) -> tuple[Array, Array]:
        """F just below y, and at y."""
        upper = np.where(y >= self.heads[t].cap, 1, member.cdf(y))
        return (member.cdf(y - 1) if self.heads[t].kind == "count" else upper), upper

    def _quantile(self, t: int, member: Any, level: Array) -> Array:
        level = np.interp(level, self.warps.get(t, GRID), GRID).clip(1e-12, 1 - 1e-12)
        found = count_quantiles(member, level) if self.heads[t].kind == "count" else member.ppf(level)
        return np.minimum(found, self.heads[t].cap)

    def recalibrated(self, labels: Array, groups: Array | None = None) -> Forecast:
        """With the warps that these labels, which the forecast has not seen, call for."""
        warps = {}
        for t, member in self.numeric():
            known = ~np.isnan(labels[:, t])
            lower, upper = (end[known, None] for end in self._span(t, member, labels[:, t]))
            below = ((GRID - lower) / np.maximum(upper - lower, 1e-12)).clip(0, 1).sum(0)
            below[-1] = known.sum()
            alike = design_effect(upper[:, 0], None if groups is None else groups[known])
            warps[t] = np.append(0, polya_tree(np.diff(below) / alike).cumsum())
        return replace(self, warps=warps)

    def intervals(self, prob: float) -> tuple[dict[int, Array], dict[int, Array]]:
        """Lower and upper ends by target: central for a real target, and the shortest found for a count."""
        lower, upper = {}, {}
        for t, member in self.numeric():
            shares = np.array([0.5, 0, 0.2, 0.35, 1] if self.heads[t].kind == "count" else [0.5])
            tails = (1 - prob) * shares[:, None]
            ends = np.stack([self._quantile(t, member, tails), self._quantile(t, member, tails + prob)])
            lower[t], upper[t] = np.take_along_axis(ends, (ends[1] - ends[0]).argmin(0)[None, None], 1)[:, 0]
        return lower, upper

    def log_density(self, labels: Array) -> Array:
        """(n, T), NaN where the label is unknown."""
        density, y = np.empty(labels.shape), np.nan_to_num(labels)
        for t, family, part in self.by_target():
            if isinstance(family, Discrete):
                density[:, t] = np.log(np.maximum(part[np.arange(len(y)), y[:, t].astype(int)], 1e-300))
        for t, member in self.numeric():
            warp, (lower, upper) = self.warps.get(t, GRID), self._span(t, member, y[:, t])
            slope = (np.diff(warp) / np.diff(GRID))[np.searchsorted(GRID[1:-1], upper)]
            if self.heads[t].kind == "count":
                mass = np.interp(upper, GRID, warp) - np.interp(lower, GRID, warp)
                tail = np.log(slope) + member.logpmf(y[:, t])  # where differences of F have lost their digits
                density[:, t] = np.where(mass > 1e-10, np.log(np.maximum(mass, 1e-10)), tail)
            else:
                density[:, t] = np.log(slope) + member.logpdf(y[:, t])
        return np.where(np.isnan(labels), np.nan, density)

    def sample(self, draws: int, rng: np.random.Generator) -> Array:
        """(draws, n, T). Given a row, the targets are drawn independently."""
        values = rng.random((draws, len(self.parts[0]), len(self.heads)))
        for t, family, part in self.by_target():
            if isinstance(family, Discrete):
                edges = part[:, : self.heads[t].classes - 1].cumsum(1)
                values[..., t] = sum(values[..., t] > edge for edge in edges.T)
        for t, member in self.numeric():
            values[..., t] = self._quantile(t, member, values[..., t])
        return values
