"""The targets' joint distribution given a row: a chain of steps, each a tilt of one target's margin.

    p(y | x) = Π_t p_t(y_t | y_<t, x),      p_t(c | y_<t, x) ∝ exp(a_tc(x) + s_t(c)ᵀ Σ_{u<t} W_tu s_u(y_u))

Every target is cut into classes, and s_t(c) are a class's scores. A few products of two earlier
scores join the sum, for rules such as "only if both". The offsets a are solved for, row by row,
so that each step has the margin that was predicted for it. So W carries only how targets go together, and
joining them changes no prediction. No one order of the targets suits every rule, so chains of two orders are
mixed.

Sums over unknown labels are taken by a discrete particle filter (Fearnhead and Clifford, 2003). It is exact
for as long as the combinations of classes number no more than its particles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pmtl_bayes.arrays import Array, Record

PARTICLES, BLIND = 64, 32  # of a filter that meets evidence, and of the one before it that finds the offsets
TOLERANCE, NEWTON_STEPS, LONGEST = 5e-4, 30, 3.0  # for the offsets
SLACK = (
    0.05  # the probability by which a margin gives way, for each unit that its offset leaves the fitted one
)


class Step(NamedTuple):
    """One target in some rows."""

    masses: Array  # (n, classes): its margin
    scores: Array  # (classes, F)
    evidence: Array  # (n, classes)


class Filtered(NamedTuple):
    masses: list[Array]  # each target's classes, given the evidence
    classes: Array  # (n, particles, targets)
    weights: Array  # (n, particles), which sum to 1
    log_evidence: Array  # (n,)


def context(step: Step, means: Array) -> Array:
    """What the fitted offsets are linear in: a constant, the margin's own logits, and earlier mean scores."""
    logits = np.log(step.masses + 1e-6) @ np.linalg.pinv(step.scores - step.scores.mean(0)).T
    return np.hstack([np.ones((len(means), 1)), logits, means])


def inputs(scores: Array, means: Array, products: Array) -> Array:
    """What earlier labels tilt a step through: their scores and (2, ·) `products`, less the means'."""
    first, second = products
    crossed = scores[..., first] * scores[..., second] - means[..., first] * means[..., second]
    return np.concatenate([scores - means, crossed], -1, dtype="float32")


def solve_offsets(kernel: Array, weights: Array, masses: Array) -> Array:
    """(n, classes) factors on a (n, particles, classes) kernel, under which its rows average to the masses.

    Each iteration takes Sinkhorn's direction and Newton's length. Where hard constraints and the margins
    conflict, `SLACK` keeps the offsets finite.
    """
    offsets, active, weights = np.zeros_like(masses), np.arange(len(masses)), weights[:, None]
    slack = SLACK * np.minimum(1, 20 * masses)
    for _ in range(NEWTON_STEPS):
        factors = np.exp(now := offsets[active])
        total = (kernel @ factors[..., None]).mT + 1e-300
        margin = factors * (weights / total @ kernel)[:, 0]
        error = masses[active] - margin - slack[active] * now
        direction = error / (np.maximum(margin, masses[active] / 3) + slack[active] + 1e-300)
        between = (weights * ((kernel @ (factors * direction)[..., None]).mT / total) ** 2).sum((1, 2))
        length = (error * direction).sum(1) / (
            ((margin + slack[active]) * direction**2).sum(1) - between + 1e-300
        )
        going = np.abs(error).max(1) > TOLERANCE
        offsets[active] += (going * np.minimum(length, LONGEST / (np.ptp(direction, 1) + 1e-300)))[
            :, None
        ] * direction
        if not going.all():
            active, kernel, weights = active[going], kernel[going], weights[going]
        if not len(active):
            break
    return np.exp(offsets)


def resample(weights: Array, most: int, rng: np.random.Generator, shared: bool) -> tuple[Array, Array, Array]:
    """At most `most` of each row's candidates, their new weights, and the weight where thinning began.

    Heavier candidates are kept as they are. With `shared` random numbers, no row depends on its batch.
    """
    (n, count), needed = weights.shape, int((weights > 0).sum(1).max())
    jitter = rng.random(most if shared else (n, most))
    if needed <= most:
        kept = np.argsort(weights == 0, 1, kind="stable")[:, :needed]
        return kept, np.take_along_axis(weights, kept, 1), np.zeros(n)
    rest = np.sort(weights, 1).cumsum(1)[:, : -most - 1 : -1]
    least = (rest / (most - np.arange(most))).min(1, keepdims=True) * (
        (weights > 0).sum(1, keepdims=True) > most
    )
    order = np.argsort(weights <= least, 1, kind="stable")
    weights = np.take_along_axis(weights, order, 1)
    edges, start = np.minimum(weights / (least + 1e-300), 1).cumsum(1), (most + 1) * np.arange(n)[:, None]
    place = (edges + start).ravel().searchsorted(start + np.arange(most) + jitter) - count * np.arange(n)[
        :, None
    ]
    place = place.clip(0, count - 1)
    return (
        np.take_along_axis(order, place, 1),
        np.maximum(np.take_along_axis(weights, place, 1), least),
        least[:, 0],
    )


