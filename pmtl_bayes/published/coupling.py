"""The mutual information in the published model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Training
from pmtl_bayes.inference.density import Density, Refresh
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.inference.standardised import Framed
from pmtl_bayes.models import embedding
from pmtl_bayes.models.classifiers import ClassifierData, classifiers, predictor
from pmtl_bayes.models.gpmt import Batch, coupled_chances, features
from pmtl_bayes.models.graph import renormalised
from pmtl_bayes.models.mutual_information import Coupling, Pairs, chances, class_owners, coupled
from pmtl_bayes.published.problem import Problem
from pmtl_bayes.stacked.coupling import FOLDS, Factor, with_coupling


def _coupling(problem: Problem, pairs: Pairs, batch: Batch, weight: float) -> Coupling:
    classes = len(class_owners(problem.spec.heads, coupled(pairs)))
    mass = batch.present.any(1) * (np.float32(1) if batch.mass is None else batch.mass)
    return Coupling(np.float32(weight), mass, np.zeros((classes, classes), "float32"))


def held_out_weight(problem: Problem, pairs: Pairs, training: Training) -> float:
    """Chosen for classifiers on the start's embedding, which has seen no label."""
    spec, data, start, targets = problem.spec, problem.sample, problem.start, coupled(pairs)
    each = embedding.by_view(data.inputs, start.values["forward"], spec.ranks)
    h = embedding.pooled(each, renormalised(np.ones(len(spec.ranks), "float32"), data.present))
    read = start.head_scale * features(spec, start.values, h, data.cells, data.present)
    heads, labels = tuple(spec.heads[t] for t in targets), np.take(data.labels, targets, 1)
    among = tuple((targets.index(a), targets.index(b)) for a, b in pairs)
    coupling = _coupling(problem, pairs, data, 0)
    read = np.pad(read, ((0, 0), (0, 1)), constant_values=2).astype("float32")
    batch = ClassifierData(read, labels, coupling.mass[:, None].clip(1e-6), coupling)
    density = Density.of(classifiers, (heads, among), batch)

    def likely(flat: Array, batches: Sequence[ClassifierData]) -> list[Array]:
        sites = {n: v if n == "weights" else np.exp(v) for n, v in density.unflatten(flat).items()}
        return [chances(heads, coupled(among), *predictor(heads, sites, part), sites) for part in batches]

    rows = problem.positions[: len(labels)]
    used = np.unique(rows[rows >= 0])  # a rare row is in several batches
    groups = used if training.groups is None else training.groups[used]
    return Factor(density, heads, among, likely).choose_weight(
        lambda weight: with_coupling([batch], weight=np.float32(weight)),
        [np.where(rows < 0, -1, used.searchsorted(rows))],
        training.labels[np.ix_(used, targets)],
        folds(len(used), FOLDS, groups, training.rng),
        training.settings.progress,
    )[0]


def couple(problem: Problem, pairs: Pairs, weight: float) -> Problem:
    """The problem with the factor in it."""
    batches = [batch._replace(coupling=_coupling(problem, pairs, batch, weight)) for batch in problem.batches]
    return replace(problem, spec=replace(problem.spec, pairs=pairs), batches=batches)


def factor(problem: Problem, density: Density, framed: Framed) -> Factor:
    def likely(flat: Array, batches: Sequence[Batch]) -> list[Array]:
        sites = density.constrained(flat, framed) | framed.data.fixed
        return [coupled_chances(problem.spec, sites, batch) for batch in batches]

    return Factor(density, problem.spec.heads, problem.spec.pairs, likely)


def refresher(problem: Problem, density: Density, framed: Framed) -> Refresh | None:
    """What keeps every batch's joint table up to date."""
    inner = factor(problem, density, framed)

    def refresh(flat: Array, batches: Sequence[Framed]) -> list[Framed]:
        return [framed._replace(data=data) for data in inner.refresh(flat, [batch.data for batch in batches])]

    return refresh if problem.spec.pairs else None
