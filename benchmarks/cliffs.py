"""The loss and the time on both sides of each threshold on the data's shape.

    uv run python benchmarks/cliffs.py

The truth has steps and an interaction in four columns, and the other columns are noise. The loss is the log
loss above the truth's, as a mean over five samples. The time is that of a fit once compiled.
"""

import time

import numpy as np
import pandas as pd
from harness import parser, run_parts, table
from scipy.special import expit, rel_entr

from pmtl_bayes import PartialMultiTask

STEPS = [
    ("columns", 64, {}),
    ("columns", 100, {}),
    ("columns", 384, {}),
    ("targets", 4, {"columns": 300}),
    ("targets", 32, {}),
    ("targets", 64, {}),
    ("rows", 59, {}),
    ("rows", 20_000, {}),
    ("rows", 44_990, {"by": 20}),
    ("views", 16, {"columns": 100}),
]


def measure(seed, rows=2000, columns=8, targets=1, views=1):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + 3000, columns))
    steps = np.column_stack([x[:, 0] > 0.5, x[:, 1] > 1, (x[:, 2] > 0) & (x[:, 3] > 0)])
    p = expit(steps @ (rng.choice([-1, 1], (targets, 3)) * [3, 2, 2]).T - 0.5)
    parts = {f"view{v}": part.tolist() for v, part in enumerate(np.array_split(np.arange(columns), views))}
    start, y = time.perf_counter(), pd.DataFrame(rng.random(p.shape) < p)
    model = PartialMultiTask(parts, "binary").fit(x[:rows], y[:rows])
    seconds, q = time.perf_counter() - start, model.predict_proba(x[rows:]).to_numpy()[:, 1::2]
    return (rel_entr(p[rows:], q) + rel_entr(1 - p[rows:], 1 - q)).mean(), seconds


def sweep(args):
    """At each threshold, and just past it."""

    def row(axis, size, shape):
        sizes = size, size + shape.pop("by", 1)
        runs = np.array([[measure(seed, **shape, **{axis: n}) for seed in range(5)] for n in sizes])
        (before, after), (quick, slow) = runs[..., 0].mean(1), runs[..., 1].min(1)
        return {
            "step": f"{size:,} to {sizes[1]:,} {axis}",
            "loss": before,
            "then": after,
            "time, after over before": slow / quick,
        }

    table(row(*step) for step in STEPS)


def more_rows(args):
    """The squared error from the truth as the rows grow, for a real target with steps and a product."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1_210_000, 20))
    steps = (x[:, 0] > 0) * np.where(x[:, 1] > 0.5, 3, -1) + 2 * (x[:, 2:5] > [0, 0, -0.5]).all(1)
    truth = steps + np.sin(2 * x[:, 5]) * x[:, 6]
    y = truth + rng.normal(size=len(x))

    def row(n):
        predicted = np.ravel(PartialMultiTask().fit(x[:n], y[:n]).predict(x[-10_000:]))
        return {"rows": f"{n:,}", "error": float(np.mean((predicted - truth[-10_000:]) ** 2))}

    table(map(row, (20_000, 100_000, 400_000, 1_200_000)))


if __name__ == "__main__":
    PARTS = [sweep, more_rows]
    run_parts(PARTS, parser(__doc__, PARTS, folder=False).parse_args())
