"""Square-loss experts: each predicts every output's deviation from its mean, on a `Basis`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pmtl_bayes.arrays import Array, Block, Rows
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.privacy import FEWEST_PEOPLE
from pmtl_bayes.inference.conjugate import Exact, Sums
from pmtl_bayes.inference.sharded import sums_of
from pmtl_bayes.models.kernel import Basis, Regression
from pmtl_bayes.runtime.parallel import each
from pmtl_bayes.stacked.outputs import Targets
from pmtl_bayes.stacked.subsample import further_totals

LANDMARKS = 512
PROBES = 16  # posterior draws of the weights, per set of labelled rows, that measure a new row's leverage


class Learned(NamedTuple):
    regression: Regression  # C outputs, then any probes
    scores: list[Array]  # held out, (n, C) for each copy of the rows
    leverage: list[Array]  # (n, label sets) for each copy


def landmarks(training: Training) -> int:
    return 0 if training.settings.basis == "linear" else LANDMARKS


def streamed_sums(
    training: Training,
    targets: Targets,
    bases: list[Basis],
    read: Callable[[Rows], list[tuple[Block, Array]]],
) -> list[dict[int, Sums]]:
    """The further rows' sums for each basis, by label set. `read` gives each one's input, and its rows."""

    def add_up(part: Training) -> list[tuple[tuple[int, int], Array]]:
        batch, sums = targets.for_rows(part), []
        for e, (x, has) in enumerate(read(part.rows)):
            features, seen = bases[e](x), batch.take(has)
            for s in range(targets.sets.max() + 1):
                labelled, _, y = seen.label_set(s)
                weights = None if seen.weights is None else seen.weights[labelled]
                sums.append(((e, s), sums_of(features[labelled], y, weights)))
        return sums

    totals = {
        key: Sums(*np.hsplit(total, [len(total)])) for key, total in further_totals(training, add_up).items()
    }
    return [{s: value for (basis, s), value in totals.items() if basis == e} for e in range(len(bases))]


def leverage_of(probes: Array) -> Array:
    """The weights' share of the variance of a prediction, (n, label sets), from their draws there."""
    ratio = (probes.reshape(len(probes), probes.shape[1] // PROBES, PROBES) ** 2).mean(2)
    return ratio / (1 + ratio)


def ridges(exact: Exact, owners: Array, smoothed: Array) -> tuple[Array, Array]:
    """Each output's ridge, and a factor for its predictions, which is 1 unless it is to be `smoothed`."""
    owners, (ridge, factor) = np.unique(owners, return_inverse=True)[1], np.ones((2, len(owners)), "float32")
    if not smoothed.all():
        ridge = exact.choose_ridge(owners)
    if smoothed.any():
        ridge[smoothed], factor[smoothed] = (part[smoothed] for part in exact.choose_for_classes(owners))
    return ridge, factor


def fit_ridge(
    basis: Basis,
    copies: list[Block],
    targets: Targets,
    more: Mapping[int, Sums] | None = None,
    rng: np.random.Generator | None = None,
    smooth: bool = False,
) -> Learned:
    """Fit on the first copy of the rows and on the sums of `more`, by label set, and predict each copy.

    With `rng`, the regression also gets probes. Absence is not the expert's to learn from, so the mean label
    of the rows that it saw is left out of its predictions. A `smooth` expert takes a larger ridge for
    categorical targets. The views' experts are smooth and the completed row's is not, so δ can choose.
    """
    features = [basis(x, training=True) for x in copies]
    (n, p), outputs, sets = features[0].shape, len(targets.owner), targets.sets.max() + 1
    weights = np.zeros((p, outputs + (0 if rng is None else sets * PROBES)), "float32")
    intercept = np.zeros(weights.shape[1], "float32")
    scores = [np.zeros((n, outputs), "float32") for _ in copies]
    leverage = [np.zeros((n, sets), "float32") for _ in copies]
    generators = None if rng is None else rng.spawn(sets)
    smoothed = smooth & targets.scale.having("softmax")

    def fit_set(s: int) -> None:
        labelled, columns, y = targets.label_set(s)
        seen, rest = targets.take(labelled), (more or {}).get(s)
        groups = seen.groups
        if len(y) < FEWEST_PEOPLE or (groups is not None and (groups == groups[0]).all()):
            return
        rows = slice(None) if labelled.all() else labelled  # a slice makes no copy
        exact = whole = Exact.of(features[0][rows], y, groups, rest, seen.weights, seen.multiplicity)
        if (
            groups is not None and rest is not None
        ):  # a kept group may have further rows, which it must not see
            exact = Exact.of(features[0][rows], y, groups, None, seen.mass)
        ridge, factor = ridges(exact, targets.owner[columns], smoothed[columns])
        growth = np.float32(whole.count / exact.count)
        weights[:, columns], typical = factor * whole.weights(growth * ridge)[0], np.median(ridge)
        intercept[columns] = -whole.centre @ weights[:, columns]
        if generators is not None:
            probes = slice(outputs + s * PROBES, outputs + (s + 1) * PROBES)
            weights[:, probes] = exact.weight_noise(typical, PROBES, generators[s])
            intercept[probes] = -exact.centre @ weights[:, probes]
        for copy, phi in enumerate(features):
            probe = exact.probe(phi[rows]) if copy else exact.rows
            scores[copy][np.ix_(labelled, columns)] = factor * (exact.held_out(ridge, probe) - exact.mean)
            scores[copy][np.ix_(~labelled, columns)] = (
                phi[~labelled] @ weights[:, columns] + intercept[columns]
            )
            if generators is not None:
                share = np.minimum(probe * probe @ exact.gains(typical[None])[:, 0], 1)
                leverage[copy][:, s], leverage[copy][labelled, s] = share.mean(), share

    each(fit_set, range(sets))
    return Learned(basis.regression(weights, intercept), scores, leverage)
