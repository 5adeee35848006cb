"""A censored time, with competing causes and delayed entry.

The follow-up is cut into K intervals that hold about equal numbers of events. Over interval k, cause c has
the cumulative hazard

    log H_kc = life table_kc + baseline_kc + Σ_j (B_kj + level_cj + trend_cj · position_k) η_cj

Each cause has two outputs j, a risk of an early event and one of a late event, and B moves from the first to
the second, so effects may change with time. A row's distribution is then one over cells: an interval and a
cause, or no event in the follow-up. Within its interval an event is uniform. A censored label has the
probability of all that lies after it, and a late entry divides by the probability of surviving until then.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Head, Parameters, Tensor
from pmtl_bayes.models.families.base import IMPOSSIBLE, Classes, Family, Link, Prior

MOST_INTERVALS, STEPS = 16, 60  # a label is kept to a sixtieth of its interval
TIMES, CAUSES = 1024, 16  # the places in a label's code, which is exact in single precision


def steps_of(knots: tuple[float, ...], time: Array) -> Array:
    return np.interp(time, knots, STEPS * np.arange(len(knots)))


def time_of(knots: tuple[float, ...], steps: Array) -> Array:
    return np.interp(steps, STEPS * np.arange(len(knots)), knots)


def pack(knots: tuple[float, ...], time: Array, cause: Array, entry: Array) -> Array:
    """One number for a time, its cause (0 if censored) and the time of entry. The follow-up censors too."""
    cause = np.where(time > knots[-1], 0, cause)
    steps = steps_of(knots, time)
    end = np.where(cause > 0, np.ceil(steps - 1e-6).clip(1), steps.round())
    start = np.minimum(steps_of(knots, entry).round(), end - (cause > 0))
    return end + TIMES * (cause + CAUSES * start)


def unpack(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The step at which a row left, its cause, and the step at which it entered."""
    return labels % TIMES, labels // TIMES % CAUSES, labels // (TIMES * CAUSES)


def cells(head: Head) -> tuple[Array, Array]:
    """Each cell's interval and cause. The last is that of no event, with the cause 0."""
    count, causes = np.shape(head.hazards)
    return np.append(np.arange(count).repeat(causes), count), np.append(
        np.tile(1 + np.arange(causes), count), 0
    )


