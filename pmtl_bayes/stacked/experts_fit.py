"""Fitting the default model's experts, and predicting each training row as if it had been held out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Block, Rows
from pmtl_bayes.assembly import Settings
from pmtl_bayes.inference.conjugate import Sums
from pmtl_bayes.inference.sharded import accumulate
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.kernel import Basis
from pmtl_bayes.parallel import each
from pmtl_bayes.progress import track
from pmtl_bayes.stacked.completion import Graph
from pmtl_bayes.stacked.experts import Experts, Opinions, Reader, tree_inputs
from pmtl_bayes.stacked.graph_fit import learn_graph
from pmtl_bayes.stacked.kernel_expert import Learned, fit_kernel_expert
from pmtl_bayes.stacked.outputs import Targets, as_outputs
from pmtl_bayes.stacked.plan import Plan
from pmtl_bayes.stacked.sampling import rehearsal
from pmtl_bayes.stacked.sharing import Sharing
from pmtl_bayes.stacked.table_experts import affordable_hinges, fit_additive, fit_trees

LANDMARKS = 512
ACROSS_LANDMARKS = 160

type Stream = Iterable[tuple[Rows, Array]]  # further training rows and their labels, a batch at a time


def view_basis(x: Block, size: int, groups: Array | None, rng: np.random.Generator) -> Basis:
    """Words that are counted, not just marked, are weighted by their inverse document frequency."""
    (n, d), scale = x.shape, np.ones(x.shape[1], "float32")
    if sparse.issparse(x) and x.nnz and x.data.min() < x.data.max():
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
    stream: Stream, bases: list[Basis], reader: Reader, targets: Targets, progress: bool
) -> list[dict[int, Sums]]:
    """The sums of the further rows for each view's expert, and last for the completed row's, by label set."""

    def pieces() -> Iterator[tuple[tuple[int, int], Array, Array]]:
        for rows, labels in track(stream, "rows", progress):
            batch = replace(targets, outputs=as_outputs(labels, targets.scale.heads), groups=None)
            inputs = [(filled(x[has]), has) for x, has in zip(rows.blocks, rows.present.T, strict=True)]
            inputs.append((reader(rows)[0], np.ones(len(rows), bool)))
            for e, (x, has) in enumerate(inputs):
                features, own = bases[e](x), batch.take(has)
                for s in range(targets.sets.max() + 1):
                    labelled, _, y = own.label_set(s)
                    yield (e, s), features[labelled], y

    sums = accumulate(pieces())
    return [{s: value for (expert, s), value in sums.items() if expert == e} for e in range(len(bases))]


def fit_experts(
    rows: Rows,
    targets: Targets,
    plan: Plan,
    stream: Stream | None,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Experts, list[Opinions]]:
    """`stream` adds to the kernel experts alone; everything else is learned from `rows`."""
    (n, m), groups, outputs = rows.present.shape, targets.groups, len(targets.owner)
    size = 0 if settings.basis == "linear" else LANDMARKS
    graph = learn_graph(rows, groups, settings.completion, rng)
    reader = Reader(graph, flagged_codes(graph, rows) if settings.informative else np.zeros(0, int))
    own = [(filled(x[has]), targets.take(has)) for x, has in zip(rows.blocks, rows.present.T, strict=True)]
    seeds = rng.spawn(m)
    bases = each(lambda v: view_basis(own[v][0], size, own[v][1].groups, seeds[v]), range(m))

    def fit_views(sums: Callable[[int], dict[int, Sums] | None]) -> tuple[list[Learned], Array]:
        learned = each(lambda v: fit_kernel_expert(bases[v], [own[v][0]], own[v][1], sums(v)), range(m))
        scores = np.zeros((m, n, outputs), "float32")
        for v, expert in enumerate(learned):
            scores[v, rows.present[:, v]] = expert.scores[0]
        return learned, scores

    views, scores = fit_views(lambda v: None)
    copies, absence = [rows], [np.zeros((n, 0), "float32")]
    if not settings.informative:
        worth = (scores**2).sum(1) / (np.nansum(targets.deviations**2, 0) + 1e-9)
        worth = worth.max(1).astype(float) + 1e-9
        # The trees may tell a view that was never recorded (-1) from one that was hidden (1), and every gap
        # in a new row is of the second kind. So what absence says in the training rows is not passed on.
        absence = [-(~rows.present).astype("float32")]
        if m > 1:
            hidden = rehearsal(rows.present, worth + worth.mean() / 2, rng)
            copies.append(rows.hide(hidden))
            absence.append(np.where(hidden, 1, absence[0]))
    completed, tables = (list(part) for part in zip(*map(reader, copies), strict=True))

    additive, linked, relevance = None, [[] for _ in copies], None
    if plan.tall:
        additive, first = fit_additive(affordable_hinges(tables[0], targets), tables, targets)
        linked, relevance = [[score] for score in first], additive.relevance(tables[0])
    scales = np.concatenate([code_scales(graph, rows, relevance), np.full(len(reader.flagged), 0.5)])
    landmarks = size if additive is None else size * 5 // 8
    basis = Basis.learn(completed[0], scales.astype("float32"), landmarks, groups, rng)
    more = None
    if stream is not None:
        *sums, more = streamed_sums(stream, [*bases, basis], reader, targets, settings.progress)
        views, scores = fit_views(sums.__getitem__)
    whole = fit_kernel_expert(basis, completed, targets, more, rng)
    opinions = [
        Opinions(
            scores * copy.present.T[..., None], [whole.scores[i]], linked[i], whole.leverage[i], copy.present
        )
        for i, copy in enumerate(copies)
    ]

    across = forest = None
    if plan.across:
        inputs = [opinion.consensus() for opinion in opinions]
        scale = 1 / np.sqrt(inputs[0].std(0) + 1e-3)
        across, second, _ = fit_kernel_expert(
            Basis.learn(inputs[0], scale, ACROSS_LANDMARKS, groups, rng), inputs, targets
        )
        for opinion, score in zip(opinions, second, strict=True):
            opinion.squared.append(score)
    if additive is not None:
        inputs = [tree_inputs(*copy) for copy in zip(tables, absence, opinions, strict=True)]
        forest, boosted = fit_trees(inputs, first, targets, rng, settings.progress)
        for opinion, score in zip(opinions, boosted, strict=True):
            opinion.linked.append(score)
    sharing = None
    if plan.pairs:
        sharing = Sharing.learn(plan.pairs, basis, completed[0], rng)
        features = (
            sharing(targets.scale, o.consensus(), x) for o, x in zip(opinions, completed, strict=True)
        )
        opinions = [o._replace(features=x) for o, x in zip(opinions, features, strict=True)]
    regressions = tuple(view.regression for view in views)
    parts = regressions, whole.regression, across, additive, forest, sharing, settings.informative
    return Experts(reader, targets.scale, targets.sets, *parts), opinions
