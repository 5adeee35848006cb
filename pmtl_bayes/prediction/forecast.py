"""The posterior predictive distribution of every target, on the models' scale, in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln, softmax

from pmtl_bayes.arrays import Array, Head, Record
from pmtl_bayes.assembly import Predictor
from pmtl_bayes.inference.sampling import design_effect
from pmtl_bayes.models.families import Numeric, Survival, families, survival
from pmtl_bayes.prediction.margins import (
    GRID,
    HALVINGS,
    SCORES,
    ClassMargin,
    Margin,
    NumberMargin,
    TimeMargin,
)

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


@dataclass(frozen=True)
class Forecast(Record, tag="forecast"):
    """For each family, an array (n, its targets, ·) of its `summary`."""

    heads: tuple[Head, ...]
    parts: tuple[Array, ...]
    warps: dict[int, Array]  # by numeric target: see `NumberMargin`
    warped_means: bool = True  # models of format 2 or older predict the family's mean, before the warp

    @classmethod
    def of(cls, heads: tuple[Head, ...], predictor: Predictor) -> Forecast:
        return cls(heads, tuple(family.mix(family.summary(*predictor)) for family in families(heads)), {})

    @classmethod
    def base_rates(cls, heads: tuple[Head, ...], labels: Array, mass: Array) -> Forecast:
        """One row: what the labels alone predict."""
        return cls(heads, tuple(f.base(labels[:, f.targets], mass)[None] for f in families(heads)), {})

    def __len__(self) -> int:
        return len(self.parts[0])

    def take(self, index: Array | slice) -> Forecast:
        return replace(self, parts=tuple(part[index] for part in self.parts))

    def margins(self) -> list[Margin]:
        """By target."""
        margins: dict[int, Margin] = {}
        for family, part in zip(families(self.heads), self.parts, strict=True):
            for i, (t, head) in enumerate(zip(family.targets.tolist(), family.heads, strict=True)):
                summary = part[:, i].astype(float, copy=False)
                if isinstance(family, Numeric):
                    mean = None if self.warped_means else np.minimum(summary[:, 0], head.cap)
                    member = family.member(summary[:, 0], summary[:, 1], i)
                    margins[t] = NumberMargin(head, member, len(part), self.warps.get(t, GRID), mean=mean)
                elif isinstance(family, Survival):
                    margins[t] = TimeMargin(head, summary[:, : len(survival.cells(head)[0])])
                else:
                    margins[t] = ClassMargin(head, summary[:, : head.classes])
        return [margins[t] for t in range(len(self.heads))]

    def given(self, margins: Sequence[Margin]) -> Forecast:
        """The summaries of these conditional margins. A number's are moved as its normal score is."""
        parts = tuple(part.copy() for part in self.parts)
        for family, part in zip(families(self.heads), parts, strict=True):
            for i, masses in enumerate(margins[t].masses for t in family.targets):
                if isinstance(family, Numeric):
                    shift = masses @ SCORES
                    part[:, i, 0] += np.sqrt(part[:, i, 1]) * shift
                    part[:, i, 1] *= masses @ SCORES**2 - shift**2 + 0.005
                else:
                    part[:, i, : masses.shape[1]] = masses
        return replace(self, parts=parts)

    def values(self) -> list[Array]:
        return [margin.value() for margin in self.margins()]

    def recalibrated(self, labels: Array, groups: Array | None = None, mass: Array | None = None) -> Forecast:
        """With the warps that these labels, which the forecast has not seen, call for."""
        warps, mass = {}, np.ones(len(labels)) if mass is None else mass
        for t, margin in enumerate(self.margins()):
            if isinstance(margin, NumberMargin):
                known = ~np.isnan(labels[:, t])
                lower, upper = (end[known, None] for end in margin.member.span(np.nan_to_num(labels[:, t])))
                below = mass[known] @ ((GRID - lower) / np.maximum(upper - lower, 1e-12)).clip(0, 1)
                below[-1] = mass[known].sum()
                alike = design_effect(upper[:, 0], None if groups is None else groups[known])
                warps[t] = np.append(0, polya_tree(np.diff(below) / alike).cumsum())
        return replace(self, warps=warps)


def intervals(margins: Sequence[Margin], prob: float) -> dict[int, Array]:
    """(2, n) ends, for each target that has no classes."""
    return {t: m.interval(prob) for t, m in enumerate(margins) if isinstance(m, NumberMargin | TimeMargin)}


def log_densities(margins: Sequence[Margin], labels: Array) -> Array:
    """(n, T), NaN where the label is unknown."""
    density = [margin.log_density(y) for margin, y in zip(margins, np.nan_to_num(labels).T, strict=True)]
    return np.where(np.isnan(labels), np.nan, np.column_stack(density))
