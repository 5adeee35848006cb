"""Learning the graph's edges: each regresses one view's codes on another's, and δ weighs them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.conjugate import Exact
from pmtl_bayes.models.gaussian import patterns
from pmtl_bayes.models.graph import renormalised
from pmtl_bayes.models.kernel import Basis
from pmtl_bayes.stacked.completion import Edge, Node

SOURCES = 5  # single views that may propose one destination
CURVED = range(16, 257)  # codes of a source whose edges may curve: for others a kernel seldom earns its time
LANDMARKS, FEWEST = 192, 100  # of such a source's kernel, and the rows that it needs
EXACT = 0.05  # a line that leaves less than this share of the variance is left straight
SEARCH_ROWS, SEARCH_CODES = 800, 32  # that choose an edge's ridge, at most
STEPS, PRECISION = 10, 0.2  # of the search for δ, and of the prior of its logits


def fit_delta(errors: Array, available: Array) -> Array:
    """The δ of least squared error: the mode of the graph's product form under one shared noise.

    `errors` holds each source's held-out error, (n, sources, codes). Rows with the same sources share their
    weights, so Gauss-Newton steps need only the sum of their errors' products.
    """
    alike = [rows for rows, _ in patterns(available)]
    products = np.stack([np.tensordot(errors[rows], errors[rows], ([0, 2], [0, 2])) for rows in alike])
    products = products / (products.trace(axis1=1, axis2=2).sum(dtype=float) / available.sum() + 1e-12)
    available, identity = available[[rows[0] for rows in alike]], np.eye(available.shape[1])
    logits = np.zeros(len(identity))
    for _ in range(STEPS):
        weights = renormalised(np.exp(logits), available)[..., None]
        jacobian = weights * (identity - weights.mT)
        slope, curvature = (2 * (jacobian @ products @ part).sum(0) for part in (weights, jacobian))
        curvature += np.diag(PRECISION + np.abs(slope[:, 0]) / 2)  # which keeps a step to about 2
        logits -= np.linalg.solve(curvature, slope[:, 0] + PRECISION * logits)
    return renormalised(np.exp(logits), np.ones(len(logits)))


class Source(NamedTuple):
    """A view's codes in the graph's rows, and a kernel basis for them if its edges may curve."""

    codes: Array
    basis: Basis | None = None
    features: Array | None = None

    @classmethod
    def of(cls, x: Array, has: Array, curved: bool, groups: Array | None, rng: np.random.Generator) -> Source:
        if not curved or x.shape[1] not in CURVED or has.sum() < FEWEST:
            return cls(x)
        groups = None if groups is None else groups[has]
        basis = Basis.learn(x[has], np.ones(x.shape[1], "float32"), LANDMARKS, groups, rng)
        seen = basis(x[has], training=True)
        features = np.zeros((len(x), seen.shape[1]), "float32")
        features[has] = seen
        return cls(x, basis, features)


def learn_edge(s: int, source: Source, both: Array, truth: Array, groups: Array | None) -> tuple[Edge, Array]:
    """The edge, and its held-out errors in the rows that have `both` ends. It curves only if that helps."""
    y, groups = truth[both], None if groups is None else groups[both]

    def regress(x: Array) -> tuple[tuple[Array, Array], Array]:
        exact = Exact.of(x[both], y, groups)
        some = exact.of_outputs(slice(None, None, -(-y.shape[1] // SEARCH_CODES)))
        ridge = some.choose_ridge(np.zeros(len(some.mean), int), SEARCH_ROWS)[:1].repeat(y.shape[1])
        return exact.weights(ridge), exact.held_out(ridge) - y

    weights, errors = regress(source.codes)
    edge = Edge(s, *weights, (errors**2).mean(0) + 1e-8)
    if source.basis is None or source.features is None or edge.variance.sum() < EXACT * y.var(0).sum():
        return edge, errors
    weights, others = regress(source.features)
    if (variance := (others**2).mean(0) + 1e-8).sum() > 0.99 * edge.variance.sum():
        return edge, errors
    curve = source.basis.regression(*weights)
    return Edge(s, curve.straight, curve.intercept, variance, curve.kernel, curve.curved), others


def learn_edges(
    v: int, node: Node, explained: Array, views: list[Source], present: Array, groups: Array | None
) -> tuple[Node, Array]:
    """A destination's edges, from its best sources, and their held-out proposal (NaN where there is none)."""
    shared = (present & present[:, [v]]).sum(0)
    sources = [s for s in np.argsort(explained)[::-1].tolist() if s != v and shared[s] >= 8][:SOURCES]
    proposal = np.full(views[v].codes.shape, np.nan, "float32")
    if not sources:
        return node, proposal
    edges, truth = [], views[v].codes
    errors = np.zeros((len(present), len(sources), node.codes), "float32")
    available = present[:, sources] & present[:, [v]]
    for i, (source, both) in enumerate(zip(sources, available.T, strict=True)):
        edge, errors[both, i] = learn_edge(source, views[source], both, truth, groups)
        edges.append(edge)
    reached = available.any(1)
    errors, available = errors[reached], available[reached]
    delta = fit_delta(errors, available)
    proposal[reached] = truth[reached] + np.einsum("ns,nsd->nd", renormalised(delta, available), errors)
    return replace(node, edges=tuple(edges), delta=delta), proposal
