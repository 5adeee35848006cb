"""What every engine returns. Predicting reads it, so it needs no JAX."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from pmtl_bayes.arrays import Array, Record


class Stats(TypedDict, total=False):
    """What an engine knows of its own run. A sampler's entries are (chain, draw), under ArviZ's names."""

    converged: bool
    objective: Array  # an optimiser's negative log density, or ELBO, at each step
    regret: Array  # of Hedge, against each view
    mi_weight: float
    diverging: Array
    energy: Array
    lp: Array
    n_steps: Array
    tree_depth: Array
    acceptance_rate: Array
    step_size: Array


@dataclass(frozen=True)
class Posterior(Record, tag="posterior"):
    """Draws of a model's latent and deterministic sites, each of shape (chain, draw, ...).

    A point estimate is one draw. Variational draws are one chain, of antithetic pairs.
    """

    engine: str
    samples: dict[str, Array]
    stats: Stats = field(default_factory=lambda: Stats())

    @property
    def few(self) -> int:
        """How many draws stand for the mean: an antithetic pair cancels its noise, and a sampler's do not."""
        return 32 if self.engine == "nuts" else 2

    def thinned(self, most: int | None = None) -> dict[str, Array]:
        """At most `most` draws, on one leading axis: from the chains in turn, evenly from start to end."""
        chains, draws = next(iter(self.samples.values())).shape[:2]
        if most is None or chains * draws <= most:
            return {
                name: value.reshape(chains * draws, *value.shape[2:]) for name, value in self.samples.items()
            }
        run = 2 if self.engine == "svi" and draws > 1 else 1  # an antithetic pair stays together
        pick, within = np.divmod(np.arange(most), run)
        draw = pick * (draws // run) // -(-most // run) * run + within
        return {name: value[pick % chains, draw] for name, value in self.samples.items()}
