"""Weights, sites, recalibration, risk intervals and factors.

uv run python benchmarks/studies.py FOLDER
"""

import json
import time

import board
import numpy as np
import pandas as pd
from harness import parser, run_parts, table
from scipy.special import expit

from pmtl_bayes import PartialMultiTask


def whole(name, folder):
    return pd.read_parquet(folder / f"{name}.parquet").reset_index(drop=True)


def weights(args):
    """The mean predicted risk in the population, after a fit with and without the weights."""

    def row(name, case, target, X, y, weights, test_weights):
        known = case.y_test[target].notna()
        rates = {"true rate": np.average(case.y_test[target][known], weights=test_weights[known])}
        for label, given in ("unweighted", None), ("weighted", weights):
            model = PartialMultiTask(case.views, "binary").fit(X, y[[target]], sample_weight=given)
            rates[label] = np.average(
                model.predict_proba(case.X_test).iloc[:, 1][known], weights=test_weights[known]
            )
            rates[f"{label} log loss"] = -model.score(case.X_test, case.y_test[[target]], test_weights)
        return {"sample": name} | rates

    def rows():
        case = board.load("physionet2012", 0, args.folder)
        died = case.y_train["hospital_death"] == 1
        kept, even = died | (np.arange(len(died)) % 6 == 0), pd.Series(1, case.X_test.index)
        sample = case.X_train[kept], case.y_train[kept], np.where(died, 1, 6)[kept]
        yield row("physionet2012, a sixth of the survivors", case, "hospital_death", *sample, even)
        case, survey = (
            board.load("nhanes2009_2012", 0, args.folder),
            whole("nhanes2009_2012", args.folder)["WTMEC2YR"],
        )
        sample = case.X_train, case.y_train, survey[case.X_train.index]
        yield row("nhanes2009_2012, with its weights", case, "diabetes", *sample, survey[case.X_test.index])

    table(rows())


def sites(args):
    """Log loss of death in each type of intensive care unit, on its test rows."""
    case, unit = board.load("physionet2012", 0, args.folder), whole("physionet2012", args.folder)["ICUType"]
    (X, y), (new, truth) = (
        (X.assign(unit=unit).dropna(subset="unit"), y[["hospital_death"]][unit[y.index].notna()])
        for X, y in ((case.X_train, case.y_train), (case.X_test, case.y_test))
    )
    pooled, by_site = (PartialMultiTask(case.views, site=site).fit(X, y) for site in (None, "unit"))

    def row(level):
        here, test = X["unit"] == level, (new[new["unit"] == level], truth[new["unit"] == level])
        elsewhere = PartialMultiTask(case.views, site="unit").fit(X[~here], y[~here])
        few = (X[here][k : k + 50].index for k in range(0, 250, 50))
        return {
            "unit": str(level),
            "no site": -pooled.score(*test),
            "site=": -by_site.score(*test),
            "as a new site": -elsewhere.score(*test),
            "recalibrated on 50 rows": -np.mean(
                [elsewhere.recalibrate(X.loc[i], y.loc[i]).score(*test) for i in few]
            ),
        }

    table(map(row, sorted(X["unit"].unique())))


TRUTHS = {
    "2 of 4 columns": (4, lambda x: x[0] - 0.7 * x[2] - 0.5),
    "all of 20 columns": (20, lambda x: x @ np.linspace(-0.5, 0.5, 20)),
    "a rare event": (6, lambda x: x[0] + 0.5 * x[4] - 3),
    "curves": (8, lambda x: 1.2 * x[0].abs() + np.sin(1.5 * x[5]) - 1),
    "an interaction": (8, lambda x: 0.8 * (x[0] * x[1] + x[5])),
}


def risks(args):
    """The share of true risks, and of true effects of three columns, within their 90% intervals."""

    def covered(width, odds, rows, seed):
        rng = np.random.default_rng(seed)
        X, new = (pd.DataFrame(rng.normal(size=(n, width))) for n in (rows, 300))
        views = {"a": list(range(width // 2)), "b": list(range(width // 2, width))}
        model = PartialMultiTask(views).fit(X, pd.DataFrame({"y": odds(X) > rng.logistic(size=rows)}))
        ends, effects = model.predict_proba_interval(new)["y"][True], model.effects(new, [0, 1, 2])

        def risk(column, value):
            return expit(odds(new.mask(np.broadcast_to(new.columns == column, new.shape), value))).mean()

        inside = [
            e.lower < risk(c, e["to"]) - risk(c, e["from"]) < e.upper for (_, c), e in effects.iterrows()
        ]
        return expit(odds(new)).between(ends["lower"], ends["upper"]).mean(), np.mean(inside)

    def row(name):
        shares = {n: np.mean([covered(*TRUTHS[name], n, seed) for seed in range(10)], 0) for n in (400, 3000)}
        return {"truth": name} | {
            f"{what}, {n} rows": s[k]
            for k, what in enumerate(("risks", "effects"))
            for n, s in shares.items()
        }

    table(map(row, TRUTHS))


def factors(args):
    """The share of each view of tcga_breast that ten factors explain."""
    views = json.loads((args.folder / "tcga_breast.json").read_text())["views"]
    X, start = whole("tcga_breast", args.folder), time.perf_counter()
    model = PartialMultiTask(views, preset="gpmt", latent_size=10).fit(X)
    table([{"seconds": time.perf_counter() - start} | model.variance_explained(X).sum(axis=1).to_dict()])


if __name__ == "__main__":
    PARTS = [weights, sites, risks, factors]
    run_parts(PARTS, parser(__doc__, PARTS).parse_args())
