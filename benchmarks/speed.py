"""Time and loss beside the peers, on the same cores.

    uv run --group benchmarks python benchmarks/speed.py FOLDER

Each fit and prediction runs in a fresh process. The clock starts once the data are in memory, so it includes
importing the tool, and compilation.
"""

import tempfile
import time
from functools import cache
from pathlib import Path

import board
import numpy as np
import pandas as pd
from harness import apart, geometric_mean, parser, peak_gb, run_parts, table


def timed(tool, name, seed, folder):
    case = board.survey() if name == "survey" else board.load(name, seed, folder)
    start = time.perf_counter()
    if tool in ("informative", "ignorable"):
        predictions = board.product(case, missingness=tool)
    else:
        import peers

        predictions = peers.PEERS[tool](case)
    return time.perf_counter() - start, board.score(case, *predictions)["log_loss"], peak_gb()


@cache
def measured(*arguments):
    return apart(timed, *arguments)


def beside(peer, args):
    """On the sets where that peer finishes."""
    known = pd.read_csv(board.HERE / "peers.csv").dropna(subset="log_loss")

    def row(name):
        (ours, loss, _), (theirs, their_loss, _) = (
            measured(tool, name, args.seed, args.folder) for tool in ("informative", peer)
        )
        times = {"our s": ours, "their s": theirs, "times as fast": theirs / ours}
        return {"set": name} | times | {"log loss over theirs": loss / their_loss}

    found = table(row(name) for name in known["set"][known["peer"] == peer] if name in args.sets)
    print("\ngeometric means:", *(f"{c} {geometric_mean(found[c]):.3f};" for c in found.columns[1:]))


def lightgbm(args):
    """The tuned LightGBM peer."""
    beside("lightgbm", args)


def mofa(args):
    """The MOFA peer."""
    beside("mofa", args)


def survey(args):
    """The paper's largest size, simulated, against logistic regression."""
    runs = ((tool, measured(tool, "survey", 0, None)) for tool in ("logistic", "informative", "ignorable"))
    table({"tool": tool, "s": s, "log loss": loss, "peak GB": peak} for tool, (s, loss, peak) in runs)


def refit(args):
    """Fits on fewer and fewer rows of nhanes2017, in one process."""
    import jax

    from pmtl_bayes import PartialMultiTask

    case, events = board.load("nhanes2017", args.seed, args.folder), []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))

    def row(rows):
        events.clear()
        start = time.perf_counter()
        model = PartialMultiTask(case.views, case.targets).fit(case.X_train[:rows], case.y_train[:rows])
        model.predict(case.X_test[: rows // 7])
        compiled = sum("backend_compile" in name for name in events)
        return {"rows": rows, "s": time.perf_counter() - start, "compilations": compiled}

    table(map(row, (5000, 4700, 4321)))


def one_row(args):
    """Median milliseconds to predict every target of one row, given as a DataFrame."""
    import lightgbm as lgb

    from pmtl_bayes import PartialMultiTask

    def median(predict, X):
        rows, times = [X.iloc[[i]] for i in range(200)], []
        for row in rows:
            start = time.perf_counter()
            predict(row)
            times.append(time.perf_counter() - start)
        return 1000 * float(np.median(times))

    def row(name):
        case = board.load(name, args.seed, args.folder)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.pmtl"
            PartialMultiTask(case.views, case.targets).fit(case.X_train, case.y_train).save(path)
            model = PartialMultiTask.load(path)
        X = pd.concat([case.X_train, case.X_test])
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        known = (case.y_train[target].dropna() for target in case.targets)
        options = {"num_leaves": 8, "verbose": -1}
        boosters = [lgb.train(options, lgb.Dataset(X.loc[y.index], y.astype(float)), 200) for y in known]
        theirs = median(lambda one: [booster.predict(one) for booster in boosters], X.loc[case.X_test.index])
        return {"set": name, "ours": median(model.predict, case.X_test), "a booster per target": theirs}

    table(map(row, ("thyroid", "myocardial", "physionet2012", "nhanes2017")))


if __name__ == "__main__":
    PARTS = [refit, one_row, survey, lightgbm, mofa]
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--sets", nargs="+", choices=board.NAMES, default=board.NAMES)
    arguments.add_argument("--seed", type=int, default=1, help="of the split; the board uses 0")
    run_parts(PARTS, arguments.parse_args())
