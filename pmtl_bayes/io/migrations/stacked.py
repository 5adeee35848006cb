"""The records of the default model that have changed since format 2. Each step takes the stored fields."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pmtl_bayes.arrays import Array, Head
from pmtl_bayes.inference.posterior import Posterior, Stats
from pmtl_bayes.models.families import owners
from pmtl_bayes.models.kernel import Regression
from pmtl_bayes.models.trees import Forest
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.stacked.experts import Experts
from pmtl_bayes.stacked.experts.additive import Additive
from pmtl_bayes.stacked.experts.base import Expert, Reader
from pmtl_bayes.stacked.experts.completed_row import CompletedRow
from pmtl_bayes.stacked.experts.other_targets import OtherTargets
from pmtl_bayes.stacked.experts.partners import Partners
from pmtl_bayes.stacked.experts.trees import Trees
from pmtl_bayes.stacked.fitted import Stack
from pmtl_bayes.stacked.outputs import Scale
from pmtl_bayes.stacked.sharing import Sharing

LINKS = {"binary": "logit", "ordinal": "logit", "categorical": "softmax", "real": "identity", "count": "log"}


def scale(heads: tuple[Head, ...], mean: Array, spread: Array, floor: Array) -> Scale:
    return Scale(heads, mean, spread, floor, np.array([LINKS[heads[t].kind] for t in owners(heads)]))


def experts(
    reader: Reader,
    scale: Scale,
    sets: Array,
    views: tuple[Regression, ...],
    whole: Regression,
    across: Regression | None,
    borrower: Regression | None,
    additive: Additive | None,
    forest: Forest | None,
    sharing: Sharing | None,
    informative: bool,
) -> Experts:
    others: list[Expert | None] = [
        additive,
        Trees(forest) if forest else None,
        CompletedRow(whole),
        OtherTargets(across) if across else None,
        Partners(borrower, sharing.pairs) if borrower and sharing else None,
    ]
    return Experts(
        replace(reader, informative=informative), scale, sets, views, tuple(filter(None, others)), sharing
    )


def posterior(engine: str, samples: dict[str, Array], stats: Stats) -> Posterior:
    return Posterior(
        engine, {n.replace("log_doubt", "log_missing_variance"): v for n, v in samples.items()}, stats
    )


def forecast(heads: tuple[Head, ...], parts: tuple[Array, ...], warps: dict[int, Array]) -> Forecast:
    return Forecast(heads, parts, warps, warped_means=False)


STEPS: dict[str, Callable[..., object]] = {
    "Stack": Stack,
    "Scale": scale,
    "Experts": experts,
    "Posterior": posterior,
    "Forecast": forecast,
}
