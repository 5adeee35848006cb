"""How the targets go together given a row: learning the chains, conditioning on labels, and joint draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pmtl_bayes.arrays import Array, Record
from pmtl_bayes.data.privacy import FEWEST_PEOPLE
from pmtl_bayes.inference.laplace import covariance_root
from pmtl_bayes.models.chain import PARTICLES, Chain, Step, context, inputs, mixture
from pmtl_bayes.prediction.margins import Margin
from pmtl_bayes.runtime.parallel import each

CHAIN_TARGETS, CHAIN_SCORES = 32, 256  # the most in one chain; a longer one would outrun its particles
MIXED = 64  # the most targets for which a second order is worth its time
CORRELATED = 100  # the most targets whose residual correlations are kept
ITERATIONS, TIE = 10, 1.0  # of Newton's method; and how many weights the shared prior scale counts for
CROSSED, STRONG = 7, 0.12  # the most earlier scores whose products a step reads, and their least weight
JOINT = 60  # inputs, below which two scores' weights move together, as a number's mean and spread must
STEP_WORK, FILTER_CELLS = 3e8, 4e6  # multiplications in one Hessian; entries of one batch of particles


def _steps(margins: Sequence[Margin], labels: Array, targets: Sequence[int]) -> list[Step]:
    return [Step(margins[t].masses, margins[t].scores, margins[t].evidence(labels[:, t])) for t in targets]


def _normalised(weights: Array) -> Array:
    return weights / (weights @ np.ones((weights.shape[1], 1), weights.dtype) + 1e-30)


def _tilted(step: Step, drive: Array) -> Array:
    logits = (step.scores @ drive.T).astype("float32")
    return _normalised(np.exp(logits - logits.max(0)).T * step.masses + 1e-20)


def _information(x: Array, covariance: Array) -> Array:
    """Σ covariance ⊗ x xᵀ over the rows, for an (n, F, F) covariance of the scores."""
    if covariance.shape[1] == 1:
        weighted = x * np.sqrt(covariance[:, 0].clip(0))
        return (weighted.T @ weighted).astype(float)
    return np.block([[x.T @ (x * c[:, None]) for c in row] for row in covariance.transpose(1, 2, 0)]).astype(
        float
    )


def fit_step(step: Step, x: Array, mass: Array, block: Array) -> Array:
    """The (columns of x, F) weights of one step, by Newton's method on one or two scores at a time.

    The weights of one `block` share a prior scale, which MacKay's fixed point sets. Most shrink to nothing,
    and those of a hard constraint are free to grow.
    """
    step = Step(*(part.astype("float32") for part in step))
    weights, variance, shared = (
        np.zeros((x.shape[1], step.scores.shape[1]), "float32"),
        np.full(block.max() + 1, 0.1),
        0.1,
    )

    def evaluate(weights: Array) -> tuple[Array, float]:
        p = _tilted(step, x @ weights)
        return p, mass @ np.log((p * step.evidence).sum(1) + 1e-30).astype(float)

    p, fit = evaluate(weights)
    scores = np.arange(weights.shape[1])
    together = np.array_split(scores, -(-len(scores) // 2) if len(weights) < JOINT else len(scores))
    for iteration in range(ITERATIONS):
        precision, mean = (1 / variance[block]).astype("float32"), p @ step.scores
        slope = (
            x.T @ (mass[:, None] * (_normalised(p * step.evidence) @ step.scores - mean))
            - precision[:, None] * weights
        )
        move, determined = np.empty_like(weights), np.zeros(len(block))
        for some in together:
            pairs = step.scores[:, some, None] * step.scores[:, None, some]
            covariance = np.tensordot(p, pairs, 1) - mean[:, some, None] * mean[:, None, some]
            gram, prior = _information(x, mass[:, None, None] * covariance), np.tile(precision, len(some))
            root = covariance_root(gram, prior, jitter=1e-4)
            move[:, some] = (root @ (root.T @ slope[:, some].T.ravel())).reshape(len(some), -1).T
            determined += (1 - prior * (root**2).sum(1)).clip(0).reshape(len(some), -1).sum(0)
        before = fit - precision @ (weights**2).sum(1) / 2
        for size in (1, 0.4, 0.15, 0.04, 0):
            p, fit = evaluate(tried := weights + np.float32(size) * move)
            if (gain := fit - precision @ (tried**2).sum(1) / 2 - before) >= 0:
                break
        weights = tried
        if iteration > 1 and gain < 0.3 + 2e-4 * abs(fit):
            break
        squares, determined = np.bincount(block, (weights**2).sum(1)), np.bincount(block, determined)
        shared *= ((squares / variance).sum() + 0.1) / (determined.sum() + 0.1)
        variance = ((squares + TIE * shared) / (determined + TIE)).clip(1e-5, 9)
    return weights


def _products(weights: Array, owner: Array) -> Array:
    """(2, ·): every pair among the earlier scores that weigh most, of different targets."""
    size = (weights[: len(owner)] ** 2).sum(1)
    strong = np.argsort(-size)[: min(CROSSED, (size > STRONG**2).sum())]
    return strong[np.array(np.nonzero(owner[strong, None] < owner[strong]))]


def fit_chain(targets: list[int], steps: list[Step], mass: Array) -> Chain:
    """An unknown label enters later steps as its expectation under the earlier ones.

    Those rows get offsets of their own, which are not kept. Or their wider spread would dilute the fit.
    """
    unknown = np.column_stack([(step.evidence == 1).all(1) for step in steps])
    scores, means, owner = np.zeros((len(mass), 0)), np.zeros((len(mass), 0)), np.zeros(0, int)
    fitted, crossed = [], []
    for t, step in enumerate(steps):
        products, width, offsets = np.zeros((2, 0), int), step.scores.shape[1], context(step, means)
        rows = np.flatnonzero((step.evidence < 1).any(1))
        rows = rows[: max(int(STEP_WORK / width / (len(owner) + offsets.shape[1]) ** 2), 500)]
        some = Step(step.masses[rows], step.scores, step.evidence[rows])
        gaps = unknown[:, :t][:, unknown[rows, :t].sum(0) > 0.03 * len(rows)]
        gaps = np.unique(gaps, axis=1) if gaps.size else gaps
        for again in (False, True):
            x = np.hstack([inputs(scores, means, products), offsets, gaps], dtype="float32")
            blocks = 3 + 2 * owner, 3 + 2 * t + np.arange(products.shape[1]), [0], [1] * width, 4 + 2 * owner
            block = np.concatenate([*blocks, np.full(gaps.shape[1], 2)]).astype(int)
            weights = np.zeros((len(block), width), "float32")
            if t:
                weights = fit_step(some, x[rows], mass[rows], block)
            if again or not (products := _products(weights, owner)).size:
                break
        fitted.append(weights[: len(block) - gaps.shape[1]])
        crossed.append(products)
        means = np.hstack([means, step.masses @ step.scores])
        scores = np.hstack([scores, _normalised(_tilted(step, x @ weights) * step.evidence) @ step.scores])
        owner = np.append(owner, np.full(width, t))
    return Chain(tuple(targets), tuple(fitted), tuple(crossed))


def _clusters(strength: Array, sizes: Array) -> list[list[int]]:
    """Join targets along their strongest links first, for as long as a chain has room."""
    members = {t: [t] for t in range(len(sizes))}
    leader, (first, second) = np.arange(len(sizes)), np.nonzero(np.triu(strength, 1) > 0)
    for link in np.argsort(-strength[first, second], kind="stable")[: 20 * len(sizes)]:
        a, b = leader[first[link]], leader[second[link]]
        joined = members[a] + members[b]
        if a != b and (
            len(joined) == 2 or (len(joined) <= CHAIN_TARGETS and sizes[joined].sum() <= CHAIN_SCORES)
        ):
            leader[joined], members[a] = a, joined
            del members[b]
    return [sorted(cluster) for cluster in members.values() if len(cluster) > 1]


@dataclass(frozen=True)
class Dependence(Record, tag="dependence"):
    """Targets of different clusters, or of none, are independent given the row."""

    chains: tuple[tuple[Chain, ...], ...]  # for each cluster of targets, the chains that are mixed
    correlated: Array  # the targets that `correlations` has
    correlations: Array  # between their residuals; NaN where too few rows have both labels

    @classmethod
    def learn(cls, margins: Sequence[Margin], labels: Array, mass: Array) -> Dependence:
        """From margins that have not seen these labels."""
        known, parts, mass = ~np.isnan(labels), [], mass.astype("float32")
        for step in (_steps(margins, labels, [t])[0] for t in range(len(margins))):
            parts.append(
                ((_normalised(step.masses * step.evidence) - _normalised(step.masses)) @ step.scores).astype(
                    "float32"
                )
            )
        sizes, residuals = np.array([part.shape[1] for part in parts]), np.hstack(parts)
        starts, seen = sizes.cumsum() - sizes, known.repeat(sizes, 1) * mass[:, None]
        products, squares = residuals.T @ (mass[:, None] * residuals), (residuals**2).T @ seen
        together = seen.T @ known.repeat(sizes, 1).astype("float32")
        correlations = products / np.sqrt(squares * squares.T + 1e-12)
        chi = np.add.reduceat(np.add.reduceat(together * correlations**2, starts), starts, 1)
        freedom, pairs = np.outer(sizes, sizes), np.ix_(starts, starts)
        surprise = ((chi / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) * np.sqrt(
            4.5 * freedom
        )  # Wilson and Hilferty
        enough = together[pairs] >= FEWEST_PEOPLE
        clusters = _clusters(enough * (surprise - np.sqrt(3 * np.log1p(len(sizes) / CHAIN_TARGETS))), sizes)
        ordered = [sorted(cluster, key=lambda t: -known[:, t].mean().round(1)) for cluster in clusters]

        def fit(targets: list[int]) -> tuple[Chain, ...]:
            orders = [targets, targets[::-1]][: 1 + (len(targets) > 2 and len(sizes) <= MIXED)]
            return tuple(fit_chain(order, _steps(margins, labels, order), mass) for order in orders)

        chains = each(fit, ordered)
        np.fill_diagonal(surprise, 0)
        kept = np.sort(np.argsort(-surprise.max(1), kind="stable")[:CORRELATED])
        return cls(tuple(chains), kept, np.where(enough, correlations[pairs], np.nan)[np.ix_(kept, kept)])

    def _batches(self, steps: list[Step], rows: Array, particles: int) -> Iterator[tuple[Array, list[Step]]]:
        width = max(*(len(step.scores) for step in steps), sum(step.scores.shape[1] for step in steps))
        for part in np.array_split(rows, int(len(rows) * particles * width // FILTER_CELLS) + 1):
            if len(part):
                yield part, [Step(step.masses[part], step.scores, step.evidence[part]) for step in steps]

    def given(self, margins: Sequence[Margin], known: Array) -> list[Margin]:
        """Each target's distribution, given the (n, T) known labels."""
        steps = _steps(margins, known, range(len(margins)))
        masses = [_normalised((step.masses + 1e-20) * step.evidence) for step in steps]
        for chains in self.chains:
            targets = chains[0].targets
            informative = np.array([(steps[t].evidence < 1).any(1) for t in targets]).any(0)
            undecided = np.array([(steps[t].evidence > 0).sum(1) > 1 for t in targets]).any(0)
            for rows, part in self._batches(
                [steps[t] for t in targets], np.flatnonzero(informative & undecided), PARTICLES
            ):
                for t, conditional in zip(targets, mixture(chains, part, PARTICLES).masses, strict=True):
                    masses[t][rows] = conditional
        return [margin.given(*parts) for margin, *parts in zip(margins, masses, known.T, strict=True)]

    def sample(self, margins: Sequence[Margin], known: Array, draws: int, rng: np.random.Generator) -> Array:
        """(draws, n, T) joint draws, given the known labels."""
        n, particles = len(known), max(draws, PARTICLES)
        classes: dict[int, Array] = {}
        for chains in self.chains:
            targets = chains[0].targets
            drawn = np.empty((len(targets), draws, n), np.int16)
            for rows, part in self._batches(_steps(margins, known, targets), np.arange(n), particles):
                _, states, weights, _ = mixture(chains, part, particles, rng)
                place = np.arange(len(rows))[:, None]
                levels = rng.permuted((np.arange(draws) + rng.random((len(rows), draws))) / draws, axis=1)
                picks = (weights.cumsum(1) + place).ravel().searchsorted(levels + place) - weights.shape[
                    1
                ] * place
                drawn[..., rows] = states[place, picks.clip(0, weights.shape[1] - 1)].T
            classes |= dict(zip(targets, drawn, strict=True))
        values = rng.random((draws, n, len(margins)))
        for t, margin in enumerate(
            INDEPENDENT.given(margins, known) if (~np.isnan(known)).any() else margins
        ):
            values[..., t] = margin.draw(values[..., t], classes.get(t))
        return values


INDEPENDENT = Dependence((), np.zeros(0, int), np.zeros((0, 0)))
