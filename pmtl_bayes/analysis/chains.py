"""The checks on a sampler's chains, with ArviZ's rank-normalised R-hat and bulk ESS."""

from collections.abc import Iterator

import numpy as np
from arviz_stats.base import array_stats

from pmtl_bayes.analysis.findings import Finding
from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.posterior import Stats

ENTRIES = 150  # of one quantity, evenly spaced, so that a check takes seconds at most
DIVERGENT = 0.002  # the share of draws past which divergences are a problem
LONGER = "Raise draws; if that does not help, use inference='svi'."


def _mixing(value: Array) -> tuple[float, float]:
    """The largest R-hat and the smallest bulk ESS among a quantity's entries. One chain is split in two."""
    entries = value.reshape(*value.shape[:2], -1).transpose(2, 0, 1)
    entries = entries[np.ptp(entries, axis=(1, 2)) > 0]
    entries = entries[:: max(-(-len(entries) // ENTRIES), 1)].astype(float)
    if not len(entries):
        return 1.0, np.inf
    if len(value) == 1:
        entries = entries[..., : value.shape[1] // 2 * 2].reshape(len(entries), 2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat, ess = array_stats.rhat(entries), array_stats.ess(entries)
    return float(np.where(np.isnan(rhat), np.inf, rhat).max()), float(np.nan_to_num(ess).min())


def _transitions(stats: Stats) -> Iterator[Finding]:
    diverging, energy = stats["diverging"], stats["energy"].astype(float)
    if diverging.any():
        yield Finding(
            "problem" if diverging.mean() > DIVERGENT else "caution",
            f"{diverging.sum():,} of {diverging.size:,} transitions diverged, so part of the posterior may "
            "have been missed.",
            "Compare with inference='svi'; under a preset, lower latent_size.",
        )
    else:
        yield Finding("fine", "No transition diverged.")
    if (np.mean(np.diff(energy) ** 2, 1) < 0.3 * energy.var(1)).any():
        yield Finding("caution", "A chain's BFMI is under 0.3: it reaches the tails slowly.", LONGER)


def chain_findings(quantities: dict[str, Array], stats: Stats) -> Iterator[Finding]:
    chains, draws = quantities["delta"].shape[:2]
    if draws < 8:
        yield Finding("problem", f"Chains of {draws} draws are too short to judge.", "Raise draws.")
        return
    yield from _transitions(stats)
    if chains == 1:
        yield Finding("caution", "One chain cannot show that the start was forgotten.", "Set chains=4.")
    mixing = {name: _mixing(value) for name, value in quantities.items()}
    worst, slowest = max(mixing, key=lambda n: mixing[n][0]), min(mixing, key=lambda n: mixing[n][1])
    rhat, ess = mixing[worst][0], mixing[slowest][1]
    said = f"the largest R-hat is {rhat:.3f}, in {worst}"
    if rhat > 1.05:
        yield Finding("problem", f"The chains disagree: {said}, and should be under 1.05.", LONGER)
    elif rhat > 1.01:
        yield Finding("caution", f"The chains nearly agree: {said}.", "Raise draws to get it under 1.01.")
    else:
        yield Finding("fine", f"The chains agree: {said}.")
    said = f"The smallest effective sample size (ESS) is {ess:,.0f}, in {slowest}"
    if ess < 100:
        yield Finding("problem", f"{said}: too few even for a mean.", "Raise draws to get it over 400.")
    elif ess < 400:
        yield Finding("caution", f"{said}: enough for means, but not for tails.", "Raise draws to reach 400.")
    else:
        yield Finding("fine", f"{said}.")
