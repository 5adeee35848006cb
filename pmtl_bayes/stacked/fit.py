"""Fitting the default model: experts first, then fusion on their held-out scores. The posterior is cut."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Settings, Training
from pmtl_bayes.inference import map as mode
from pmtl_bayes.inference import svi
from pmtl_bayes.inference.cccp import fit_cccp
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.inference.sharded import require_agreement
from pmtl_bayes.models.fusion import FusionSpec
from pmtl_bayes.runtime.parallel import serial_blas
from pmtl_bayes.stacked import coupling
from pmtl_bayes.stacked.batching import batch_size, blank_batch, fusion_batches
from pmtl_bayes.stacked.density import fusion_density
from pmtl_bayes.stacked.experts import Experts, Scores
from pmtl_bayes.stacked.experts_fit import fit_experts
from pmtl_bayes.stacked.fitted import HeldOutScores, Stack, fusion_spec
from pmtl_bayes.stacked.outputs import Targets
from pmtl_bayes.stacked.plan import Plan
from pmtl_bayes.stacked.reparam import sample_fusion
from pmtl_bayes.stacked.sampling import folds
from pmtl_bayes.stacked.subsample import PROBE_ROWS, split

SAME_SOFTWARE = "run every process on the same kind of machine, with the same libraries and threads"


def draws_kept(density: Density, settings: Settings) -> int:
    return settings.draws or int(np.clip(5e5 // density.size, 32, 400))


def fit_fusion(
    experts: Experts,
    copies: list[Scores],
    labels: Array,
    targets: Targets,
    settings: Settings,
    rng: np.random.Generator,
) -> Posterior:
    """Its `stats` have the factor's `mi_weight`, where there are coupled targets."""
    spec, shown, engine = fusion_spec(experts), settings.progress, settings.inference
    density = fusion_density(spec)
    batched = partial(fusion_batches, spec, targets, copies)
    batches, start, refresh = batched(labels, batch_size(spec), rng), density.flatten(), None
    data, weight, helped = batches.data, 0.0, np.array(True)
    if spec.pairs:
        if settings.mi_weight == "auto":
            fold = folds(len(labels), coupling.FOLDS, targets.groups, rng)
            weight, helped = coupling.choose_weight(density, batches, labels, fold, shown)
        elif (weight := float(settings.mi_weight)) == 0:
            helped = np.array(False)
        data, refresh = coupling.weighted(data, weight, helped), coupling.refresher(density)
    if refresh is not None and engine in ("map", "cccp"):  # from the single-task classifiers
        start = mode.find_mode(density, coupling.weighted(data, 0, helped), start)[0]

    if engine == "svi":
        draws = draws_kept(density, settings)
        found = svi.fit_svi(density, data, start, rng, draws=draws, refresh=refresh, progress=shown)
    elif engine == "nuts":
        start = svi.fit_guide(density, data, start, rng, refresh=refresh, progress=shown).loc
        (whole,) = batched(labels, None, rng).data
        if whole.coupling is not None:  # all the rows, so the factor is exact
            exact = whole._replace(coupling=whole.coupling._replace(reference=None))
            (whole,) = coupling.weighted([exact], weight, helped)
        draws = settings.draws or 1000
        found = sample_fusion(density, whole, start, rng, draws=draws, chains=settings.chains, progress=shown)
    elif engine == "cccp" and refresh is not None:
        found = fit_cccp(density, data, start, refresh, coupling.own_parameters(density), progress=shown)
    else:
        found = mode.fit_map(density, data, start, refresh=refresh, progress=shown)
    if not spec.pairs:
        return found
    samples = found.samples | {"free_weights": found.samples["free_weights"] * data[0].reach}
    return Posterior(found.engine, samples, found.stats | {"mi_weight": weight})


@serial_blas()
def fit_stack(training: Training) -> tuple[Stack, HeldOutScores]:
    """The fitted model, and the experts' held-out scores of the rows that it kept."""
    training, positions = split(training)
    settings, plan = training.settings, Plan.of(training)
    views = len(training.rows.blocks)
    spec = FusionSpec(training.heads, views, views + plan.shared_experts, plan.pairs)
    density, blank = fusion_density(spec), blank_batch(spec, batch_size(spec))
    engine = mode if settings.inference in ("map", "cccp") else svi
    with ThreadPoolExecutor(1) as compiler:  # XLA compiles fusion while the experts are fitted
        compiler.submit(engine.lowered(density, blank).compile)
        if plan.pairs and settings.mi_weight == "auto" and engine is svi:
            compiler.submit(mode.lowered(density, blank).compile)
        targets = Targets.of(training)
        experts, copies = fit_experts(training, targets, plan)
    posterior = fit_fusion(experts, copies, training.labels, targets, settings, training.rng)
    stack = Stack(experts, posterior, np.zeros(0))
    if training.further is not None:
        require_agreement(
            stack.predictor(training.rows.take(slice(PROBE_ROWS)), 2).eta.mean(0), SAME_SOFTWARE
        )
    sample = stack.fused(copies[0].take(slice(None, None, -(-len(training) // 500))), posterior.few).eta.mean(
        0
    )
    axes = np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][: settings.latent_size or 16].T
    return replace(stack, axes=axes), HeldOutScores(positions, training.multiplicity, copies[0])
