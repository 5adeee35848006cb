"""Fitting the default model: experts first, then fusion on their held-out scores. The posterior is cut."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.assembly import Settings, Training
from pmtl_bayes.inference import map as mode
from pmtl_bayes.inference import svi
from pmtl_bayes.inference.cccp import fit_cccp
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.nuts import fit_nuts
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.inference.sharded import require_agreement
from pmtl_bayes.models.families import owners
from pmtl_bayes.models.fusion import FusionData, FusionSpec, coupled_outputs, fuse
from pmtl_bayes.models.mutual_information import chances, coupled
from pmtl_bayes.runtime.parallel import serial_blas
from pmtl_bayes.stacked.batching import batch_size, blank_batch, fusion_batches
from pmtl_bayes.stacked.contrasts import with_contrasts
from pmtl_bayes.stacked.coupling import FOLDS, Factor, with_coupling
from pmtl_bayes.stacked.density import fusion_density
from pmtl_bayes.stacked.experts import Experts, choose_experts, fit_experts
from pmtl_bayes.stacked.experts.base import Scores
from pmtl_bayes.stacked.fitted import HeldOutScores, Stack
from pmtl_bayes.stacked.graph_fit import learn_graph
from pmtl_bayes.stacked.propensity import Propensity
from pmtl_bayes.stacked.reparam import SoftplusWeights
from pmtl_bayes.stacked.sharing import coupled_pairs
from pmtl_bayes.stacked.subsample import PROBE_ROWS, split

FEW_OUTPUTS = 64
SAME_SOFTWARE = "run every process on the same kind of machine, with the same libraries and threads"


def is_short(spec: FusionSpec) -> bool:
    """Fusion's rows are bounded, so its run is long only with many outputs."""
    return len(owners(spec.heads)) <= FEW_OUTPUTS


def draws_kept(density: Density, settings: Settings) -> int:
    return settings.draws or int(np.clip(5e5 // density.size, 32, 400))


def fit_fusion(spec: FusionSpec, experts: Experts, copies: list[Scores], training: Training) -> Posterior:
    """Its `stats` have the factor's `mi_weight`, where there are coupled targets."""
    settings, labels, rng, density = training.settings, training.labels, training.rng, fusion_density(spec)
    shown, engine, batched = (
        settings.progress,
        settings.inference,
        partial(fusion_batches, spec, experts, copies, training),
    )
    batches, start, refresh = batched(batch_size(spec)), density.flatten(), None
    data, weight, outputs = batches.data, 0.0, coupled_outputs(spec.heads, spec.pairs)

    def factor_in(density: Density) -> Factor:
        def likely(flat: Array, parts: Sequence[FusionData]) -> list[Array]:
            sites = density.constrained(flat, parts[0])
            return [
                chances(spec.heads, coupled(spec.pairs), *fuse(spec, sites, part), sites) for part in parts
            ]

        return Factor(density, spec.heads, spec.pairs, likely)

    def weighted(parts: list[FusionData], weight: float, helped: Array | bool) -> list[FusionData]:
        """With the factor at a weight, and free weights for the coupled outputs that `helped` marks."""
        return [
            part._replace(reach=part.reach * helped)
            for part in with_coupling(parts, weight=np.float32(weight))
        ]

    factor, helped = factor_in(density), settings.mi_weight != 0
    if spec.pairs:
        if settings.mi_weight == "auto":
            fold = folds(len(labels), FOLDS, training.groups, rng)
            weight, targets = factor.choose_weight(
                lambda w: weighted(data, w, w > 0), batches.rows, labels, fold, shown
            )
            helped = np.isin(owners(spec.heads)[outputs], targets)
        else:
            weight = float(settings.mi_weight)
        data, refresh = weighted(data, weight, helped), factor.refresh
    if refresh is not None and engine in ("map", "cccp"):  # from the single-task classifiers
        start = mode.find_mode(density, weighted(data, 0, helped), start)[0]

    if engine in ("svi", "nuts"):
        density = SoftplusWeights.over(density)
        start, refresh = density.place(start), refresh and factor_in(density).refresh
    tuning: svi.Tuning = {"refresh": refresh, "short": is_short(spec)}
    if engine == "svi":
        draws = draws_kept(density, settings)
        posterior = svi.fit_svi(density, data, start, rng, draws=draws, progress=shown, **tuning)
    elif engine == "nuts":
        start = svi.fit_guide(density, data, start, rng, progress=shown, **tuning).loc
        (whole,) = batched(None).data
        if whole.coupling is not None:  # all the rows, so the factor is exact
            (whole,) = weighted(with_coupling([whole], reference=None), weight, helped)
        draws = settings.draws or 1000
        posterior = fit_nuts(
            density, whole, start, rng, draws=draws, chains=settings.chains, acceptance=0.93, progress=shown
        )
    elif engine == "cccp" and refresh is not None:
        blocks = factor.blocks({"intercept": np.arange(len(experts.scale.mean)), "free_weights": outputs})
        posterior = fit_cccp(density, data, start, refresh, blocks, progress=shown)
    else:
        posterior = mode.fit_map(density, data, start, refresh=refresh, progress=shown)
    if not spec.pairs:
        return posterior
    samples = posterior.samples | {"free_weights": posterior.samples["free_weights"] * data[0].reach}
    return Posterior(posterior.engine, samples, posterior.stats | {"mi_weight": weight})


@serial_blas()
def fit_stack(training: Training) -> tuple[Stack, HeldOutScores]:
    """The fitted model, and the experts' held-out scores of the rows that it kept."""
    training, positions = split(training)
    settings, views = training.settings, len(training.rows.blocks)
    training = replace(training, heads=with_contrasts(training))
    pairs = coupled_pairs(training)
    # A floor that no label touches changes no density, and without it like fits share their compiled code.
    touched = (training.labels <= [head.floor for head in training.heads]).any(0)
    heads = tuple(
        h if t or h.kind != "real" else Head("real") for h, t in zip(training.heads, touched, strict=True)
    )
    count = views + len(choose_experts(training, pairs))
    spec = FusionSpec(heads, views, count, pairs, settings.sites, settings.priors)
    density, blank = fusion_density(spec), blank_batch(spec, batch_size(spec))
    by_mode = settings.inference in ("map", "cccp")
    with ThreadPoolExecutor(1) as compiler:  # XLA compiles fusion while the experts are fitted
        if not by_mode:
            compiler.submit(svi.lowered(SoftplusWeights.over(density), blank, is_short(spec)).compile)
        if by_mode or (pairs and settings.mi_weight == "auto"):
            compiler.submit(mode.lowered(density, blank).compile)
        graph, taught = learn_graph(training), training
        if not settings.informative:
            # The experts do not see the site, so to them a gap that goes with it would stand for it.
            taught = Propensity.learn(graph, training).weighted(training)
            training = (
                Propensity.learn(graph, training, settings.sites).weighted(training)
                if settings.sites
                else taught
            )
        experts, copies = fit_experts(taught, graph, pairs)
    posterior = fit_fusion(spec, experts, copies, training)
    stack = Stack(experts, posterior, np.zeros(0), settings.priors)
    if training.further is not None:
        require_agreement(
            stack.predictor(training.rows.take(slice(PROBE_ROWS)), 2).eta.mean(0), SAME_SOFTWARE
        )
    some = copies[0].take(slice(None, None, -(-len(training) // 500)))
    sample = stack.fused(some, posterior.few).eta.mean(0)
    axes = np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][: settings.latent_size or 16].T
    return replace(stack, axes=axes), HeldOutScores(positions, training.mass, copies[0])
