"""Fitting the default model's experts, and predicting each training row as if it had been held out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.conjugate import Sums
from pmtl_bayes.inference.sharded import accumulate, sums_of
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.kernel import Basis, Regression
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.runtime.progress import track
from pmtl_bayes.stacked.borrowing import fit_borrower
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.experts import Experts, Reader, Scores, tree_inputs
from pmtl_bayes.stacked.graph_fit import learn_graph
from pmtl_bayes.stacked.kernel_expert import Learned, fit_kernel_expert
from pmtl_bayes.stacked.outputs import Targets, as_outputs
from pmtl_bayes.stacked.plan import Plan
from pmtl_bayes.stacked.rehearsal import drills, rehearsed, view_worth
from pmtl_bayes.stacked.sharing import Sharing
from pmtl_bayes.stacked.table_experts import affordable_hinges, fit_additive, fit_trees

LANDMARKS = 512
ACROSS_LANDMARKS = 160
PART_ROWS = 2048  # of a streamed batch, for one thread


def view_basis(rows: Rows, v: int, size: int, groups: Array | None, rng: np.random.Generator) -> Basis:
    """Words that are counted, not just marked, are weighted by their inverse document frequency."""
    has = rows.present[:, v]
    x, groups = filled(rows.blocks[v][has]), None if groups is None else groups[has]
    (n, d), scale = x.shape, np.ones(x.shape[1], "float32")
    if isinstance(x, sparse.csr_array) and x.nnz and x.data.min() < x.data.max():
        scale += np.log((1 + n) / (1 + np.bincount(x.indices, minlength=d)))
    return Basis.learn(x, scale, min(size, max(12, d * d // 4 if d < 32 else size)), groups, rng)


def flagged_codes(graph: Graph, rows: Rows) -> Array:
    """One code for each distinct way of being missing that is neither rare nor universal."""
    missing = np.isnan(graph.leading(graph.encode(rows)))
    distinct = {column.tobytes(): j for j, column in enumerate(np.packbits(missing.T, axis=1))}
    return np.array([j for j in distinct.values() if 0.01 < missing[:, j].mean() < 0.999], int)


def code_scales(graph: Graph, rows: Rows, relevance: Array | None) -> Array:
    """Each code's weight in the completed row's kernel. A sparse view counts as if it were standardised."""
    scales = []
    for node, span, block in zip(graph.nodes, graph.spans, rows.blocks, strict=True):
        total = node.variance.sum() + node.leftover.sum() + 1e-9
        scales.append(np.full(node.codes, np.sqrt(block.shape[1] / total) if sparse.issparse(block) else 1.0))
        if relevance is not None and node.projection is None:
            scales[-1] *= (relevance[span] + 0.05) ** 0.3
    return np.concatenate(scales)


def streamed_sums(
    stream: Iterable[Training], bases: list[Basis], reader: Reader, targets: Targets, progress: bool
) -> list[dict[int, Sums]]:
    """The sums of the further rows for each view's expert, and last for the completed row's, by label set."""

    def add_up(part: tuple[Rows, Array]) -> list[tuple[tuple[int, int], Array]]:
        (rows, labels), found = part, []
        batch = replace(
            targets, outputs=as_outputs(labels, targets.scale.heads), groups=None, mass=np.ones(len(rows))
        )
        inputs = [(filled(x[has]), has) for x, has in zip(rows.blocks, rows.present.T, strict=True)]
        inputs.append((reader(rows)[0], np.ones(len(rows), bool)))
        for e, (x, has) in enumerate(inputs):
            features, own = bases[e](x), batch.take(has)
            for s in range(targets.sets.max() + 1):
                labelled, _, y = own.label_set(s)
                found.append(((e, s), sums_of(features[labelled], y)))
        return found

    def pieces() -> Iterator[tuple[tuple[int, int], Array]]:
        for batch in track(stream, "rows", progress):
            rows, labels = batch.rows, batch.labels
            # Like gaps go together, since the graph factorises a matrix for each pattern in a part.
            parts = np.array_split(np.lexsort(rows.present.T), -(-len(rows) // PART_ROWS))
            yield from chain(*each(add_up, [(rows.take(part), labels[part]) for part in parts]))

    sums = accumulate(pieces())
    return [{s: value for (expert, s), value in sums.items() if expert == e} for e in range(len(bases))]


def fit_views(
    rows: Rows, bases: list[Basis], targets: Targets, more: list[dict[int, Sums]] | None = None
) -> tuple[tuple[Regression, ...], Array]:
    """Each view's own expert, and their held-out scores, (m, n, C)."""
    scores = np.zeros((len(bases), len(rows), len(targets.owner)), "float32")

    def fit_view(v: int) -> Regression:
        has, sums = rows.present[:, v], None if more is None else more[v]
        learned = fit_kernel_expert(
            bases[v], [filled(rows.blocks[v][has])], targets.take(has), sums, smooth=True
        )
        scores[v, has] = learned.scores[0]
        return learned.regression

    return tuple(each(fit_view, range(len(bases)))), scores


