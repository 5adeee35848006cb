"""From encoded training rows to a `Fitted` model, whichever assembly the settings ask for."""

from dataclasses import replace

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import HeldOut, Predictor, Training
from pmtl_bayes.data.ordering import canonical_order, renumbered
from pmtl_bayes.inference.sampling import RARE, design_effect, effective, importance_sample, rarity
from pmtl_bayes.models.families import responses
from pmtl_bayes.prediction.dependence import INDEPENDENT, Dependence
from pmtl_bayes.prediction.fitted import Fitted, forecast_by
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.prediction.mapping import Mappings
from pmtl_bayes.prediction.spread import Spread
from pmtl_bayes.published.fit import fit_published
from pmtl_bayes.runtime.parallel import serial_blas
from pmtl_bayes.stacked.fit import fit_stack
from pmtl_bayes.stacked.sharing import choose_pairs

FUSION_PAIRS = 64  # its draws are cheap, and a rare event's risk is far from linear in them
RESIDUAL_ROWS, RESIDUAL_CELLS = 8000, 1_200_000  # the most rows whose residuals are studied, and labels


@serial_blas()
def fit_rows(training: Training) -> tuple[Fitted, HeldOut | None, Array]:
    """The fit, its held-out predictions, and the order it put the rows in, which their content decides."""
    order = canonical_order(training.rows, training.labels, training.groups)
    training = training.take(order)
    training = replace(training, groups=None if training.groups is None else renumbered(training.groups))
    assembly, held_out = (fit_published if training.settings.preset else fit_stack)(training)
    training = replace(training, heads=assembly.heads)
    heads, rng, few = training.heads, training.rng, assembly.posterior.few
    base = Forecast.base_rates(heads, training.labels, effective(training.mass))
    fitted = Fitted(
        assembly, base, len(training), Mappings.none(), (~np.isnan(training.labels)).sum(0), INDEPENDENT
    )
    if held_out is not None:
        fitted = replace(fitted, pairs=FUSION_PAIRS)
        training = replace(training.take(held_out.positions), weights=held_out.mass, multiplicity=None)

    def predictor(index: Array, draws: int | None) -> Predictor:
        """Of training rows. A joint posterior has no held-out predictions, and overfits little."""
        rows = training.rows.take(index)
        given = (
            assembly.predictor(rows, draws)
            if held_out is None
            else held_out.predictor(assembly, index, draws)
        )
        return fitted.adjusted(given, rows)

    pairs = choose_pairs(training.labels, heads, training.settings)
    mappings = Mappings.learn(heads, training.labels, pairs, lambda index: predictor(index, 4), rng)
    numeric = any(head.kind in ("real", "count") for head in heads)
    if not numeric and len(heads) <= 1:
        return replace(fitted, mappings=mappings), held_out, order

    importance = np.maximum(rarity(responses(heads, training.labels)) / RARE, 1) * training.rows.present.any(
        1
    )
    index, times = importance_sample(
        importance + 1e-9, min(RESIDUAL_ROWS, max(RESIDUAL_CELLS // len(heads), 500))
    )
    some = replace(training.take(index), multiplicity=effective(times))

    def forecast() -> Forecast:
        return forecast_by(heads, lambda part, draws: predictor(index[part], draws), some.rows, few)

    residual = forecast()
    if numeric and assembly.graph is not None:
        spread = Spread.learn(some, assembly.graph, residual, lambda rows: fitted.forecast(rows, few))
        fitted = replace(fitted, spread=spread)
        residual = residual if spread is None else forecast()
    if numeric and held_out is not None:
        residual = residual.recalibrated(some.labels, some.groups, some.mass)
    labels = np.where(some.rows.present.any(1, keepdims=True), some.labels, np.nan)
    alike = design_effect(np.nansum(responses(heads, labels), 1), some.groups)
    dependence = (
        Dependence.learn(residual.margins(), labels, some.mass / alike) if len(heads) > 1 else INDEPENDENT
    )
    return (
        replace(fitted, base=replace(base, warps=residual.warps), mappings=mappings, dependence=dependence),
        held_out,
        order,
    )
