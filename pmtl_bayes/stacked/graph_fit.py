"""Learning the default model's graph. Every weight and width in it is set on rows held out by group."""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from pmtl_bayes.arrays import Array, Block, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.models.bases import Projection, dense, filled
from pmtl_bayes.models.gaussian import Gaussian
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.stacked.completion import Graph, Node
from pmtl_bayes.stacked.edges import Source, learn_edges
from pmtl_bayes.stacked.sampling import folds, subsample

CODES = 1024  # over all views
JOINT_CODES = 384  # of them, in the joint Gaussian
NARROW = 64  # a dense view up to this wide keeps its columns
ROWS = 4000  # rows that the graph is learned from
LEVEL = 0.9  # intervals are calibrated at this probability
TRIALS = 2000  # held-out rows, each with one view hidden, that set the blends and the widths


def allot(wishes: list[int], total: int) -> Array:
    """Cut the largest wishes, evenly, until all fit in `total`."""
    cap = max((c for c in range(1, max(wishes) + 1) if np.minimum(wishes, c).sum() <= total), default=1)
    return np.minimum(wishes, cap)


def joint_widths(rows: Rows) -> Array:
    """The most codes that each view may have in the joint Gaussian."""
    return allot([min(block.shape[1], NARROW) for block in rows.blocks], JOINT_CODES)


def learn_node(block: Block, present: Array, joint: int, rank: int, rng: np.random.Generator) -> Node:
    x, d = filled(block[present] if present.any() else block[:1]), block.shape[1]
    if d <= joint and not sparse.issparse(block):
        return Node(None, d, d, x.var(0), np.zeros(d, "float32"))
    # Fewer directions than rows, or the directions would span, and so betray, the rows themselves.
    projection = Projection.learn(x, min(rank, max(x.shape[0] * 3 // 4, 1)), rng)
    variance = projection.encode(x).var(0)
    total = (x * x).mean(0) - projection.mean**2
    leftover = np.maximum(total - projection.directions**2 @ variance, 0).astype("float32")
    joint = min(joint, len(variance), max(x.shape[0] // 20, 2))
    return Node(projection, len(variance), joint, variance, leftover)


def learn_nodes(rows: Rows, rng: np.random.Generator) -> list[Node]:
    widths = [block.shape[1] for block in rows.blocks]
    joint = joint_widths(rows)
    ranks = np.maximum(allot([min(d, CODES * 3 // 4) for d in widths], CODES), joint)
    views = zip(
        rows.blocks, rows.present.T, joint.tolist(), ranks.tolist(), rng.spawn(len(widths)), strict=True
    )
    return each(lambda view: learn_node(*view), views)


def explained_variance(graph: Graph) -> Array:
    """How much of each destination (rows) each source alone (columns) explains, in the joint Gaussian."""
    covariance, starts = np.linalg.inv(graph.gaussian.precision), [span.start for span in graph.spans]
    by_code = [(covariance[s] * np.linalg.solve(covariance[s, s], covariance[s])).sum(0) for s in graph.spans]
    return np.add.reduceat(np.array(by_code).T, starts)


def calibrate(graph: Graph, rows: Rows, proposals: list[Array], rng: np.random.Generator) -> Graph:
    """Set each view's blend and widths by hiding it in `rows`, which the joint Gaussian has not seen.

    `proposals` are the edges' held-out proposals for those rows.
    """
    row, view = np.nonzero(rows.present)
    turn = rng.random(len(row)) * np.bincount(view)[view]  # every view gets an equal share of the trials
    row, view = (index[np.argsort(turn)[:TRIALS]] for index in (row, view))
    truth = rows.take(row)
    trials = truth.hide(view[:, None] == np.arange(len(graph.nodes)))
    codes, true_codes = graph.encode(trials), graph.encode(truth)
    joint, joint_variance, _ = graph.gaussian.spread(graph.leading(codes))
    nodes, means = [], []
    for v, (node, span) in enumerate(zip(graph.nodes, graph.spans, strict=True)):
        here, proposal = joint[view == v, span], proposals[v][row[view == v]]
        step = proposal[:, : node.joint] - here
        miss = true_codes[v][view == v, : node.joint] - here
        share = np.clip(np.nansum(step * miss) / (np.nansum(step**2 + 0 * miss) + 1e-9), 0, 1)
        nodes.append(replace(node, blend=float(1 - share)))
        means.append(np.hstack([here + share * filled(step), filled(proposal[:, node.joint :])]))
    graph = replace(graph, nodes=tuple(nodes))
    variances = graph.blended(codes, trials.present, joint, joint_variance)[1]
    for v, node in enumerate(graph.nodes):
        mean, variance = node.decode(means[v], variances[v][view == v])
        misses = np.abs(dense(truth.blocks[v][view == v]) - mean) / np.sqrt(variance + 1e-12)
        nodes[v] = replace(node, widen=widths(misses))
    return replace(graph, nodes=tuple(nodes))


def widths(misses: Array) -> Array | float:
    """Per column, the factor that makes intervals cover `LEVEL` of standardised misses (NaN: unknown)."""
    counts = (~np.isnan(misses)).sum(0)
    if counts.sum() < 10:
        return 1.0
    own = np.take_along_axis(np.sort(misses, axis=0), (LEVEL * counts).astype(int)[None], axis=0)[0]
    trust = counts / (counts + 30)
    quantile = trust * np.nan_to_num(own) + (1 - trust) * np.nanquantile(misses, LEVEL)
    return (quantile / special.ndtri(0.5 + LEVEL / 2)).clip(0.2, 5).astype("float32")


def learn_graph(training: Training) -> Graph:
    """Fit the graph on a bounded sample of the rows."""
    rows, groups, rng = training.rows, training.groups, training.rng
    form, curved = training.settings.completion or "mixture", training.settings.basis != "linear"
    sample = subsample(len(rows), ROWS, groups, rng)
    rows, groups = rows.take(sample), None if groups is None else groups[sample]
    graph = Graph(tuple(learn_nodes(rows, rng)), Gaussian(np.zeros(0), np.zeros((0, 0))), form)
    codes = graph.encode(rows)
    leading, held = graph.leading(codes), folds(len(rows), 5, groups, rng) == 4
    graph = replace(graph, gaussian=Gaussian.learn(leading[~held], steps=2))
    explained, views = explained_variance(graph), range(len(codes))
    bent, seeds = [curved and not sparse.issparse(block) for block in rows.blocks], rng.spawn(len(codes))
    sources = each(lambda v: Source.of(codes[v], rows.present[:, v], bent[v], groups, seeds[v]), views)
    learned = each(
        lambda v: learn_edges(v, graph.nodes[v], explained[v], sources, rows.present, groups), views
    )
    nodes, proposals = zip(*learned, strict=True)
    graph = replace(graph, nodes=nodes)
    if rows.present[held].any():
        graph = calibrate(graph, rows.take(held), [proposal[held] for proposal in proposals], rng)
    return replace(graph, gaussian=Gaussian.learn(leading, steps=1, start=graph.gaussian))
