"""The grid search of He et al. (§6.1.3) over λ1, λ2 and z, scored on held-out rows."""

from collections.abc import Iterable
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Training
from pmtl_bayes.data.schema import Schema
from pmtl_bayes.data.training import encode_training
from pmtl_bayes.errors import InputError
from pmtl_bayes.estimator import PartialMultiTask
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.inputs import Column, Features, Labels
from pmtl_bayes.metrics import top_misses
from pmtl_bayes.options import Options, check_options, generator, read_settings
from pmtl_bayes.prediction.fit import fit_rows
from pmtl_bayes.prediction.forecast import Forecast, log_densities
from pmtl_bayes.runtime.progress import track

type Criterion = Literal["one_error", "log_loss"]

PAPER_GRID = {
    "lambda1": (0.01, 0.03, 0.05, 0.1, 0.3, 0.5),
    "lambda2": (0.001, 0.005, 0.01, 0.05, 0.1, 0.5),
    "latent_size": (100, 500),
}
UNUSED = {"gpmt-u": "lambda1", "gpmt-i": "lambda2"}
FOLDS = 4  # of which one is held out


class Search(NamedTuple):
    """The outcome of `grid_search`."""

    model: PartialMultiTask  # at the best setting, fitted on all the rows
    scores: pd.DataFrame  # a row for each setting, the best first
    held_out: pd.Index  # the rows that were scored


def grid_search(
    model: PartialMultiTask,
    X: Features,
    y: Labels,
    groups: Column = None,
    *,
    lambda1: Iterable[float] | None = None,
    lambda2: Iterable[float] | None = None,
    latent_size: Iterable[int] | None = None,
    criterion: Criterion | None = None,
) -> Search:
    """Fit a copy of a preset `model` at every setting, and refit the best one. `model` is left as it is.

    A quarter of the labelled rows, or of the groups, is held out. An option without a grid keeps the value
    that `model` gives it, or else takes the paper's grid. `criterion` defaults to the paper's one-error if
    there are several targets and all are binary, and otherwise to the log loss, which also breaks ties.
    """
    options = model.get_params()
    if options["preset"] is None:
        raise InputError('the grid search belongs to the published model; set preset="gpmt"')
    schema, table, _, rows, labels, members, _ = encode_training(X, y, groups, None, options)
    given = {"lambda1": lambda1, "lambda2": lambda2, "latent_size": latent_size}
    grid = _grid(options, given, sum(block.shape[1] for block in rows.blocks))
    criterion = _criterion(criterion, schema)

    rng = generator(model.random_state)
    held = _held_out(~np.isnan(labels).all(1), members, rng)
    train, test, seed = np.flatnonzero(~held), np.flatnonzero(held), rng.integers(2**63)
    tried = []
    for setting in track(grid, "search", model.progress):
        settings = read_settings(options | setting | {"progress": False}, schema)
        training = Training(rows, labels, schema.heads, members, settings, np.random.default_rng(seed))
        fitted = fit_rows(training.take(train))[0]
        tried.append(setting | _scores(schema, fitted.forecast(rows.take(test)), labels[test]))
    scores = pd.DataFrame(tried).sort_values([criterion, "log_loss"], kind="stable")
    best = clone(model).set_params(**grid[scores.index[0]]).fit(X, y, groups)
    return Search(best, scores.reset_index(drop=True), table.index[test])


def _grid(options: Options, given: Options, columns: int) -> list[Options]:
    """Every setting, checked. The paper's grid is not searched where it would change nothing."""
    axes = {}
    for name, values in given.items():
        if values is not None:
            axes[name] = list(values) if isinstance(values, Iterable) else [values]
            if not axes[name]:
                raise InputError(f"the grid of {name} is empty")
        elif options[name] is not None:
            axes[name] = [options[name]]
        elif name == "latent_size":
            axes[name] = sorted({min(z, columns) for z in PAPER_GRID[name]})
        elif name != UNUSED.get(options["preset"]):
            axes[name] = list(PAPER_GRID[name])
    grid = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    for setting in grid:
        check_options(options | setting)
    return grid


def _binary(schema: Schema) -> list[int]:
    return [t for t, head in enumerate(schema.heads) if head.kind == "binary"]


def _criterion(asked: Criterion | None, schema: Schema) -> Criterion:
    if asked not in (None, "one_error", "log_loss"):
        raise InputError(f"criterion must be 'one_error' or 'log_loss', not {asked!r}")
    binary = len(_binary(schema))
    if asked == "one_error" and binary < 2:
        raise InputError("one-error ranks binary targets, and needs two or more; use criterion='log_loss'")
    return asked or ("one_error" if 1 < binary == len(schema.heads) else "log_loss")


def _held_out(labelled: Array, groups: Array | None, rng: np.random.Generator) -> Array:
    """A mask of whole groups, drawn from those that have a label."""
    groups = np.arange(len(labelled)) if groups is None else groups
    useful = np.unique(groups[labelled])
    if len(useful) < 2:
        raise InputError("the grid search needs labels in at least two rows, of different groups")
    return np.isin(groups, useful[folds(len(useful), FOLDS, None, rng) == 0])


def _scores(schema: Schema, forecast: Forecast, labels: Array) -> dict[str, float]:
    scores = {
        "log_loss": -float(
            np.nanmean(log_densities(forecast.margins(), labels) + schema.log_jacobian(labels))
        )
    }
    if len(binary := _binary(schema)) > 1:
        values = forecast.values()
        scores["one_error"] = top_misses(
            labels[:, binary], np.column_stack([values[t][:, 1] for t in binary])
        )
    return scores