def evidence(interval: Array, cause: Array, labels: Tensor) -> tuple[Tensor, Tensor]:
    """On a last axis of cells: the share of each that agrees with a label, and that lies after its entry."""
    xp, (end, given, start) = labels.__array_namespace__(), unpack(labels[..., None])
    happened = (interval == (end - 1) // STEPS) & (cause == given)
    later, entered = (xp.clip(interval + 1 - step / STEPS, 0, 1) for step in (end, start))
    return xp.where(given > 0, happened, later), entered


def life_table(intervals: int, causes: int, labels: Array, mass: Array) -> Array:
    """(intervals, causes) log cumulative hazards: events over the time at risk."""
    end, cause, start = unpack(labels[:, None])
    k = np.arange(intervals)
    exposure = mass @ ((end / STEPS - k).clip(0, 1) - (start / STEPS - k).clip(0, 1))
    events = (mass[:, None] * ((end - 1) // STEPS == k)).T @ (cause == 1 + np.arange(causes))
    return np.log((events + 0.2) / (exposure[:, None] + 0.5))


def log_cells(log_hazards: Tensor) -> Tensor:
    """The log probability of each cell, from (..., intervals, causes) log cumulative hazards."""
    xp = log_hazards.__array_namespace__()
    log_hazards = xp.clip(log_hazards, -30, 3)
    total = xp.exp(log_hazards).sum(-1, keepdims=True)
    passed = xp.cumsum(total, -2)
    log_p = total - passed + xp.log(-xp.expm1(-total) / total) + log_hazards
    return xp.concatenate(
        [log_p.reshape(*log_p.shape[:-2], log_p.shape[-2] * log_p.shape[-1]), -passed[..., -1, :]], -1
    )


class EventTimes(NamedTuple):
    log_p: Tensor  # cells on the last axis
    interval: Array
    cause: Array

    def log_prob(self, y: Tensor) -> Tensor:
        """For an event, that of its whole interval."""
        xp = self.log_p.__array_namespace__()
        agreed, entered = (
            xp.log((share * xp.exp(self.log_p)).sum(-1) + 1e-30)
            for share in evidence(self.interval, self.cause, y)
        )
        return agreed - entered

    def quantile(self, level: Array) -> Array:
        cell = Classes(self.log_p).quantile(level)[..., None] == np.arange(self.log_p.shape[-1])
        interval, cause = ((cell * part).sum(-1) for part in (self.interval, self.cause))
        within = 1 + (level * 2**20).astype(int) % STEPS  # the level's later digits are uniform too
        return STEPS * interval + (cause > 0) * within + TIMES * cause


class Survival(Family):
    kind = "survival"

    @staticmethod
    def links(head: Head) -> tuple[Link, ...]:
        return tuple("hazard" for _ in range(2 * len(head.hazards[0])))

    @cached_property
    def _cells(self) -> Array:
        """(2, targets, most cells): `cells`, padded with that of no event."""
        each = [np.array(cells(head)) for head in self.heads]
        width = max(part.shape[1] for part in each)
        return np.stack([np.pad(part, ((0, 0), (0, width - part.shape[1])), "edge") for part in each], 1)

    def response(self, labels: Array) -> Array:
        """The share of the early knots, and of the late ones, by which each cause has struck.

        A censored row gets the life table's expectation of that, and a late entrant is credited with
        what it could not have had.
        """
        parts = []
        for head, y in zip(self.heads, labels.T, strict=True):
            (interval, cause), count = cells(head), len(head.hazards)
            spans = np.arange(-(-count // 2)), np.arange(count // 2, count)
            struck = np.stack([(interval[:, None] <= knots).mean(1) for knots in spans], 1)
            scores = np.hstack([struck * (cause[:, None] == c) for c in range(1, cause.max() + 1)])
            prior = np.exp(log_cells(np.array(head.hazards)))
            seen, entered = (w * prior @ scores / (w @ prior)[:, None] for w in evidence(interval, cause, y))
            parts.append((seen - entered + prior @ scores).clip(0, 1))
        return np.hstack(parts)

    def priors(self) -> dict[str, Prior]:
        count, causes = np.max([np.shape(head.hazards) for head in self.heads], 0).tolist()
        each = len(self.heads), causes
        return {
            "survival_baseline": Prior(0.0, 0.4, (*each, count), ("survival_target", "cause", "interval")),
            "survival_level": Prior(0.0, 0.2, (*each, 2), ("survival_target", "cause", "risk")),
            "survival_trend": Prior(0.0, 0.3, (*each, 2), ("survival_target", "cause", "risk")),
        }

    def _padded(self, parts: list[Tensor]) -> Tensor:
        xp, width = parts[0].__array_namespace__(), self._cells.shape[-1]
        pads = (xp.full((*p.shape[:-1], width - p.shape[-1]), IMPOSSIBLE, p.dtype) for p in parts)
        return xp.stack([xp.concatenate(pair, -1) for pair in zip(parts, pads, strict=True)], -2)

    def log_probabilities(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> Tensor:
        parts, shrink = [], self.shrink(variance)
        for i, (head, first) in enumerate(zip(self.heads, self.outputs, strict=True)):
            count, causes = np.shape(head.hazards)
            risks = eta[..., first : first + 2 * causes] * shrink[..., i, None]
            risks = risks.reshape(*risks.shape[:-1], causes, 2, 1)
            level, trend = (parameters[f"survival_{n}"][..., i, :causes, :, None] for n in ("level", "trend"))
            position = ((2 * np.arange(count) + 1) / count - 1).astype("float32")
            effects = 0.5 + level + (trend + np.float32([[-0.25], [0.25]])) * position
            moved = (risks * effects).sum(-2) + parameters["survival_baseline"][..., i, :causes, :count]
            parts.append(log_cells(np.float32(head.hazards) + moved.mT))
        return self._padded(parts)

    def distribution(self, eta: Tensor, variance: Tensor, parameters: Parameters) -> EventTimes:
        return EventTimes(self.log_probabilities(eta, variance, parameters), *self._cells)

    def base(self, labels: Array, mass: Array) -> Array:
        known = ~np.isnan(labels.T)
        tables = (
            life_table(len(head.hazards), len(head.hazards[0]), y[has], mass[has])
            for head, y, has in zip(self.heads, labels.T, known, strict=True)
        )
        return np.exp(self._padded([log_cells(table) for table in tables]))
