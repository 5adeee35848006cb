"""A kernel regression on each view by itself."""

import numpy as np
from scipy import sparse

from pmtl_bayes.arrays import Array, Block, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.models.bases import filled
from pmtl_bayes.models.kernel import Basis, Regression
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.stacked.experts.ridge import fit_ridge, streamed_sums
from pmtl_bayes.stacked.outputs import Targets


def _seen(rows: Rows, v: int) -> tuple[Block, Array]:
    """A view in the rows that have it, and those rows."""
    return filled(rows.blocks[v][rows.present[:, v]]), rows.present[:, v]


def view_basis(rows: Rows, v: int, size: int, groups: Array | None, rng: np.random.Generator) -> Basis:
    """Words that are counted, not just marked, are weighted by their inverse document frequency."""
    x, has = _seen(rows, v)
    (n, d), scale = x.shape, np.ones(x.shape[1], "float32")
    if isinstance(x, sparse.csr_array) and x.nnz and x.data.min() < x.data.max():
        scale += np.log((1 + n) / (1 + np.bincount(x.indices, minlength=d)))
    size = min(size, max(12, d * d // 4 if d < 32 else size))
    return Basis.learn(x, scale, size, None if groups is None else groups[has], rng)


def fit_views(training: Training, targets: Targets, size: int) -> tuple[tuple[Regression, ...], Array]:
    """Each view's expert, with up to `size` landmarks, and their held-out scores, (m, n, C)."""
    rows, views = training.rows, range(len(training.rows.blocks))
    seeds = training.rng.spawn(len(views))
    bases = each(lambda v: view_basis(rows, v, size, targets.groups, seeds[v]), views)
    more = streamed_sums(training, targets, bases, lambda part: [_seen(part, v) for v in views])
    scores = np.zeros((len(bases), len(rows), len(targets.owner)), "float32")

    def fit_view(v: int) -> Regression:
        x, has = _seen(rows, v)
        learned = fit_ridge(bases[v], [x], targets.take(has), more[v], smooth=True)
        scores[v, has] = learned.scores[0]
        return learned.regression

    return tuple(each(fit_view, views)), scores


def view_scores(experts: tuple[Regression, ...], rows: Rows, outputs: int) -> Array:
    scores = np.zeros((len(experts), len(rows), outputs))
    for v, expert in enumerate(experts):
        x, has = _seen(rows, v)
        if has.any():
            scores[v, has] = expert(x)
    return scores
