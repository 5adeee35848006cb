"""From encoded training rows to a `Fitted` model, whichever assembly the settings ask for."""

from dataclasses import replace
from functools import partial

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import HeldOut, Predictor, Training
from pmtl_bayes.data.ordering import canonical_order, renumbered
from pmtl_bayes.prediction.fitted import Fitted, forecast_by
from pmtl_bayes.prediction.forecast import Forecast
from pmtl_bayes.prediction.mapping import Mappings
from pmtl_bayes.published import fit_published
from pmtl_bayes.stacked.fit import fit_stack
from pmtl_bayes.stacked.sharing import choose_pairs


def fit_rows(training: Training) -> tuple[Fitted, HeldOut | None, Array]:
    """The fit, its held-out predictions, and the order it put the rows in, which their content decides."""
    order = canonical_order(training.rows, training.labels, training.groups)
    training = training.take(order)
    training = replace(training, groups=None if training.groups is None else renumbered(training.groups))
    assembly, held_out = (fit_published if training.settings.preset else fit_stack)(training)
    heads, base, rows = training.heads, Forecast.base_rates(training.heads, training.labels), len(training)
    labelled = (~np.isnan(training.labels)).sum(0)

    def in_sample(index: Array, draws: int | None) -> Predictor:
        return assembly.predictor(training.rows.take(index), draws)

    predictor = in_sample if held_out is None else partial(held_out.predictor, assembly)
    if held_out is not None:
        training = replace(training.take(held_out.positions), multiplicity=held_out.multiplicity)
        if any(not head.classes for head in heads):
            forecast = forecast_by(heads, predictor, training.rows, assembly.posterior.few)
            base = replace(base, warps=forecast.recalibrated(training.labels, training.groups).warps)
    pairs = choose_pairs(training.labels, heads, training.settings)
    mappings = Mappings.learn(heads, training.labels, pairs, lambda index: predictor(index, 4), training.rng)
    return Fitted(assembly, base, rows, mappings, labelled), held_out, order
