"""Calibration, a view that goes missing at prediction, and imputation, on the board's test rows.

    uv run python benchmarks/uncertainty.py FOLDER

Every model has its default settings, unless its row says otherwise.
"""

from functools import cache

import board
import numpy as np
import pandas as pd
from harness import geometric_mean, parser, run_parts, table
from sklearn.impute import IterativeImputer, KNNImputer

from pmtl_bayes import PartialMultiTask

CLINICAL = ["myocardial", "thyroid", "physionet2012", "nhanes2017", "nhanes2009_2012"]
FEWEST = 300  # labels in a group
COMMON = 0.95  # of the training rows have a view that may be hidden
MOST_COLUMNS = 250  # IterativeImputer is not run on more


@cache
def fitted(name, seed, folder, **options):
    case = board.load(name, seed, folder)
    return case, PartialMultiTask(case.views, case.targets, **options).fit(case.X_train, case.y_train)


def presence(case, X):
    return pd.DataFrame({view: X[columns].notna().any(axis=1) for view, columns in case.views.items()})


def groups(case, target):
    """The labelled test rows with each number of views, where there are enough."""
    labels = case.y_test[target].dropna()
    by_count = labels.groupby(presence(case, case.X_test).sum(axis=1))
    return [part for _, part in by_count if len(part) >= FEWEST]


def intervals(args):
    """Coverage of 90% intervals, by the number of views that a row has."""

    def rows():
        for name in CLINICAL[2:]:
            case, model = fitted(name, args.seed, args.folder)
            ends = model.predict_interval(case.X_test)
            for target in ends.columns.unique(0):
                lower, upper, y = ends[target, "lower"], ends[target, "upper"], case.y_test[target]
                covered = [((lower <= y) & (y <= upper))[part.index].mean() for part in groups(case, target)]
                low, high = case.y_train[target].quantile([0.05, 0.95])
                yield {
                    "set": name,
                    "target": f"{target} ({case.targets[target]})",
                    "groups": len(covered),
                    "coverage": f"{min(covered):.3f} to {max(covered):.3f}",
                    "mean width": (upper - lower)[y.notna()].mean(),
                    "with no model": high - low,
                    "highest end": upper.max(),
                }

    table(rows())


def probabilities(args):
    """Tests of calibration for each target and number of views. Under 5% of |z| should pass 2.

    One z compares the commonest class's frequency with its mean probability. The other compares the log loss
    with the entropy, and is positive where the model is overconfident.
    """

    def statistics(case, model):
        proba = model.predict_proba(case.X_test)
        for target in proba.columns.unique(0):
            for labels in groups(case, target):
                p = proba[target].loc[labels.index].to_numpy().clip(1e-9)
                hit = labels.to_numpy(object)[:, None] == proba[target].columns.to_numpy(object)
                for s in (np.arange(p.shape[1]) == p.mean(0).argmax(), -np.log(p)):
                    spread = ((p * s**2).sum(1) - (p * s).sum(1) ** 2).sum()
                    yield ((hit - p) * s).sum() / np.sqrt(spread + 1e-12)

    def row(name, **options):
        splits = (fitted(name, args.seed + k, args.folder, **options) for k in range(args.splits))
        z = np.reshape([z for split in splits for z in statistics(*split)], (-1, 2))
        sizes = {"rms z, rate": np.sqrt((z[:, 0] ** 2).mean()), "mean z, confidence": z[:, 1].mean()}
        return (
            {"set": ", ".join([name, *options.values()]), "groups": len(z)}
            | sizes
            | {"past 2": (abs(z) > 2).mean(), "largest": abs(z).max()}
        )

    table(
        [
            *map(row, ["yeast", "slashdot", *CLINICAL[1:]]),
            *(row(n, missingness="informative") for n in CLINICAL[1:]),
        ]
    )


def hidden(args):
    """Log loss with a common view hidden at prediction, over that of a refit without it."""

    def rows():
        for name in CLINICAL:
            case, model = fitted(name, args.seed, args.folder)
            rates, worth = presence(case, case.X_train).mean(), model.view_worth(case.X_train).sum(axis=1)
            for view in worth[rates > COMMON].nlargest(2).index:
                rest = {v: columns for v, columns in case.views.items() if v != view}
                refit = PartialMultiTask(rest, case.targets).fit(case.X_train, case.y_train)
                X = case.X_test.drop(columns=case.views[view])
                ours, best = (board.score(case, m.predict_proba(X), m.predict(X)) for m in (model, refit))
                wider = "no interval"
                if "mse" in ours:
                    widths = (np.diff(model.predict_interval(x))[:, ::2].mean(0) for x in (X, case.X_test))
                    wider = f"{np.divide(*widths).mean() - 1:+.1%}"
                yield {
                    "set": name,
                    "view": view,
                    "ratio": ours["log_loss"] / best["log_loss"],
                    "width": wider,
                }

    table(rows())