@dataclass(frozen=True)
class Chain(Record, tag="chain"):
    """Some targets that depend on each other."""

    targets: tuple[int, ...]
    weights: tuple[Array, ...]  # for each step: on its `inputs`, and then on its `context`
    products: tuple[Array, ...]

    def filter(
        self, steps: Sequence[Step], particles: int = PARTICLES, rng: np.random.Generator | None = None
    ) -> Filtered:
        """Condition on the evidence. Without `rng`, the answer is the same each time."""
        if any((step.evidence < 1).any() for step in steps):
            blind = [step._replace(evidence=np.ones_like(step.evidence)) for step in steps]
            return self._forward(steps, self._forward(blind, None, BLIND, None)[1], particles, rng)[0]
        return self._forward(steps, None, particles, rng)[0]

    def _forward(
        self,
        steps: Sequence[Step],
        offsets: list[Array] | None,
        particles: int,
        rng: np.random.Generator | None,
    ) -> tuple[Filtered, list[Array]]:
        n, solved, seen, kept, thinned = len(steps[0].masses), [], [], [], []
        rows, weights, classes = np.arange(n)[:, None], np.ones((n, 1)), np.zeros((n, 1, 0), np.int16)
        scores, means, log_evidence = np.zeros((n, 1, 0), "float32"), np.zeros((n, 0)), np.zeros(n)
        for t, (step, fitted, products) in enumerate(zip(steps, self.weights, self.products, strict=True)):
            drive, level = np.vsplit(fitted, [means.shape[1] + products.shape[1]])
            logits = (
                inputs(scores, np.float32(means[:, None]), products) @ drive
                + (context(step, means) @ level)[:, None]
            ) @ step.scores.T
            kernel = np.exp(logits - logits.max(2, keepdims=True)) * step.masses[:, None] + 1e-200
            solved.append(solve_offsets(kernel, weights, step.masses) if offsets is None else offsets[t])
            kernel *= solved[t][:, None]
            joint = (
                kernel
                * (weights[..., None] / (kernel @ np.ones((kernel.shape[2], 1))))
                * step.evidence[:, None]
            )
            joint /= (total := joint.sum((1, 2), keepdims=True))
            log_evidence += np.log(total.ravel())
            chosen, weights, least = resample(
                joint.reshape(n, -1), particles, rng or np.random.default_rng(t), rng is None
            )
            parent, chosen = np.divmod(chosen, joint.shape[2])
            seen.append(joint.sum(1))
            if offsets is None:  # thinning must not move the margin
                weights *= (seen[t] / (_tally(chosen, weights, joint.shape[2]) + 1e-300))[rows, chosen]
            weights /= weights.sum(1, keepdims=True)
            kept.append(_tally(chosen, weights, joint.shape[2]))
            thinned.append(least)
            means = np.hstack([means, step.masses @ step.scores])
            classes = np.concatenate([classes[rows, parent], chosen[..., None]], 2, dtype=np.int16)
            scores = np.concatenate([scores[rows, parent], step.scores[chosen]], 2, dtype="float32")
        masses = []
        for t, (before, after) in enumerate(zip(seen, kept, strict=True)):
            # Later evidence acts through a likelihood ratio, which is smoothed as far as it was thinned.
            coarseness = np.max(thinned[t:], 0)[:, None] + 1e-200
            smoothed = (
                before
                * (_tally(classes[..., t], weights, before.shape[1]) + coarseness)
                / (after + coarseness)
            )
            masses.append(smoothed / smoothed.sum(1, keepdims=True))
        return Filtered(masses, classes, weights, log_evidence), solved


def mixture(
    chains: Sequence[Chain], steps: Sequence[Step], particles: int, rng: np.random.Generator | None = None
) -> Filtered:
    """Filter an even mixture of chains, which take the first one's targets in different orders."""
    orders = [[chains[0].targets.index(t) for t in chain.targets] for chain in chains]
    parts = [
        c.filter([steps[i] for i in order], particles, rng) for c, order in zip(chains, orders, strict=True)
    ]
    evidence, back = np.array([part.log_evidence for part in parts]), np.argsort(orders)
    each = list(zip(softmax(evidence, 0)[..., None], parts, back, strict=True))
    return Filtered(
        [sum(share * part.masses[order[t]] for share, part, order in each) for t in range(len(steps))],
        np.concatenate([part.classes[..., order] for _, part, order in each], 1),
        np.hstack([share * part.weights for share, part, _ in each]),
        logsumexp(evidence, 0, 1 / len(chains)),
    )


def _tally(classes: Array, weights: Array, count: int) -> Array:
    places = classes + count * np.arange(len(classes))[:, None]
    return np.bincount(places.ravel(), weights.ravel(), count * len(classes)).reshape(-1, count)
