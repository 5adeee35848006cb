"""Learning the default model's graph. Every weight and width in it is set on rows held out by group."""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from pmtl_bayes.arrays import Array, Block, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.privacy import standing_out
from pmtl_bayes.inference.sampling import folds, importance_sample, subsample
from pmtl_bayes.models.bases import Projection, dense, filled
from pmtl_bayes.models.families import links, responses
from pmtl_bayes.models.gaussian import Gaussian
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.stacked.completion import Graph, LabelCodes, Node
from pmtl_bayes.stacked.edges import Source, learn_edges
from pmtl_bayes.stacked.masking import without_cells

CODES = 1024  # over all views
JOINT_CODES = 384  # of them, in the joint Gaussian
NARROW = 64  # a dense view up to this wide keeps its columns
ROWS = 4000  # rows that the graph is learned from
LEVEL = 0.9  # intervals are calibrated at this probability
TRIALS = 2000  # held-out rows, each with one view hidden, that set the blends and the widths
STRAY_ROWS, STRAY = 300, 0.2  # held-out rows with some cells hidden, and the share of those
LABEL_CODES = 32


def allot(wishes: list[int], total: int) -> Array:
    """Cut the largest wishes, evenly, until all fit in `total`."""
    cap = max(
        (c for c in range(1, min(max(wishes), total) + 1) if np.minimum(wishes, c).sum() <= total), default=1
    )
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
    shrinkage = None if sparse.issparse(block) else 0.02 + 0.5 * d / (d + x.shape[0])
    return Node(projection, len(variance), joint, variance, leftover, shrinkage=shrinkage)


