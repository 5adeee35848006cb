"""Newton boosting of `models.trees`, with every output and every fold grown at once.

Each fold's trees learn from the other folds, so every training row has a held-out prediction, and each
output stops when that no longer improves. The fitted forest is the mean over folds.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from pmtl_bayes.arrays import Array
from pmtl_bayes.data.privacy import FEWEST_PEOPLE, order_means
from pmtl_bayes.inference.laplace import link_loss, link_terms
from pmtl_bayes.models.trees import Forest, descend
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.runtime.progress import track

ROUNDS = 200
PATIENCE = 10
CATCH_UP = 3.0  # what is still to gain, at most, over the gain of the last `PATIENCE` rounds
COLUMNS = 24, 96  # candidates for one round's splits: a third of the columns, within these limits
PIECE = 100_000  # trees times rows, at least, for one thread
FEWEST_FURTHER, CHUNK = 25_000, 200_000  # rows that `boost_once` needs, and that it takes at once, at most
ROWS_PER_ROUND, FULL_RATE, MOST_ROUNDS = 500, 200, 300  # past the second, the rate falls with the rounds
LEVELS = 256  # quantiles of a column


class Growth(NamedTuple):
    depth: int = 4
    rate: float = 0.2
    sample: int = 600  # rows that choose a tree's splits; all rows then set its leaves
    prior: float = 2.0  # a leaf's prior precision
    bins: int = 32  # that each round merges a column's levels into, at a random offset
    fewest: int = FEWEST_PEOPLE  # rows in a leaf, or it adds nothing
    least_gain: float = 4.0  # in held-out nats, or an output's trees are chance, and are dropped


def quantise(x: Array) -> tuple[Array, Array]:
    """Each cell's level, (columns, n), and the thresholds between levels, each a mean of ten rows' values."""
    ordered = np.sort(x.T, axis=1)
    levels, thresholds = np.empty(ordered.shape, np.uint8), np.full((len(ordered), LEVELS), np.inf, "float32")
    for j, values in enumerate(ordered):
        lower = np.unique(values[np.linspace(0, len(x) - 1, LEVELS, dtype=int)[:-1]])
        above = np.searchsorted(values, lower[lower < values[-1]], side="right")
        ends = (order_means(values[None], above + step, len(x)) for step in (-3, 2))
        cuts = np.unique(np.float32(np.add(*ends) / 2))
        stretch = LEVELS // (len(cuts) + 1)  # few values lie far apart, so that no bin merges them
        levels[j] = np.searchsorted(cuts, x[:, j]) * stretch
        thresholds[j, : len(cuts) * stretch] = np.repeat(cuts, stretch)
    return levels, thresholds


class Lots(NamedTuple):
    """What is drawn for a round, and shared by all its trees."""

    candidates: Array  # columns
    offset: Array  # of each one's bins
    tickets: Array  # (n,) uniform: a row is sampled where its chance is greater

    @classmethod
    def draw(cls, use: Array, n: int, bins: int, rng: np.random.Generator) -> Lots:
        offered = min(int(np.clip(len(use) // 3, *COLUMNS)), -(-len(use) * 2 // 3))
        candidates = np.argsort(-np.log(use) - rng.gumbel(size=len(use)))[:offered]
        return cls(candidates, rng.integers(LEVELS // bins, size=offered), np.array(rng.random(n), "float32"))

    def learn(self, use: Array, column: Array) -> None:
        """Offer the columns that were split on more often."""
        chosen = (
            np.bincount(column.ravel(), minlength=len(use))[self.candidates]
            * len(self.candidates)
            / column.size
        )
        use[self.candidates] = 0.7 * use[self.candidates] + 0.3 * (0.3 + chosen)


def _paired(slope: Array, curvature: Array) -> Array:
    """As the two parts of complex numbers, so that one pass adds up both."""
    terms = np.empty(slope.shape, np.complex64)
    terms.real, terms.imag = slope, curvature
    return terms


def grow(levels: Array, lots: Lots, slope: Array, curvature: Array, growth: Growth) -> tuple[Array, Array]:
    """The splits (column, level) of a tree for each row of `slope` and `curvature`, both (trees, n)."""
    candidates, offset, tickets = lots
    trees, width, bins, merge = len(slope), len(candidates), growth.bins + 1, LEVELS // growth.bins
    urgency = np.abs(slope) + curvature
    chance = np.minimum(urgency * (growth.sample / (urgency.sum(1, keepdims=True) + 1e-9)), 0.8)
    picked = np.flatnonzero(tickets < chance)
    tree, row = np.divmod(picked, slope.shape[1])
    terms = _paired(*(term.take(picked) / chance.take(picked) for term in (slope, curvature)))
    binned = ((levels[candidates] + offset.astype(np.uint16)[:, None]) // merge).astype(np.uint8).take(row, 1)
    node, columns, cuts = tree, [], []
    below: Array = np.zeros(0)
    for depth in range(growth.depth):
        # Only right children are counted: a left child's histogram is its parent's less its sibling's.
        right = np.flatnonzero(node & 1) if depth else np.arange(len(node))
        counted = np.zeros((width, trees << max(depth - 1, 0), bins), np.complex64)
        first, some = (node[right] >> bool(depth)) * bins, terms[right]
        for histogram, cells in zip(counted.reshape(width, -1), binned.take(right, 1), strict=True):
            np.add.at(histogram, first + cells, some)
        np.cumsum(counted, axis=2, out=counted)
        counted = counted.swapaxes(0, 1)
        below = np.stack([below - counted, counted], axis=1).reshape(-1, width, bins) if depth else counted
        above = below[..., -1:] - below
        gain = below.real**2 / (below.imag + growth.prior) + above.real**2 / (above.imag + growth.prior)
        column, cut = np.divmod(gain.reshape(len(gain), -1).argmax(1), bins)
        node = 2 * node + (binned.take((column * len(node))[node] + np.arange(len(node))) > cut[node])
        columns.append(candidates[column].reshape(trees, -1))
        cuts.append(np.minimum((cut + 1) * merge - offset[column] - 1, LEVELS - 1).reshape(trees, -1))
    return np.hstack(columns), np.hstack(cuts)


def leaves(levels: Array, column: Array, cut: Array) -> Array:
    """See `descend`."""
    return descend(np.packbits(levels[column.T] > cut.T[..., None].astype(np.uint8), axis=2), levels.shape[1])


def add_trees(levels: Array, lots: Lots, growth: Growth, trees: tuple[Array, ...]) -> tuple[Array, ...]:
    """Add a tree to each row of `eta`, (trees, n), in place. Returns their columns, cuts and leaves."""
    eta, y, logistic, share = trees
    slope, curvature = (term * share for term in link_terms(eta, y, logistic))
    column, cut = grow(levels, lots, slope, curvature, growth)
    leaf = leaves(levels, column, cut)
    sums, terms = np.zeros(len(eta) << growth.depth, np.complex64), _paired(slope, curvature)
    np.add.at(sums, leaf.ravel(), terms.ravel())
    value = growth.rate * (sums.real / (sums.imag + growth.prior)).clip(-4, 4)
    value *= np.bincount(leaf[share > 0], minlength=len(value)) >= growth.fewest
    eta += value.take(leaf)
    return column, cut, value.reshape(len(eta), -1)


def promise(levels: Array, slope: Array) -> Array:
    """How often each column is offered at first: more if its ranks go with the slope of some output."""
    x = levels[:, :5000] - levels[:, :5000].mean(1, keepdims=True, dtype="float32")
    squares = (x @ slope[:, :5000].T) ** 2 / (x**2 @ slope[:, :5000].T ** 2 + 1e-9)
    return np.clip(squares.max(1) / 8, 1, 1 + len(levels) / 25).astype(float)


def add_round(
    levels: Array, use: Array, growth: Growth, trees: tuple[Array, ...], rng: np.random.Generator
) -> tuple[Array, ...]:
    """`add_trees` in pieces, which bound its memory and may take a thread each. No tree depends on them."""
    eta, lots = trees[0], Lots.draw(use, levels.shape[1], growth.bins, rng)
    pieces = min(2 ** int(np.log2(max(eta.size // PIECE, 1))), len(eta))
    parts = zip(*(np.array_split(array, pieces) for array in trees), strict=True)
    added = each(partial(add_trees, levels, lots, growth), parts)
    column, cut, value = map(np.concatenate, zip(*added, strict=True))
    lots.learn(use, column)
    return column, cut, value


def boost(
    x: Array,
    y: Array,
    start: Array,
    rival: Array,
    logistic: Array,
    fold: Array,
    mass: Array,
    growth: Growth,
    rng: np.random.Generator,
    progress: bool = False,
) -> tuple[Forest, Array]:
    """Boost from `start`, which broadcasts against `y`; `y` is (n, C) with NaN for unknown.

    Returns the forest, and what it adds to each training row, held out. An output stops once it gains too
    slowly to catch up with `rival`, which is another model's held-out η, (n, C).
    """
    levels, thresholds = quantise(x)
    (n, outputs), count = y.shape, fold.max() + 1
    known = (~np.isnan(y.T) * mass).astype("float32")
    y, start = np.nan_to_num(y.T), np.broadcast_to(np.float32(start), (n, outputs)).T.copy()
    slope, curvature = link_terms(start, y, logistic[:, None])
    known *= ((known * curvature).sum(1) / ((known * slope**2).sum(1) + 1e-9)).clip(0, 25)[:, None]
    taught, held = fold != np.arange(count)[:, None], fold * n + np.arange(n)
    eta = np.repeat(start[:, None], count, axis=1).astype("float32")
    best, best_loss, kept = start.copy(), np.full(outputs, np.inf), np.zeros(outputs, int)
    active, grown, use = np.arange(outputs), [], promise(levels, known * slope)
    goal, losses = (link_loss(rival.T, y, logistic[:, None]) * known).sum(1, dtype=float), []
    for round_ in track(range(ROUNDS + 1), "trees", progress):
        out = eta.reshape(len(active), -1).take(held, axis=1)
        loss = (link_loss(out, y[active], logistic[active, None]) * known[active]).sum(1, dtype=float)
        better = loss < best_loss[active] - 0.02
        improved = active[better]
        best[improved], best_loss[improved], kept[improved] = out[better], loss[better], round_
        losses.append(best_loss.copy())
        gained = losses[-1 - PATIENCE] - best_loss if round_ >= PATIENCE else np.inf
        going = (CATCH_UP * gained > np.maximum(best_loss - goal, 0))[active]
        active, eta = active[going], eta[going]
        if not len(active) or round_ == ROUNDS:
            break
        owner, share = np.repeat(active, count), (known[active, None] * taught).reshape(-1, n)
        trees = eta.reshape(-1, n), y[owner], logistic[owner, None], share
        column, cut, value = add_round(levels, use, growth, trees, rng)
        grown.append((column, thresholds[column, cut], value / count, owner, np.full_like(owner, round_)))
    column, threshold, value, owner, age = (np.concatenate(part) for part in zip(*grown, strict=True))
    kept[losses[0] - best_loss < growth.least_gain] = 0
    order = np.flatnonzero(age < kept[owner])
    order = order[np.argsort(owner[order], kind="stable")]
    forest = Forest(column[order].astype("int16"), threshold[order], value[order], owner[order])
    return forest, (best - start).T * (kept > 0)


def boost_once(
    sample: Array,
    batches: Iterable[tuple[Array, Array, Array]],
    logistic: Array,
    growth: Growth,
    rng: np.random.Generator,
) -> Forest | None:
    """Boost in one pass over many rows, which come as batches of x, y and weights. `sample` sets the levels.

    No row is held out: the rounds are few for the rows, and move on from one shuffled chunk to the next. The
    trees start from the rows' own mean, since the sample has taken the rarer rows. Too few rows give None.

    The noise in the leaves adds up over the rounds, so the steps shrink as those grow.
    """
    thresholds, parts = quantise(sample)[1], []
    for x, y, mass in batches:
        parts.append(
            (np.array(list(map(np.searchsorted, thresholds, x.T, strict=True)), np.uint8).T, y, mass)
        )
    if sum(len(y) for _, y, _ in parts) < FEWEST_FURTHER:
        return None
    levels, y, mass = (np.concatenate(part) for part in zip(*parts, strict=True))
    parts.clear()
    mean = (mass @ np.nan_to_num(y) + 0.5 * logistic) / (mass @ ~np.isnan(y) + 1)
    start = np.where(logistic, logit(mean.clip(1e-9, 1 - 1e-9)), mean)
    chunks, outputs = np.array_split(rng.permutation(len(y)), len(y) // CHUNK + 2), y.shape[1]
    rounds, use = -(-min(len(y) // ROWS_PER_ROUND, MOST_ROUNDS) // len(chunks)), np.ones(len(thresholds))
    growth = growth._replace(rate=growth.rate * min(FULL_RATE / (rounds * len(chunks)), 1) ** 0.5)
    grown: list[tuple[Array, ...]] = []
    for k, rows in enumerate(chunks):
        x, labels = np.ascontiguousarray(levels[rows].T), np.nan_to_num(y[rows].T)
        share = np.float32(~np.isnan(y[rows].T) * mass[rows] / mass.mean())
        eta = np.repeat(np.float32(start)[:, None], len(rows), 1)
        for column, cut, value in grown:
            for c in range(outputs):
                eta[c] += value[c].take(leaves(x, column[[c]], cut[[c]])[0])
        slowed = growth._replace(rate=growth.rate * (1.3 - (k + 1) / len(chunks)))
        grown += [
            add_round(x, use, slowed, (eta, labels, logistic[:, None], share), rng) for _ in range(rounds)
        ]
    column, cut, value = (
        np.stack(part, 1).reshape(outputs * len(grown), -1) for part in zip(*grown, strict=True)
    )
    return Forest(
        column.astype("int16"), thresholds[column, cut], value, np.arange(outputs).repeat(len(grown))
    )
