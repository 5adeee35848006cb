"""Time and loss beside the peers, on the same cores: put `taskset -c 0` first for one core each.

    uv run --group benchmarks python benchmarks/speed.py FOLDER

Each fit and prediction runs in a fresh process. The clock starts once the data are in memory, so it includes
importing the tool, and compilation. "Once imported" takes the imports off both sides.
"""

import tempfile
import time
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import board
import numpy as np
import pandas as pd
from harness import apart, geometric_mean, parser, peak_gb, run_parts, table

LIBRARIES = {"lightgbm": "lightgbm", "mofa": "mofapy2.run.entry_point"}


class Run(NamedTuple):
    seconds: float
    once_imported: float
    loss: float
    peak: float


def timed(tool, name, seed, folder):
    case = board.survey() if name == "survey" else board.load(name, seed, folder)
    start = time.perf_counter()
    if tool in ("informative", "ignorable"):
        import_module("pmtl_bayes").PartialMultiTask  # noqa: B018
        run = partial(board.product, missingness=tool)
    else:
        import_module(LIBRARIES.get(tool, "sklearn"))
        run = import_module("peers").PEERS[tool]
    imported, predictions, end = time.perf_counter(), run(case), time.perf_counter()
    return Run(end - start, end - imported, board.score(case, *predictions)["log_loss"], peak_gb())


@cache
def measured(*arguments):
    return apart(timed, *arguments)


def beside(peer, args):
    """On the sets where that peer finishes."""
    known = pd.read_csv(board.HERE / "peers.csv").dropna(subset="log_loss")

    def row(name):
        ours, theirs = (measured(tool, name, args.seed, args.folder) for tool in ("informative", peer))
        return {
            "set": name,
            "our s": ours.seconds,
            "their s": theirs.seconds,
            "times as fast": theirs.seconds / ours.seconds,
            "once imported": theirs.once_imported / ours.once_imported,
            "log loss over theirs": ours.loss / theirs.loss,
        }

    found = table(row(name) for name in known["set"][known["peer"] == peer] if name in args.sets)
    print("\ngeometric means:", *(f"{c} {geometric_mean(found[c]):.3f};" for c in found.columns[1:]))


def lightgbm(args):
    """The tuned LightGBM peer."""
    beside("lightgbm", args)


def autogluon(args):
    """AutoGluon's recorded CPU seconds, scaled by how long LightGBM takes here and took beside it."""
    known = pd.read_csv(board.HERE / "peers.csv").pivot(index="set", columns="peer", values="seconds")

    def row(name):
        ours, peer = (measured(tool, name, args.seed, args.folder) for tool in ("informative", "lightgbm"))
        theirs = float(known.at[name, "autogluon"] * peer.once_imported / known.at[name, "lightgbm"])
        return {"set": name, "our s": ours.seconds, "their s": theirs, "times as fast": theirs / ours.seconds}

    found = table(map(row, known["autogluon"].dropna().index))
    print(f"\ngeometric mean {geometric_mean(found['times as fast']):.1f}")


def mofa(args):
    """The MOFA peer."""
    beside("mofa", args)


def survey(args):
    """The paper's largest size, simulated, against logistic regression."""
    runs = ((tool, measured(tool, "survey", 0, None)) for tool in ("logistic", "informative", "ignorable"))
    table({"tool": tool, "s": run.seconds, "log loss": run.loss, "peak GB": run.peak} for tool, run in runs)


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
    """Median milliseconds to predict every target of one row, given as a DataFrame.

    The peer's models are those whose loss the board has: for each target, five boosters that are averaged.
    """
    import peers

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
        X = peers.lightgbm_table(case)
        rows, models = X.iloc[len(case.X_train) :], [cv for _, cv in peers.boosters(case, X)]
        return {
            "set": name,
            "ours": median(model.predict, case.X_test),
            "the peer's models": median(lambda one: [cv.predict(one) for cv in models], rows),
            "one booster a target": median(lambda one: [cv.boosters[0].predict(one) for cv in models], rows),
        }

    table(map(row, ("thyroid", "myocardial", "physionet2012", "nhanes2017")))


if __name__ == "__main__":
    PARTS = [refit, one_row, survey, lightgbm, autogluon, mofa]
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--sets", nargs="+", choices=board.NAMES + board.FIELD, default=board.FIELD)
    arguments.add_argument("--seed", type=int, default=1, help="of the split; the board uses 0")
    run_parts(PARTS, arguments.parse_args())
