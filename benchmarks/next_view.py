"""Start each test row from one view, and acquire the others in the order that `next_view` advises.

    uv run python benchmarks/next_view.py FOLDER

Only views that were recorded and have a cost are offered. The table gives the mean cost a row at which an
order reaches a share of the attainable gain in log loss, which is that of acquiring everything.

advised   every row takes the same number of views, each the best for it
stopping  the same, but a row stops once its best view's information per cost is under a shared threshold
fixed     one order for all rows, chosen greedily on a held-out quarter of the training rows
random    the mean curve of five random orders
"""

import json
import time
from dataclasses import dataclass
from functools import cache

import board
import numpy as np
import pandas as pd
from harness import parser, run_parts, table

from pmtl_bayes import PartialMultiTask


@dataclass
class Market:
    """Some rows, with masks over (rows, views) for what they start with and what they can buy."""

    case: board.Case
    model: PartialMultiTask
    X: pd.DataFrame
    y: pd.DataFrame
    costs: pd.Series  # NaN for a view that is not offered

    def __post_init__(self):
        recorded = np.column_stack([self.X[c].notna().any(axis=1) for c in self.case.views.values()])
        first = recorded[:, 0].all()  # start from the first view if all have it, and else from a random one
        chance = np.random.default_rng(0).random(recorded.shape) + first * (np.arange(recorded.shape[1]) == 0)
        self.start = (recorded * chance).argmax(1)[:, None] == np.arange(recorded.shape[1])
        self.offered = recorded & ~self.start & self.costs.notna().to_numpy()

    def seen(self, has):
        parts = zip(self.case.views.values(), has.T, strict=True)
        return pd.concat([self.X[columns][own].reindex(self.X.index) for columns, own in parts], axis=1)

    def losses(self, has):
        """Each row's log loss, summed over its known classes."""
        proba = self.model.predict_proba(self.seen(has))
        hit = np.column_stack([(self.y[t] == c).fillna(False) for t, c in proba.columns]).astype(float)
        return -(hit * np.log(proba.to_numpy() + 1e-9)).sum(1)

    def advice(self, has):
        discrete = [t for t, kind in self.case.targets.items() if kind in board.DISCRETE]
        return self.model.next_view(self.seen(has), self.costs.dropna(), discrete).to_numpy()

    def follow(self, priorities, steps=None):
        """(steps + 1, rows) arrays: the cost so far, the loss, and the priority of the view last bought."""
        has, found = self.start.copy(), [(np.zeros(len(self.X)), self.losses(self.start), np.inf)]
        while (self.offered & ~has).any() and len(found) <= (steps or np.inf):
            priority = np.where(self.offered & ~has, priorities(has), -np.inf)
            bought = (priority.argmax(1)[:, None] == np.arange(has.shape[1])) & self.offered & ~has
            has |= bought
            found.append((found[-1][0] + bought @ self.costs.fillna(0), self.losses(has), priority.max(1)))
        return [np.array(np.broadcast_arrays(*part)) for part in zip(*found, strict=True)]

    def best_fixed(self):
        """A priority for each view, by forward selection on loss per cost."""
        has, left = self.start.copy(), set(np.flatnonzero(self.offered.any(0)))
        priority = np.zeros(has.shape[1])
        while left:
            before, column = self.losses(has).sum(), np.arange(has.shape[1])
            gains = {
                v: (before - self.losses(has | self.offered & (column == v)).sum())
                / (self.offered[:, v].sum() * self.costs.iloc[v])
                for v in left
            }
            best = max(gains, key=gains.get)
            priority[best], has[:, best] = len(left), has[:, best] | self.offered[:, best]
            left.remove(best)
        return priority


def with_stopping(cost, loss, priority):
    """The same arrays, with a step for each threshold."""
    lowest = np.minimum.accumulate(priority)
    thresholds = np.quantile(lowest[np.isfinite(lowest)], np.linspace(1, 0, 100))
    steps = (lowest[1:, None] > thresholds[:, None]).sum(0)
    return np.take_along_axis(cost, steps, 0), np.take_along_axis(loss, steps, 0)


def cost_of(share, cost, loss, final):
    """Where the curve first reaches that share of the gain."""
    cost, gain = cost.mean(1), (loss[0].sum() - loss.sum(1)) / (loss[0].sum() - final)
    return float(np.interp(share, np.maximum.accumulate(gain), cost, right=np.nan))


def rows(name, args):
    case, about = board.load(name, args.seed, args.folder), (args.folder / f"{name}.json").read_text()
    costs = pd.Series(json.loads(about).get("costs", 1.0), list(case.views), float)

    def market(train, X, y):
        model = PartialMultiTask(case.views, case.targets).fit(case.X_train[train], case.y_train[train])
        known = y.notna().any(axis=1)
        return Market(case, model, X[known][: args.rows], y[known][: args.rows], costs)

    cut, rng = len(case.X_train) * 3 // 4, np.random.default_rng(0)
    fixed = market(slice(cut), case.X_train[cut:], case.y_train[cut:]).best_fixed()
    test = market(slice(None), case.X_test, case.y_test)
    advised, final = test.follow(test.advice, args.steps), test.losses(test.start | test.offered).sum()
    curves = {
        "advised": advised[:2],
        "stopping": with_stopping(*advised),
        "fixed": test.follow(lambda has: fixed)[:2],
        "random": np.mean([test.follow(lambda has: rng.random(has.shape))[:2] for _ in range(5)], axis=0),
    }
    for share in (0.5, 0.75, 0.9):
        yield {"set": name, "gain": f"{share:.0%}"} | {
            k: cost_of(share, *c, final) for k, c in curves.items()
        }


def acquisition(args):
    """The mean cost of reaching a share of the gain."""
    table(row for name in args.sets for row in rows(name, args))


def growth(args):
    """Seconds for `next_view` on simulated views of five columns, by the rows and their missing views."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(2000, 6))
    y = pd.DataFrame(2 * traits[:, :3] > rng.logistic(size=(2000, 3)))

    @cache
    def fitted(views):
        x = traits @ rng.normal(size=(6, 5 * views)) / 2 + rng.normal(size=(2000, 5 * views))
        names = {f"view{v}": list(range(5 * v, 5 * v + 5)) for v in range(views)}
        return PartialMultiTask(names, "binary").fit(x, y), x

    def row(views, missing, count):
        model, x = fitted(views)
        gaps = rng.random((count, views)).argsort(1) < missing
        start = time.perf_counter()
        model.next_view(np.where(gaps.repeat(5, 1), np.nan, x[:count]))
        return {"views": views, "missing": missing, "rows": count, "s": time.perf_counter() - start}

    shapes = [(10, 5, 400), (20, 5, 400), (40, 5, 400), (40, 10, 400), (40, 20, 400), (40, 5, 1600)]
    table(row(*shape) for shape in shapes)


if __name__ == "__main__":
    arguments = parser(__doc__, [acquisition, growth])
    arguments.add_argument("--sets", nargs="+", default=["mfeat", "thyroid", "nhanes2017"])
    arguments.add_argument("--seed", type=int, default=0, help="of the split")
    arguments.add_argument("--rows", type=int, default=1500, help="most test rows")
    arguments.add_argument("--steps", type=int, default=8, help="most views that a row is advised to buy")
    run_parts([acquisition, growth], arguments.parse_args())
