"""What a fitted assembly of the model's parts offers, so that one estimator serves every one of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pmtl_bayes.arrays import Array, Rows
from pmtl_bayes.inference.density import Posterior
from pmtl_bayes.models.graph import Completion

CORE_ROWS = 20_000  # the most rows that a fit keeps; the default model takes the others as running sums


class Predictor(NamedTuple):
    """Posterior draws of what the heads take; see `models.likelihoods`."""

    eta: Array  # (S, n, C)
    blur: Array  # (S, n, T)
    own: dict[str, Array]  # by site, each (S, 1, ...): at least the families' parameters


class Completed(NamedTuple):
    """Each cell's mean and standard deviation given the row's observed cells, a dense block per view."""

    mean: list[Array]
    sd: list[Array]  # 0 in an observed cell


@dataclass(frozen=True)
class Settings:
    """The estimator's options that concern the fit. None leaves the choice to the assembly."""

    inference: str = "svi"
    informative: bool = False
    completion: Completion | None = None
    basis: str | None = None
    latent_size: int | None = None
    lambda1: float | None = None
    lambda2: float | None = None
    mi_weight: float | str = "auto"
    mi_pairs: tuple[tuple[int, int], ...] | None = None
    draws: int | None = None  # per chain
    chains: int = 4
    progress: bool = False


class Assembly(Protocol):
    """A fitted model on arrays. It is a `Record`, and runs in NumPy, so predicting compiles nothing."""

    @property
    def posterior(self) -> Posterior:
        """Holds the site `delta`."""

    def predictor(self, rows: Rows, draws: int | None) -> Predictor:
        """The heads' inputs under `posterior.thinned(draws)`. No row affects another."""

    def leverage(self, rows: Rows) -> Array:
        """(n, T): the share of the variance that is due to weights that are integrated out, and not drawn."""

    def complete(self, rows: Rows) -> Completed:
        """The graph's marginal for every cell."""

    def draw(self, rows: Rows, generators: Sequence[np.random.Generator]) -> list[Array]:
        """A joint draw of the missing cells from each generator, as (draws, n, d) for each view."""

    def embed(self, rows: Rows) -> Array:
        """The latent embedding, (n, z)."""