def imputed(name, args, rows=600):
    """Hide one observed view in each test row that has another, and score its numeric cells."""
    (case, model), rng = fitted(name, args.seed, args.folder), np.random.default_rng(0)
    has = presence(case, case.X_test)
    has = has[has.sum(axis=1) > 1][:rows]
    truth, X = case.X_test.loc[has.index], case.X_test.loc[has.index].copy()
    for view, index in has.groupby((has * rng.random(has.shape)).idxmax(axis=1)).groups.items():
        X[case.views[view]] = X[case.views[view]].mask(pd.Series(X.index.isin(index), X.index), axis=0)

    numbers = case.X_train.select_dtypes("number").astype(float)
    numbers = numbers.loc[:, numbers.std() > 0]
    columns, centre, scale = numbers.columns, numbers.mean(), numbers.std()
    asked = (X[columns].isna() & truth[columns].notna()).to_numpy()
    standard = ((truth[columns].astype(float) - centre) / scale).to_numpy()

    def errors(filled):
        return np.where(asked, filled - standard, 0) ** 2

    ours = errors(((model.impute(X)[columns].astype(float) - centre) / scale).to_numpy())
    both = pd.concat([case.X_train, X])
    parts = [(both[columns].astype(float) - centre) / scale]
    for _, text in both.select_dtypes(exclude="number").items():  # the peers see the categories too
        parts.append(pd.get_dummies(text, dtype=float).mask(text.isna(), axis=0))
    train, test = np.split(np.hstack(parts), [len(case.X_train)])
    peers = {"KNN": KNNImputer(n_neighbors=10)}
    if train.shape[1] <= MOST_COLUMNS or args.patient:
        peers["iterative"] = IterativeImputer(max_iter=5, random_state=0, min_value=np.nanmin(train, 0))
    guesses = {label: peer.fit(train).transform(test)[:, : len(columns)] for label, peer in peers.items()}
    theirs = {label: errors(guess) for label, guess in guesses.items()}
    best = min(theirs.values(), key=np.sum)

    ends = model.impute_interval(X)
    lower, upper = (ends.xs(end, axis=1, level=1).reindex(columns=columns) for end in ("lower", "upper"))
    inside = ((lower - 1e-6 <= truth[columns]) & (truth[columns] <= upper + 1e-6)).to_numpy(bool)
    several = (numbers.nunique() > 2).to_numpy()  # we fill in a possible value, and the peers a fraction
    low, high = (((end - centre) / scale).to_numpy() for end in (numbers.min(), numbers.max()))
    possible = (np.where(several, x, np.where(2 * x > low + high, high, low)) for x in guesses.values())
    graded = (numbers.nunique() > 10).to_numpy()  # an interval over a few values must overcover
    return {
        "set": name,
        "ours": ours.sum() / asked.sum(),
        **{
            label: theirs[label].sum() / asked.sum() if label in theirs else ""
            for label in ("KNN", "iterative")
        },
        "ratio": ours.sum() / best.sum(),
        "its s.e.": (ours - best).sum(1).std() * np.sqrt(len(ours)) / best.sum(),
        "peers rounded": ours.sum() / min(errors(guess).sum() for guess in possible),
        "past two values": ours[:, several].sum() / min(e[:, several].sum() for e in theirs.values()),
        "coverage": inside[asked].mean(),
        "of columns with over 10 values": inside[asked & graded].mean(),
    }


def imputation(args):
    """Standardised squared error of a hidden view, over that of the better of scikit-learn's imputers."""
    found = table(imputed(name, args) for name in [*board.THINNED, "tcga_breast", *CLINICAL])
    print(f"\ngeometric mean {geometric_mean(found['ratio']):.3f}")


def imputation_paper(args):
    """The same on the paper's sets, whose views are exact linear maps of each other."""
    found = table(imputed(name, args, rows=200) for name in board.PAPER)
    print(f"\ngeometric mean {geometric_mean(found['ratio']):.3f}")


if __name__ == "__main__":
    PARTS = [intervals, probabilities, hidden, imputation, imputation_paper]
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--seed", type=int, default=0, help="of the split")
    arguments.add_argument("--splits", type=int, default=5, help="pooled in the tests of probabilities")
    arguments.add_argument("--patient", action="store_true", help="run IterativeImputer on wide sets too")
    run_parts(PARTS, arguments.parse_args())
