"""Two label sets on disjoint rows: default settings against mi_weight=0.

    uv run python benchmarks/coupling.py FOLDER

`a` is the first label set, and the scarcer. Each figure is a mean over the seeds.
"""

import time
from dataclasses import replace
from functools import partial

import board
import numpy as np
import pandas as pd
from harness import parser, run_parts, table

from pmtl_bayes import PartialMultiTask

CASES = [(name, labelled) for labelled in ((100, 2000), (500, 500)) for name in ("ng20", "mnist5k")]


def fit(case, **options):
    start = time.perf_counter()
    model = PartialMultiTask(case.views, case.targets, **options).fit(case.X_train, case.y_train)
    return model, time.perf_counter() - start


def scores(case, **options):
    proba = fit(case, **options)[0].predict_proba(case.X_test)
    each = {t: board.score(replace(case, targets={t: "categorical"}), proba, None) for t in "ab"}
    return pd.DataFrame(each).stack()


def paired(cases):
    """The scores without and with the coupling, each with a row per seed."""
    runs = [(scores(case, mi_weight=0), scores(case)) for case in cases]
    return [pd.DataFrame(side) for side in zip(*runs, strict=True)]


def seeds(args, name, labelled):
    return [board.two_taxonomies(name, labelled, seed, args.folder) for seed in args.seeds]


def gains(args):
    """Alone, and then coupled."""

    def rows():
        for name, labelled in CASES:
            alone, both = (side.mean() for side in paired(seeds(args, name, labelled)))
            for t in "ab":
                change = {m: f"{alone[m, t]:.3f} → {both[m, t]:.3f}" for m in ("error", "log_loss")}
                fewer = f"{1 - both['error', t] / alone['error', t]:.1%}"
                yield {"data": name, "labels": labelled, "target": t, "fewer errors": fewer} | change

    table(rows())


def spoiled(case, how):
    """With `b` shuffled, or replaced by classes that the features predict and that `a` is unrelated to."""
    rng, y = np.random.default_rng(0), pd.concat([case.y_train, case.y_test])
    known = y["b"].notna().to_numpy()
    if how == "shuffled":
        b = rng.permutation(y["b"].to_numpy(object)[known])
    else:  # quartiles of a random direction, made orthogonal to the class means of `a` on the training rows
        x = pd.concat([case.X_train, case.X_test]).astype(float)
        means = case.X_train.groupby(case.y_train["a"], observed=True).mean().to_numpy(float)
        direction = rng.standard_normal(x.shape[1])
        direction -= np.linalg.pinv(means) @ (means @ direction)
        b = pd.qcut((x @ direction).rank(method="first"), 4, labels=list("wxyz")).to_numpy(object)[known]
    y["b"] = pd.Series(b, y.index[known], dtype=object)
    return replace(case, y_train=y.loc[case.y_train.index], y_test=y.loc[case.y_test.index])


def harm(args):
    """The change in log loss, ± its paired standard error, when `b` says nothing about `a`."""

    def row(name, labelled, how):
        alone, both = paired(spoiled(case, how) for case in seeds(args, name, labelled))
        change = (both / alone - 1)["log_loss"]
        cells = {f"of {t}": f"{change[t].mean():+.1%} ± {change[t].sem():.1%}" for t in "ab"}
        return {"data": name, "labels": labelled, "b": how} | cells

    table(row(*case, how) for case in CASES for how in ("shuffled", "unrelated"))


def preset(args):
    """The preset's first label set: alone, with its partner's weights, and with the factor too."""

    def row(name):
        cases, gpmt = seeds(args, name, (100, 2000)), partial(scores, preset="gpmt")
        ways = {"alone": 0, "shared weights": 1e-6, "and the factor": "auto"}
        errors = {
            way: np.mean([gpmt(case, mi_weight=w)["error", "a"] for case in cases]) for way, w in ways.items()
        }
        unrelated = [spoiled(case, "unrelated") for case in cases]
        change = np.mean([(gpmt(case) / gpmt(case, mi_weight=0))["log_loss", "a"] - 1 for case in unrelated])
        fewer = 1 - errors["and the factor"] / errors["alone"]
        return (
            {"data": name}
            | errors
            | {"fewer errors": f"{fewer:.0%}", "log loss if unrelated": f"{change:+.1%}"}
        )

    table(map(row, ("ng20", "mnist5k")))


def cost(args):
    """Seconds of a fit, once compiled."""

    def row(name, labelled):
        case = seeds(args, name, labelled)[0]
        fit(case)
        auto, fixed = fit(case)[1], fit(case, mi_weight=0.1)[1]
        return {"data": name, "labels": labelled, "auto": auto, "weight 0.1": fixed, "ratio": auto / fixed}

    table(row(*case) for case in CASES)


def mapping(args):
    """`correspondence` against the test rows' true table."""

    def measure(case):
        model = fit(case)[0]
        found, ends = model.correspondence("a", "b"), model.correspondence_interval("a", "b")
        truth = pd.crosstab(case.y_test["a"], case.y_test["b"], normalize="index").reindex_like(found)
        lower, upper = (ends.xs(end, axis=1, level=1) for end in ("lower", "upper"))
        linked = truth.to_numpy() > 0
        return {
            "total variation": (found - truth).abs().sum(axis=1).mean() / 2,
            "cells rightly called linked": ((found > 0.1) == (truth > 0.1)).mean(axis=None),
            "90% intervals come within 0.02": ((lower - 0.02 <= truth) & (truth <= upper + 0.02))
            .to_numpy()[linked]
            .mean(),
        }

    means = ((case, pd.DataFrame(map(measure, seeds(args, *case))).mean()) for case in CASES)
    table({"data": name, "labels": labelled} | mean.to_dict() for (name, labelled), mean in means)


if __name__ == "__main__":
    PARTS = [gains, harm, mapping, preset, cost]
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--seeds", type=int, nargs="+", default=range(5))
    run_parts(PARTS, arguments.parse_args())
