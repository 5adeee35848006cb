"""The seconds that each feature takes, through Python and the command line, and on awkward shapes.

    uv run python benchmarks/features.py

It needs no data folder: the inputs are the bundled NHANES survey, and simulations.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import board
import numpy as np
import pandas as pd
from harness import apart, parser, peak_gb, run_parts, table
from scipy import sparse

SIZES = (500, 8366)  # rows of NHANES


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def python_calls(rows):
    from pmtl_bayes import PartialMultiTask, datasets

    data = datasets.nhanes()
    X, y, model = data.X[:rows], data.y[:rows], PartialMultiTask(data.views, data.targets)
    with tempfile.TemporaryDirectory() as name:
        calls = {
            "fit": lambda: model.fit(X, y),
            "predict": lambda: model.predict(X),
            "predict_interval": lambda: model.predict_interval(X),
            "sample": lambda: model.sample(X),
            "impute": lambda: model.impute(X),
            "impute_interval": lambda: model.impute_interval(X),
            "impute_draws": lambda: model.impute_draws(X),
            "next_view, 1,000 rows at most": lambda: model.next_view(X[:1000]),
            "uncertainty, 1,000 rows at most": lambda: model.uncertainty(X[:1000]),
            "predict, given the other labels": lambda: model.predict(X, y.iloc[:, 1:]),
            "predict_proba_interval": lambda: model.predict_proba_interval(X),
            "explain by view, 100 rows": lambda: model.explain(X[:100], "diabetes", "view"),
            "effects of 5 columns": lambda: model.effects(X, list(X)[:5]),
            "view_worth": lambda: model.view_worth(X),
            "to_datatree": lambda: model.to_datatree(X, y),
            "report": lambda: model.report(X, y, Path(name) / "report.html"),
            "save": lambda: model.save(Path(name) / "model.pmtl"),
            "load": lambda: model.load(Path(name) / "model.pmtl"),
            "fit, map": lambda: model.set_params(inference="map").fit(X, y),
            "fit, preset by svi": lambda: model.set_params(preset="gpmt", inference="svi").fit(X, y),
            "fit, preset by bgd": lambda: model.set_params(inference="bgd").fit(X, y),
        }
        return {label: seconds(call) for label, call in calls.items()}


def commands(rows):
    from pmtl_bayes import datasets

    data = datasets.nhanes()
    lines = ["[views]", *(f"{v} = {columns}" for v, columns in data.views.items()), "[targets]"]
    lines += [f"{target} = '{kind}'" for target, kind in data.targets.items()]
    calls = {"--help": [], "fit": ["data.csv"], "evaluate": ["model.pmtl", "data.csv"]}
    calls |= {command: ["model.pmtl", "data.csv", "-o", "out.csv"] for command in ("predict", "impute")}
    calls |= {"next-view": ["model.pmtl", "some.csv"], "report": ["model.pmtl", "data.csv"]}
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "pmtl.toml").write_text("\n".join(lines))
        for file, count in (("data.csv", rows), ("some.csv", min(rows, 1000))):
            data.X.join(data.y)[:count].to_csv(Path(name) / file, index=False)
        program, options = [sys.executable, "-m", "pmtl_bayes"], {"check": True, "capture_output": True}
        return {
            c: seconds(subprocess.run, [*program, c, *rest], cwd=name, **options) for c, rest in calls.items()
        }


def by_size(measure):
    found = pd.DataFrame({f"{rows:,} rows": apart(measure, rows) for rows in SIZES})
    table(found.rename_axis("call").reset_index().to_dict("records"))


def python(args):
    """One after another in a fresh process, so each includes its own imports and compilation."""
    by_size(python_calls)


def command_line(args):
    """Each is a whole process, on a CSV file."""
    by_size(commands)


def latent(rows, widths, targets, missing):
    """Views and binary targets that share eight traits."""
    rng = np.random.default_rng(0)
    traits, views = rng.standard_normal((rows, 8), "float32"), {}
    for v, width in enumerate(widths):
        x = traits @ rng.standard_normal((8, width), "float32") / 4 + rng.standard_normal(
            (rows, width), "float32"
        )
        views[f"view{v}"] = np.where(rng.random((rows, 1)) < missing, np.nan, x)
    return views, pd.DataFrame(traits @ rng.normal(size=(8, targets)) > rng.logistic(size=(rows, targets)))


def documents(rows=100_000, words=27_000, length=80, topics=20):
    """Zipf's law, with a fifth of each document drawn from its topic's own order of the words."""
    rng = np.random.default_rng(0)
    topic, rank = rng.integers(topics, size=(rows, 1)), (words ** rng.random((rows, length))).astype(int)
    word = (rank + (rng.random(rank.shape) < 0.2) * 1009 * topic) % words
    counts = sparse.coo_array(
        (np.ones(word.size, "f"), (np.arange(rows).repeat(length), word.ravel())), (rows, words)
    )
    return {"words": counts.tocsr()}, pd.DataFrame({"topic": pd.Categorical(topic[:, 0])})


def survey(rows):
    case = board.survey(rows)
    X = pd.concat([case.X_train, case.X_test])
    return {view: X[columns].to_numpy() for view, columns in case.views.items()}, pd.concat(
        [case.y_train, case.y_test]
    )


SHAPES = {
    "200 × 20,000": lambda: latent(200, [10_000, 8000, 2000], 3, 0.2),
    "5,000 rows, 1,000 targets": lambda: latent(5000, [40, 40, 40], 1000, 0.3),
    "5,000 rows, 50 views, no pattern twice": lambda: latent(5000, [6] * 50, 4, 0.5),
    "100,000 × 27,000 sparse": documents,
    "the survey, 79,988 rows": lambda: survey(79_988),
    "the survey, 799,880 rows": lambda: survey(799_880),
}


def shape(name):
    views, y = SHAPES[name]()
    cut, before = len(y) * 7 // 10, peak_gb()
    train, test = ({view: x[part] for view, x in views.items()} for part in (slice(cut), slice(cut, None)))
    start = time.perf_counter()
    from pmtl_bayes import PartialMultiTask

    model = PartialMultiTask().fit(train, y[:cut])
    fitted = time.perf_counter()
    loss = -model.score(test, y[cut:])
    times = {"fit s": fitted - start, "predict s": time.perf_counter() - fitted}
    return {"shape": name} | times | {"peak GB": peak_gb(), "before the fit": before, "log loss": loss}


def shapes(args):
    """Fit on 70% of the rows and score the rest, in a fresh process."""
    table(apart(shape, name) for name in SHAPES)


if __name__ == "__main__":
    PARTS = [python, command_line, shapes]
    run_parts(PARTS, parser(__doc__, PARTS, folder=False).parse_args())
