"""Whether the engines find known parameters of the published model, and whether its sampler is calibrated.

uv run python benchmarks/recovery.py
"""

import numpy as np
import pandas as pd
from harness import parser, run_parts, table
from scipy import stats
from scipy.special import expit

from pmtl_bayes import PartialMultiTask
from pmtl_bayes.arrays import Head
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.nuts import fit_nuts
from pmtl_bayes.models.gpmt import Batch, GpmtSpec, gpmt

DELTA = np.array([0.6, 0.3, 0.1])


def delta(args):
    """Three views under the mixture, with labels from a blend of them by δ = 0.6, 0.3 and 0.1."""
    rng, n = np.random.default_rng(0), 1500
    x, has = rng.normal(size=(n, 3, 2)), rng.random((n, 3)) < 0.6
    has[~has.any(1)] = True
    mean = ((x * rng.normal(size=(3, 2))).sum(-1) * has) @ DELTA / (has @ DELTA)
    X = {f"view{v}": np.where(has[:, [v]], x[:, v], np.nan) for v in range(3)}
    y = pd.DataFrame({"y": mean + 0.3 * rng.normal(size=n)})

    def row(engine):
        options = {
            "completion": "mixture",
            "latent_size": 3,
            "lambda1": 0,
            "lambda2": 0,
            "chains": 2,
            "draws": 200,
        }
        model = PartialMultiTask(preset="gpmt", inference=engine, **options).fit(X, y)
        return {"engine": engine} | dict(
            zip(X, model.posterior_samples()["delta"].mean(0).tolist(), strict=True)
        )

    table(map(row, ("nuts", "svi", "map", "bgd")))


def calibration(args):
    """Simulation-based calibration (Talts et al. 2018): the p-value of each quantity's ranks being uniform.

    No cell is scored, which leaves out the graph and the reconstruction. The rest is a generative model.
    """
    rng, rows, draws = np.random.default_rng(0), 40, 25
    spec = GpmtSpec((Head("binary", 2),), (2, 2), (2, 2), 1, dictionary=None)
    fixed = {"log_missing_variance": np.full(2, -20.0)}

    def quantities(p):
        slopes = (p["forward"] @ p["heads"])[..., 0]
        return np.stack(
            [p["delta"][..., 0], slopes[..., 0], slopes[..., 3], p["intercept"][..., 0], p["head_scale"]], -1
        )

    def simulate():
        scale, has = (
            rng.lognormal(0, 0.5),
            np.array([[1, 1], [1, 0], [0, 1]])[rng.choice(3, rows, p=[0.6, 0.2, 0.2])],
        )
        truth = {
            "forward": rng.normal(0, 2**-0.5, (4, 1)),
            "heads": rng.normal(0, scale, (1, 1)),
            "head_scale": scale,
        }
        truth |= {"delta": rng.dirichlet([2, 2]), "intercept": rng.normal(0, 5, 1)}
        x = rng.normal(size=(2, rows, 2)) * has.T[..., None]
        each = (x @ (truth["forward"] @ truth["heads"]).reshape(2, 2, 1))[..., 0]
        y = (
            1.0
            * (rng.random(rows) < expit(truth["delta"] @ each / (has @ truth["delta"]) + truth["intercept"]))[
                :, None
            ]
        )
        unseen = np.zeros((rows, 4))
        return truth, Batch(x, 1.0 * has, y, unseen, unseen, y, None, None, 1.0, 0.0, 0.0, 1.0, fixed)

    density, ranks = Density.of(gpmt, spec, simulate()[1]), []
    for _ in range(args.runs):
        truth, data = simulate()
        start = density.flatten({"forward": 0.3, "heads": 0.3})
        posterior = fit_nuts(density, data, start, rng, draws=4 * draws, chains=1, warmup=150)
        ranks.append(
            (
                quantities({name: value[0, ::4] for name, value in posterior.samples.items()})
                < quantities(truth)
            ).sum(0)
        )
    levels = (np.array(ranks) + rng.random(np.shape(ranks))) / (draws + 1)
    names = "δ", "a slope of one view", "a slope of the other", "intercept", "head_scale"
    table([dict(zip(names, stats.kstest(levels, "uniform").pvalue.tolist(), strict=True))])


if __name__ == "__main__":
    PARTS = [delta, calibration]
    arguments = parser(__doc__, PARTS, folder=False)
    arguments.add_argument("--runs", type=int, default=300, help="of the calibration")
    run_parts(PARTS, arguments.parse_args())
