"""The concave-convex procedure of Quadrianto et al.: the classifiers in turn, against the linearised factor.

Each coupled target is a maximum-entropy classifier, and moves alone while the factor is held linear in its
predictions. That bounds the log joint from below and touches it at the start, so the log joint never falls.
The parameters that targets share then move against the factor itself.
"""

from collections.abc import Sequence

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.inference.density import Data, Density, Refresh
from pmtl_bayes.inference.map import find_mode
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.runtime.progress import track


def fit_cccp(
    density: Density,
    batches: Sequence[Data],
    baseline: Array,
    refresh: Refresh,
    blocks: Sequence[Array],
    *,
    rounds: int = 30,
    tolerance: float = 1e-4,
    progress: bool = False,
) -> Posterior:
    """Ascend from `baseline`, the single-task classifiers. `blocks` masks each one's own parameters."""
    flat, shared, objective = baseline, ~np.any(blocks, axis=0), [np.inf]
    for _ in track(range(rounds), "cccp", progress):
        for block in blocks:
            flat = find_mode(density, refresh(flat, batches), flat, free=block, max_steps=20)[0]
        flat, stats = find_mode(density, batches, flat, refresh=refresh, free=shared, max_steps=5)
        objective.append(stats["objective"][-1])
        if converged := bool(objective[-2] - objective[-1] < tolerance * abs(objective[-1])):
            break
    stats = {"converged": converged, "objective": np.array(objective[1:])}
    return density.posterior("cccp", flat[None, None], batches[0], stats)
