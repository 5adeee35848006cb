"""Fitting the default model: experts first, then fusion on their held-out scores. The posterior is cut."""

from dataclasses import replace

import numpy as np

from pmtl_bayes.arrays import Array, Head, Rows
from pmtl_bayes.assembly import Settings
from pmtl_bayes.inference.density import Density, Posterior
from pmtl_bayes.inference.map import fit_map
from pmtl_bayes.inference.nuts import fit_nuts
from pmtl_bayes.inference.svi import fit_guide, fit_svi
from pmtl_bayes.models.fusion import FusionData, FusionSpec, fusion
from pmtl_bayes.models.likelihoods import owners
from pmtl_bayes.stacked.experts import Opinions
from pmtl_bayes.stacked.experts_fit import Stream, Training, fit_experts
from pmtl_bayes.stacked.fitted import Stack, fusion_data, fusion_spec
from pmtl_bayes.stacked.outputs import Targets

REHEARSED = 0.3  # the weight of a row's copy with hidden views; the row as given has the rest
BATCH_SCORES = 1 << 16  # in one step of fusion, about
FUSION_SCORES = 3e7  # in all


def batch_size(spec: FusionSpec) -> int:
    """It does not depend on the rows, so a fit on more or fewer of them compiles nothing."""
    return int(np.clip(BATCH_SCORES // (len(owners(spec.heads)) * spec.experts), 64, 512))


def fusion_batches(
    training: Training, labels: Array, size: int | None, rng: np.random.Generator
) -> list[FusionData]:
    """The labelled rows of every copy, shuffled into padded batches of `size`, or all in one."""
    usable = [np.flatnonzero(copy.present.any(1) & ~np.isnan(labels).all(1)) for copy in training.copies]
    shares = np.ones((len(usable), len(labels)), "float32")
    if len(usable) > 1:
        shares[0, usable[1]], shares[1] = 1 - REHEARSED, REHEARSED
    spec = fusion_spec(training.experts)
    most = int(FUSION_SCORES / (len(owners(spec.heads)) * spec.experts * len(usable)))
    usable = [rng.permutation(rows)[:most] for rows in usable]
    count = 1 if size is None else max(-(-(sum(map(len, usable))) // (size - len(usable) + 1)), 1)
    batches = []
    for b in range(count):
        chosen = [rows[b::count] for rows in usable]
        spare = 0 if size is None else size - sum(map(len, chosen))
        chosen[0] = np.concatenate([chosen[0], np.full(spare, -1)])
        parts = [
            fusion_data(training.experts, copy.take(rows))
            for copy, rows in zip(training.copies, chosen, strict=True)
        ]
        rows = np.concatenate(chosen)
        batches.append(
            FusionData(
                np.concatenate([part.scores for part in parts], -1),
                np.vstack([part.present for part in parts]),
                np.vstack([part.leverage for part in parts]),
                parts[0].base,
                np.where(rows[:, None] < 0, np.nan, labels[rows]).astype("float32"),
                count
                * np.concatenate([share[own] for share, own in zip(shares, chosen, strict=True)])[:, None],
            )
        )
    return batches


def fit_fusion(training: Training, labels: Array, settings: Settings, rng: np.random.Generator) -> Posterior:
    spec = fusion_spec(training.experts)
    batches = fusion_batches(training, labels, batch_size(spec), rng)
    density = Density.of(fusion, spec, batches[0])
    start, shown = density.flatten(), settings.progress
    if settings.inference == "svi":
        draws = settings.draws or int(np.clip(2e6 // density.size, 32, 400))
        return fit_svi(density, batches, start, rng, draws=draws, progress=shown)
    if settings.inference == "nuts":
        start = fit_guide(density, batches, start, rng, progress=shown).loc
        (data,) = fusion_batches(training, labels, None, rng)
        return fit_nuts(
            density, data, start, rng, draws=settings.draws or 500, chains=settings.chains, progress=shown
        )
    return fit_map(density, batches, start, progress=shown)


def fit_stack(
    rows: Rows,
    labels: Array,
    heads: tuple[Head, ...],
    groups: Array | None,
    settings: Settings,
    rng: np.random.Generator,
    stream: Stream | None = None,
) -> tuple[Stack, Opinions]:
    """The fitted model, and the experts' held-out opinions of `rows`. `stream` holds any further rows."""
    training = fit_experts(rows, Targets.of(labels, heads, groups), stream, settings, rng)
    stack = Stack(training.experts, fit_fusion(training, labels, settings, rng), np.zeros(0))
    sample = stack.fused(training.copies[0].take(slice(None, None, -(-len(rows) // 500))), 2).eta.mean(0)
    axes = np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][: settings.latent_size or 16].T
    return replace(stack, axes=axes), training.copies[0]