def rough_scores(rows: Rows, targets: Targets, seeds: list[np.random.Generator]) -> Array:
    """Of linear experts on some rows. They stand in while the views' own experts wait for their sums."""
    some = np.arange(0, len(rows), 1 + len(rows) // 2000)
    linear = [view_basis(rows.take(some), v, 0, None, seed) for v, seed in enumerate(seeds)]
    return fit_views(rows.take(some), linear, targets.take(some))[1]


def fit_across(opinions: list[Scores], targets: Targets, rng: np.random.Generator) -> Learned:
    """The expert that reads the others' held-out predictions of all the targets."""
    inputs = [opinion.consensus(targets.scale) for opinion in opinions]
    scale = 1 / np.sqrt(inputs[0].std(0) + 1e-3)
    basis = Basis.learn(inputs[0], scale, ACROSS_LANDMARKS, targets.groups, rng)
    # However many the targets, their predictions span few directions, so no row is too near its landmark.
    return fit_kernel_expert(replace(basis, members=basis.members[:0]), inputs, targets)


def fit_experts(training: Training, targets: Targets, plan: Plan) -> tuple[Experts, list[Scores]]:
    """The experts, and their held-out scores of each copy of the rows."""
    rows, labels, settings, rng = training.rows, training.labels, training.settings, training.rng
    stream = training.further
    groups, seeds = targets.groups, rng.spawn(len(rows.blocks))
    size = 0 if settings.basis == "linear" else LANDMARKS
    graph = learn_graph(training)
    reader = Reader(graph, flagged_codes(graph, rows) if settings.informative else np.zeros(0, int))
    bases = each(lambda v: view_basis(rows, v, size, groups, seeds[v]), range(len(seeds)))
    if stream is None:
        views, scores = fit_views(rows, bases, targets)
    worth = None
    if not settings.informative:
        worth = view_worth(scores if stream is None else rough_scores(rows, targets, seeds), targets)
    copies, absence = rehearsed(rows, worth, rng)
    completed, tables = (list(part) for part in zip(*map(reader, copies), strict=True))

    additive = forest = relevance = more = None
    linked: list[list[Array]] = []
    if plan.tall:
        additive, first = fit_additive(affordable_hinges(tables[0], targets), tables, targets)
        inputs = list(map(tree_inputs, tables, absence, strict=True))
        further = drills(tables[0], graph.spans, absence[0], worth)
        forest, second = fit_trees(inputs, first, further, targets, rng, settings.progress)
        linked, relevance, size = [first, second], additive.relevance(tables[0]), size * 5 // 8
        del inputs, further
    del tables  # the completed row's expert, which follows, is the peak of a fit's memory
    scales = np.concatenate([code_scales(graph, rows, relevance), np.full(len(reader.flagged), 0.5)])
    basis = Basis.learn(completed[0], scales.astype("float32"), size, groups, rng)
    if stream is not None:
        *sums, more = streamed_sums(stream, [*bases, basis], reader, targets, settings.progress)
        views, scores = fit_views(rows, bases, targets, sums)
    whole = fit_kernel_expert(basis, completed, targets, more, rng)
    opinions = [
        Scores(scores * copy.present.T[..., None], [score], own, leverage, copy.present)
        for copy, score, leverage, *own in zip(copies, whole.scores, whole.leverage, *linked, strict=True)
    ]

    across = borrower = sharing = None
    if plan.across:
        across, second, _ = fit_across(opinions, targets, rng)
        for opinion, score in zip(opinions, second, strict=True):
            opinion.squared.append(score)
    if plan.borrow:
        borrower, second = fit_borrower(basis, completed, labels, plan.pairs, targets, rng)
        for opinion, score in zip(opinions, second, strict=True):
            opinion.squared.append(opinion.borrowed(targets.scale, plan.pairs, score))
    if plan.pairs:
        sharing = Sharing.learn(plan.pairs, basis, completed[0], rng)
        opinions = [
            o._replace(features=sharing(targets.scale, o.consensus(targets.scale), x))
            for o, x in zip(opinions, completed, strict=True)
        ]
    parts = views, whole.regression, across, borrower, additive, forest, sharing, settings.informative
    return Experts(reader, targets.scale, targets.sets, *parts), opinions