def learn_nodes(rows: Rows, codes: int, rng: np.random.Generator) -> list[Node]:
    widths = [block.shape[1] for block in rows.blocks]
    joint = joint_widths(rows)
    ranks = np.maximum(allot([min(d, codes * 3 // 4) for d in widths], codes), joint)
    views = zip(
        rows.blocks, rows.present.T, joint.tolist(), ranks.tolist(), rng.spawn(len(widths)), strict=True
    )
    return each(lambda view: learn_node(*view), views)


def explained_variance(graph: Graph) -> Array:
    """How much of each destination (rows) each source alone (columns) explains, in the joint Gaussian."""
    covariance, starts = np.linalg.inv(graph.gaussian.precision), [span.start for span in graph.spans]
    by_code = [(covariance[s] * np.linalg.solve(covariance[s, s], covariance[s])).sum(0) for s in graph.spans]
    return np.add.reduceat(np.array(by_code).T, starts)


def calibrate(
    graph: Graph, rows: Rows, labels: Array, proposals: list[Array], rng: np.random.Generator
) -> Graph:
    """Set each view's blend and widths by hiding it in `rows`, which the joint Gaussian has not seen.

    `proposals` are the edges' held-out proposals for those rows. They get a share only as far as they clearly
    improve on the Gaussian given the `labels`' codes. If a view is measured because of the labels, they
    also learn the rows that have it, and that is no gain for the rows that lack it.
    """
    row, view = np.nonzero(rows.present)
    turn = rng.random(len(row)) * np.bincount(view)[view]  # every view gets an equal share of the trials
    row, view = (index[np.argsort(turn)[:TRIALS]] for index in (row, view))
    truth = rows.take(row)
    trials = truth.hide(view[:, None] == np.arange(len(graph.nodes)))
    codes, true_codes = graph.encode(trials), graph.encode(truth)
    joint, joint_variance, _ = graph.gaussian.spread(graph.leading(codes))
    assert graph.labelled is not None
    informed, nodes, means = graph.labelled.expect(np.hstack([graph.leading(codes), labels[row]])), [], []
    for v, (node, span) in enumerate(zip(graph.nodes, graph.spans, strict=True)):
        here, proposal = joint[view == v, span], proposals[v][row[view == v]]
        step = proposal[:, : node.joint] - here
        miss = true_codes[v][view == v, : node.joint] - informed[view == v, span]
        agreement, size = np.nansum(step * miss, 1), np.nansum(step**2 + 0 * miss, 1)
        share = agreement.sum() / (size.sum() + 1e-9)
        error = np.linalg.norm(agreement - share * size) / (size.sum() + 1e-9)
        share = min(share - (2.5 * error) ** 2 / share, 1) if share > 2.5 * error and len(step) > 8 else 0
        nodes.append(replace(node, blend=float(1 - share)))
        means.append(np.hstack([here + share * filled(step), filled(proposal[:, node.joint :])]))
    graph = replace(graph, nodes=tuple(nodes))
    variances = graph.blended(codes, trials.present, joint, joint_variance)[1]
    for v, node in enumerate(graph.nodes):
        mean, variance = node.decode(means[v], variances[v][view == v])
        misses = np.abs(dense(truth.blocks[v][view == v]) - mean) / np.sqrt(variance + 1e-12)
        nodes[v] = replace(node, widen=widths(misses))
    return replace(graph, nodes=tuple(nodes))


def calibrate_strays(graph: Graph, rows: Rows, rng: np.random.Generator) -> Graph:
    """Set the widths for gaps within a view, by hiding cells of `rows`. A sparse view has no such gaps."""
    if all(sparse.issparse(block) for block in rows.blocks):
        return graph
    plain = replace(graph, nodes=tuple(replace(node, widen=1.0, edges=()) for node in graph.nodes))
    trials = without_cells(rows, STRAY, rng)
    nodes, completed = list(graph.nodes), plain.complete(trials)
    for v, (block, mean, sd) in enumerate(zip(rows.blocks, *completed, strict=True)):
        misses = np.abs(dense(block) - mean) / np.where((sd > 0) & trials.present[:, [v]], sd, np.nan)
        nodes[v] = replace(nodes[v], widen_stray=widths(misses))
    return replace(graph, nodes=tuple(nodes))


def widths(misses: Array) -> Array | float:
    """Per column, the factor that makes intervals cover `LEVEL` of standardised misses (NaN: unknown)."""
    counts = (~np.isnan(misses)).sum(0)
    if counts.sum() < 10:
        return 1.0
    by_column = np.take_along_axis(np.sort(misses, axis=0), (LEVEL * counts).astype(int)[None], axis=0)[0]
    trust = counts / (counts + 30)
    quantile = trust * np.nan_to_num(by_column) + (1 - trust) * np.nanquantile(misses, LEVEL)
    return (quantile / special.ndtri(0.5 + LEVEL / 2)).clip(0.2, 5).astype("float32")


def learn_label_codes(training: Training) -> LabelCodes:
    """The outputs that most rows say something about, among those that enough people stand out in."""
    outputs = responses(training.heads, training.labels)
    known = np.ma.masked_invalid(outputs)
    mean, variance = known.mean(0).filled(0), known.var(0).filled(0)
    bounded = np.isin(links(training.heads), ("logit", "softmax", "hazard"))
    worth = known.count(0) * np.where(bounded, variance, 0.25) * standing_out(outputs, training.groups)
    chosen = np.sort(np.argsort(-worth, kind="stable")[: min(LABEL_CODES, (worth > 0).sum())])
    return LabelCodes(training.heads, chosen, mean[chosen], np.sqrt(variance[chosen]))


def learn_graph(training: Training, with_edges: bool = True) -> Graph:
    """Fit the graph on a bounded sample of the rows. Without edges it is the joint Gaussian alone."""
    settings, rng = training.settings, training.rng
    if training.multiplicity is None:
        training = training.take(subsample(len(training), ROWS, training.groups, rng))
    else:
        sample, times = importance_sample(training.multiplicity, ROWS)
        training = replace(training.take(sample), multiplicity=training.multiplicity[sample] * times)
    rows, groups, mass, label_codes = (
        training.rows,
        training.groups,
        training.mass,
        learn_label_codes(training),
    )
    nodes = tuple(learn_nodes(rows, CODES if with_edges else 2, rng))
    graph = Graph(
        nodes, Gaussian(np.zeros(0), np.zeros((0, 0))), settings.completion or "mixture", None, label_codes
    )
    codes = graph.encode(rows)
    leading, held = graph.leading(codes), folds(len(rows), 5, groups, rng) == 4
    table, views = np.hstack([leading, label_codes(training.labels)]), range(len(codes))

    def with_gaussian(labelled: Gaussian) -> Graph:
        return replace(graph, gaussian=labelled.margins([slice(leading.shape[1])])[0], labelled=labelled)

    graph = with_gaussian(Gaussian.learn(table[~held], 2, None, mass[~held]))
    proposals = [np.full(code.shape, np.nan, "float32") for code in codes]
    if with_edges and len(codes) > 1:
        explained, seeds = explained_variance(graph), rng.spawn(len(codes))
        bent = [settings.basis != "linear" and not sparse.issparse(block) for block in rows.blocks]
        whole = [graph.source(v, codes[v], rows.present[:, v]) for v in views]
        sources = each(lambda v: Source.of(whole[v], rows.present[:, v], bent[v], groups, seeds[v]), views)
        learned = each(
            lambda v: learn_edges(v, graph.nodes[v], explained[v], sources, rows.present, groups), views
        )
        nodes, proposals = zip(*learned, strict=True)  # type: ignore[assignment]
        graph = replace(graph, nodes=nodes)
    if rows.present[held].any():
        graph = calibrate(
            graph,
            rows.take(held),
            table[held, leading.shape[1] :],
            [proposal[held] for proposal in proposals],
            rng,
        )
        graph = calibrate_strays(graph, rows.take(np.flatnonzero(held)[:STRAY_ROWS]), rng)
    return with_gaussian(Gaussian.learn(table, 1, graph.labelled, mass))
