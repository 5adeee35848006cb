"""The default model with its own trees, and with LightGBM's in their place.

    uv run --group benchmarks python benchmarks/trees.py FOLDER

LightGBM gets the same table and folds, and stops early on them. "Native" gives it each category as one
column, and not one-hot. A loss is the whole model's, over that with its own trees; seconds are the trees'.
"""

import time
import warnings
from dataclasses import dataclass
from unittest import mock

import board
import lightgbm as lgb
import numpy as np
from harness import geometric_mean, parser, table

from pmtl_bayes.data.dummies import exclusive_sets
from pmtl_bayes.inference.sampling import folds
from pmtl_bayes.stacked import experts
from pmtl_bayes.stacked.experts import trees

SETS = [*board.FIELD[:-1], "myocardial", "thyroid", "physionet2012", "nhanes2017"]
SETTINGS = {"learning_rate": 0.1, "num_leaves": 16, "max_depth": 6, "min_data_in_leaf": 5, "lambda_l2": 8,
            "feature_fraction": 0.5, "bagging_fraction": 0.7, "bagging_freq": 1, "num_threads": 1,
            "force_col_wise": True, "verbose": -1}  # fmt: skip


def joined(x, categories):
    """The table with a column of codes in place of each set of one-hot columns, and those first."""
    codes = [(x[:, columns] > 0) @ np.arange(1, len(columns) + 1) for columns in categories]
    return np.column_stack([*codes, np.delete(x, [j for columns in categories for j in columns], 1)])


@dataclass
class OneHot:
    boosters: list
    categories: tuple

    name, linked, suits = "trees", True, trees.Trees.suits

    @staticmethod
    def find_categories(x):
        return ()

    @classmethod
    def fit(cls, stage):
        targets, x = stage.targets, trees.table(stage.inputs[0])
        expert, fold = cls([], cls.find_categories(x)), folds(len(x), trees.FOLDS, None, stage.training.rng)
        x, held_out = joined(x, expert.categories), np.zeros_like(targets.linked)
        for c, y in enumerate(targets.linked.T):
            known, start = ~np.isnan(y), np.full(len(y), targets.scale.log_odds[c])
            coded = list(range(len(expert.categories)))
            data = lgb.Dataset(x[known], y[known], init_score=start[known], categorical_feature=coded)
            splits = [tuple(np.flatnonzero((fold[known] == k) == held) for held in (0, 1)) for k in set(fold)]
            task = SETTINGS | {"objective": "cross_entropy" if targets.scale.logistic[c] else "l2"}
            stop = lgb.early_stopping(15, verbose=False)
            run = lgb.cv(task, data, 600, splits, callbacks=[stop], return_cvbooster=True)["cvbooster"]
            for k, booster in zip(set(fold), run.boosters, strict=True):
                held_out[fold == k, c] = booster.predict(x[fold == k], raw_score=True)
            expert.boosters.append(run)
        return expert, [stage.scores[0].plus(expert, held_out)]

    def __call__(self, inputs, scores, scale):
        x = joined(trees.table(inputs), self.categories)
        return scores.plus(
            self, np.array([np.mean(run.predict(x, raw_score=True), 0) for run in self.boosters]).T
        )


class Native(OneHot):
    @staticmethod
    def find_categories(x):
        ones = x > 0
        two_valued = np.array([len(set(column[column > 0])) == 1 for column in x.T])
        return exclusive_sets(ones.astype(float), two_valued)


def run(case, kind):
    """The model's losses, and the seconds that fitting its trees took."""
    seconds, fit = [], kind.fit

    def timed(stage):
        start, result = time.perf_counter(), fit(stage)
        seconds.append(time.perf_counter() - start)
        return result

    swapped = tuple(kind if expert is trees.Trees else expert for expert in experts.EXPERTS)
    with mock.patch.object(experts, "EXPERTS", swapped), mock.patch.object(kind, "fit", timed):
        losses = board.score(case, *board.product(case, missingness="informative"))
    return {metric: loss for metric, loss in losses.items() if metric != "error"}, seconds[0]


def row(name, args):
    case = board.load(name, args.seed, args.folder)
    ours, seconds = run(case, trees.Trees)
    found = {"set": name, "our s": seconds}
    for label, kind in (("one-hot", OneHot), ("native", Native)):
        losses, found[f"{label} s"] = run(case, kind)
        found[f"{label} loss"] = geometric_mean(losses[metric] / ours[metric] for metric in ours)
    return found


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=1, help="of the split; the board uses 0")
    args = arguments.parse_args()
    warnings.simplefilter("ignore")
    found = table(row(name, args) for name in SETS)
    print("\ngeometric means:", *(f"{c} {geometric_mean(found[c]):.4f};" for c in found.columns[1:]))
