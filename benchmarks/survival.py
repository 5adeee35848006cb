"""The survival board: censored times to an event, on real cohorts, beside scikit-survival's models.

    uv run python benchmarks/survival.py FOLDER  # the product over the best peer in survival.csv
    uv run python benchmarks/survival.py FOLDER --peers cox,forest,boosting smart  # needs scikit-survival

The score is the Brier score with inverse-probability-of-censoring weights (Graf et al. 1999), averaged over
nine times and three splits, over that of the Kaplan-Meier curve. Lower is better, and 1 is no skill.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).resolve().parent
NAMES = ["smart", "rotterdam", "flchain", "dbcd", "prostate"]
SEEDS = (0, 1, 2)
Array = np.ndarray


@dataclass
class Cohort:
    views: dict[str, list[str]]
    targets: dict[str, dict[str, str]]
    X_train: pd.DataFrame
    y_train: pd.DataFrame  # columns time and event
    X_test: pd.DataFrame
    y_test: pd.DataFrame
    times: Array


def load(name: str, seed: int, folder: Path) -> Cohort:
    spec = json.loads((folder / f"{name}.json").read_text())
    table = pd.read_parquet(folder / f"{name}.parquet")
    X, y = table[sum(spec["views"].values(), [])], table[["time", "event"]]
    train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [int(0.7 * len(X))])
    times = np.unique(
        np.quantile(y["time"].iloc[train][y["event"].iloc[train] == 1], np.linspace(0.1, 0.9, 9))
    )
    return Cohort(
        spec["views"], spec["targets"], X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test], times
    )


def kaplan_meier(times: Array, events: Array, at: Array, side: str = "right") -> Array:
    steps, index = np.unique(times, return_inverse=True)
    at_risk = len(times) - np.r_[0, np.bincount(index).cumsum()[:-1]]
    return np.r_[1, np.cumprod(1 - np.bincount(index, events) / at_risk)][np.searchsorted(steps, at, side)]


def score(cohort: Cohort, alive: Array) -> float:
    """`alive` is P(no event by each of `cohort.times`), a row per test row."""
    if not np.isfinite(alive).all() or (np.diff(alive, axis=1) > 1e-6).any():
        raise ValueError("a survival curve must be finite, and never rise")
    t, e = cohort.y_test["time"].to_numpy(float), cohort.y_test["event"].to_numpy(float)
    later = t[:, None] > cohort.times
    weight = np.where(
        later, 1 / kaplan_meier(t, 1 - e, cohort.times), (e / kaplan_meier(t, 1 - e, t, "left"))[:, None]
    )
    base = kaplan_meier(*cohort.y_train.to_numpy(float).T, cohort.times)
    return float((weight * (later - alive) ** 2).sum() / (weight * (later - base) ** 2).sum())


def product(cohort: Cohort) -> Array:
    from pmtl_bayes import PartialMultiTask

    model = PartialMultiTask(cohort.views, cohort.targets, missingness="informative", random_state=0)
    model.fit(cohort.X_train, cohort.y_train)
    return model.predict_survival(cohort.X_test, cohort.times)["survival"].to_numpy(float)


def peer(kind: str) -> Callable[[Cohort], Array]:
    """A model of scikit-survival on mean-filled columns and indicators, tuned on the training rows."""

    def run(cohort: Cohort) -> Array:
        from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
        from sksurv.linear_model import CoxPHSurvivalAnalysis
        from sksurv.util import Surv

        n = len(cohort.X_train)
        x = pd.get_dummies(pd.concat([cohort.X_train, cohort.X_test]), dtype=float).to_numpy(float)
        x = x[:, np.nanstd(x[:n], 0) > 0]
        skewed = (np.nanmin(x, 0) >= 0) & (pd.DataFrame(x[:n]).skew().to_numpy() > 2) & (np.nanmax(x, 0) > 1)
        x[:, skewed] = np.arcsinh(10 * x[:, skewed] / np.nanmean(x[:n, skewed], 0))
        gaps = np.unique(np.isnan(x)[:, np.isnan(x[:n]).mean(0) > 0.02], axis=1)
        x = np.hstack([np.nan_to_num((x - np.nanmean(x[:n], 0)) / np.nanstd(x[:n], 0)).clip(-6, 6), gaps])
        if kind == "cox" and x.shape[1] > n:
            x = x @ np.linalg.qr(x[:n].T)[0]
        t = cohort.y_train["time"].to_numpy(float)
        edges = np.unique(np.r_[cohort.times, np.quantile(t, np.linspace(0, 1, 101))])
        y = Surv.from_arrays(cohort.y_train["event"] == 1, edges[np.searchsorted(edges, t)])
        grid = {
            "cox": [CoxPHSurvivalAnalysis(alpha=a) for a in (1, 10, 100, 1000, 10000)],
            "forest": [RandomSurvivalForest(150, min_samples_leaf=m, random_state=0) for m in (8, 25)],
            "boosting": [
                GradientBoostingSurvivalAnalysis(
                    n_estimators=m,
                    learning_rate=0.08,
                    max_depth=2,
                    subsample=0.5,
                    max_features=0.3,
                    random_state=0,
                )
                for m in (60, 180)
            ],
        }[kind]

        def curves(model: object, rows: Array) -> Array:
            steps = np.searchsorted(model.unique_times_, cohort.times, "right") - 1
            return model.predict_survival_function(rows, return_array=True)[:, steps]

        cut = int(0.7 * n)
        inner = Cohort({}, {}, None, cohort.y_train[:cut], None, cohort.y_train[cut:], cohort.times)
        best = min(grid, key=lambda model: score(inner, curves(model.fit(x[:cut], y[:cut]), x[cut:n])))
        return curves(best.fit(x[:n], y), x[n:])

    return run


def measure(name: str, predict: Callable[[Cohort], Array], folder: Path) -> tuple[float, float]:
    """The mean score over the splits, and the CPU seconds of one."""
    start, cohorts = time.process_time(), [load(name, seed, folder) for seed in SEEDS]
    return float(np.mean([score(c, predict(c)) for c in cohorts])), (time.process_time() - start) / len(SEEDS)


def compare(names: list[str], folder: Path, peers: Path = HERE / "survival.csv") -> list[float]:
    known, ratios = pd.read_csv(peers), []
    for name in names:
        ours, seconds = measure(name, product, folder)
        best = known.loc[known.loc[known["set"] == name, "brier"].idxmin()]
        ratios.append(ours / best["brier"])
        print(
            f"{name:12}{ours:8.4f}  {best['peer']:9}{best['brier']:8.4f}  "
            f"ratio {ratios[-1]:5.3f}  {seconds:5.1f} s",
            flush=True,
        )
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the data sets")
    parser.add_argument("names", nargs="*", metavar="set", help=", ".join(NAMES))
    parser.add_argument("--peers", type=lambda text: text.split(","), help="of cox,forest,boosting")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.peers:
        for name in args.names or NAMES:
            for kind in args.peers:
                print(
                    name,
                    kind,
                    *(f"{v:.4f}" for v in measure(name, peer(kind), args.folder)),
                    sep=",",
                    flush=True,
                )
    else:
        ratios = compare(args.names or NAMES, args.folder)
        print(f"geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.3f}")
