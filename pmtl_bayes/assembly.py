"""What a fit takes and what it gives, so that one estimator serves every assembly of the model's parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self

import numpy as np

from pmtl_bayes.arrays import Array, Head, Rows
from pmtl_bayes.models.adjustment import Adjustment
from pmtl_bayes.models.priors import UserPrior

if TYPE_CHECKING:
    from pmtl_bayes.inference.posterior import Posterior
    from pmtl_bayes.runtime.progress import Counted
    from pmtl_bayes.stacked.completion import Graph

VARIANTS = ("gpmt", "gpmt-u", "gpmt-i")
CORE_ROWS = 20_000  # the most rows that a fit keeps; the default model takes the others as running sums

type Identified = dict[str, tuple[Array, tuple[str, ...]]]  # draws (chain, draw, ...), and their further axes


@dataclass(frozen=True)
class Settings:
    """The estimator's options that concern the fit. None leaves the choice to the assembly."""

    preset: str | None = None
    inference: str = "svi"
    informative: bool = False
    completion: Literal["mixture", "product"] | None = None
    basis: str | None = None
    latent_size: int | None = None
    lambda1: float | None = None
    lambda2: float | None = None
    mi_weight: float | str = "auto"
    mi_pairs: tuple[tuple[int, int], ...] | None = None
    draws: int | None = None  # per chain
    chains: int = 4
    progress: bool = False
    sites: int = 0  # how many levels get intercepts of their own
    priors: tuple[UserPrior, ...] = ()


@dataclass(frozen=True)
class Training:
    """The training rows, all that is known of each, and how to fit them."""

    rows: Rows
    labels: Array  # (n, T), NaN for unknown
    heads: tuple[Head, ...]
    groups: Array | None  # (n,) codes from 0: rows of one group are held out together
    settings: Settings
    rng: np.random.Generator
    weights: Array | None = None  # (n,) positive, and scaled to sum to Kish's sample size
    multiplicity: Array | None = None  # (n,) in a subsample, how many of all the rows each stands for
    further: Counted[Training] | None = None  # this process's share of the rows that are not in memory
    total: int = 0  # of a subsample, about how many rows there are in all, over every process

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, index: Array | slice) -> Self:
        """The rows at some positions. Every array among the fields has an entry for each row."""
        taken = {name: value[index] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, rows=self.rows.take(index), **taken)  # type: ignore[arg-type]

    @property
    def mass(self) -> Array:
        """(n,) each row's weight in the likelihood of all the rows."""
        factors = [factor for factor in (self.weights, self.multiplicity) if factor is not None]
        return np.prod([np.ones(len(self)), *factors], axis=0)


class Predictor(NamedTuple):
    """Posterior draws of what the families take; see `models.families`."""

    eta: Array  # (S, n, C)
    variance: Array  # (S, n, T)
    parameters: dict[str, Array]  # by site, each (S, 1, ...): at least the families' own


class Completed(NamedTuple):
    """Each cell's mean and standard deviation given the row's observed cells, a dense block per view."""

    mean: list[Array]
    sd: list[Array]  # 0 in an observed cell


class Generator(Protocol):
    """What drawing cells needs of NumPy's generator."""

    def standard_normal(self, size: tuple[int, ...], /) -> Array: ...

    def random(self, size: tuple[int, ...], /) -> Array: ...


class Assembly(Protocol):
    """A fitted model on arrays. It is a `Record`, and runs in NumPy, so predicting compiles nothing."""

    @property
    def posterior(self) -> Posterior:
        """Holds the site `delta`."""

    @property
    def heads(self) -> tuple[Head, ...]:
        """The targets, with any outputs that the fit has added."""

    @property
    def expert_names(self) -> list[str]:
        """What δ weighs after the views."""

    @property
    def cut(self) -> bool:
        """Whether the posterior takes earlier stages as given, so that it cannot unlearn a label."""

    @property
    def priors_in_force(self) -> tuple[dict[str, str], tuple[UserPrior, ...]]:
        """Each latent site's default prior in words, and those that the user replaced."""

    def predictor(self, rows: Rows, draws: int | None) -> Predictor:
        """The families' inputs under `posterior.thinned(draws)`. No row affects another."""

    def weight_noise(self, rows: Rows) -> Array:
        """(draws, n, T): how weights that are integrated out, and not drawn, would move each mean.

        It is in units of the standard deviation of a label about its mean.
        """

    @property
    def graph(self) -> Graph | None:
        """The distribution of a row's cells and labels together. A preset of format 2 has none."""

    def complete(self, rows: Rows, known: Array | None) -> Completed:
        """The marginal of every cell, given the row's other cells and its (n, T) `known` labels."""

    def draw(
        self, rows: Rows, known: Array | None, generators: Sequence[Generator], seeds: Sequence[int] | None
    ) -> list[Array]:
        """A joint draw of the missing cells from each generator, as (draws, n, d) for each view.

        Each of the `seeds` draws the parameters, so that batches of rows can share them.
        """

    def embed(self, rows: Rows) -> Array:
        """The latent embedding, (n, z)."""

    def loadings(self) -> list[Array]:
        """For each view, (z, encoded columns)."""

    def identified(self) -> Identified:
        """The posterior's draws of what the data identify, δ first."""

    def prior(self, draws: int, rng: np.random.Generator) -> Self:
        """The same model with draws from the priors, which leave out every factor."""

    def numpyro_model(self, rows: Rows, labels: Array | None, adjustment: Adjustment) -> Callable[[], None]:
        """A NumPyro model of these rows, which draws their labels if there are none."""


class HeldOut(Protocol):
    """Predictions of training rows, each made without that row's label. They are never saved."""

    @property
    def positions(self) -> Array:
        """Of those rows, among all the training rows."""

    @property
    def mass(self) -> Array:
        """The weight that the fit gave each of them."""

    def predictor(self, assembly: Assembly, index: Array | slice, draws: int | None) -> Predictor:
        """Of some of those rows, under the draws of the assembly, or of a copy with other draws."""
