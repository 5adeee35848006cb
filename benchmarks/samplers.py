"""How well NUTS samples, and how the faster engines compare with it.

    uv run python benchmarks/samplers.py FOLDER
    uv run python benchmarks/samplers.py FOLDER --parts targets spread --sets emotions --models gpmt

targets        divergences, R-hat, bulk ESS and time
transcription  effective samples per second, against the same density under NumPyro's default NUTS
spread         SVI's predictive spread against that of NUTS
speed          the time and the held-out loss of BGD, SVI and NUTS on one model

`transcription` and `speed` are for the preset, and run on the sets of `--compare-on` alone.
Times are CPU seconds of all threads, and include compilation unless they say otherwise.
"""

import argparse
import time
import warnings
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import arviz as az
import board
import jax
import numpy as np
from numpyro.infer.hmc import hmc

from pmtl_bayes import DataWarning, FitWarning, PartialMultiTask
from pmtl_bayes.assembly import Settings
from pmtl_bayes.inference.density import Density
from pmtl_bayes.inference.nuts import WARMUP
from pmtl_bayes.models.gpmt import gpmt
from pmtl_bayes.published.problem import Problem, joined

ROWS = 1000
SCALES = (
    "delta",
    "graph_noise",
    "head_scale",
    "real_noise",
    "count_dispersion",
    "log_slope",
    "log_missing_variance",
)


@cache
def load(name):
    case = board.load(name, 0, ARGS.folder)
    return replace(case, X_train=case.X_train.iloc[:ROWS], y_train=case.y_train.iloc[:ROWS])


def fit(name, kind, inference, **options):
    """The fitted model, and its CPU seconds."""
    if kind == "gpmt":
        options |= {"preset": kind, "latent_size": ARGS.latent_size, "completion": ARGS.completion}
    case, start = load(name), time.process_time()
    model = PartialMultiTask(case.views, case.targets, inference=inference, progress=False, **options)
    return model.fit(case.X_train, case.y_train), time.process_time() - start


@cache
def sampled(name, kind):
    return fit(name, kind, "nuts")


def mixing(assembly):
    """The largest R-hat and the least bulk ESS: of δ and the scales, then of all that is identified."""
    draws = {name: values for name, (values, _) in assembly.identified().items()}
    tree = az.from_dict({"posterior": {name: v for name, v in draws.items() if v.std((0, 1)).max() > 0}})
    rhat, ess = az.rhat(tree), az.ess(tree)
    groups = [name for name in rhat.data_vars if name in SCALES], list(rhat.data_vars)
    return [(max(float(rhat[n].max()) for n in g), min(float(ess[n].min()) for n in g)) for g in groups]


def describe(label, assembly, seconds):
    """Print a sampler's diagnostics, and return the ESS per second of both groups of `mixing`."""
    stats, (scales, every) = assembly.posterior.stats, mixing(assembly)
    print(
        f"{label}: {stats['diverging'].shape} draws, {stats['diverging'].sum()} divergences, "
        f"{stats['n_steps'].mean():.0f} steps a draw; "
        f"δ and scales R-hat {scales[0]:.4f}, ESS {scales[1]:.0f}; "
        f"all identified R-hat {every[0]:.4f}, ESS {every[1]:.0f}; "
        f"{stats['n_steps'].sum() / scales[1]:.0f} and {stats['n_steps'].sum() / every[1]:.0f} gradients "
        f"an effective sample, after warm-up; {seconds:.0f} CPU s",
        flush=True,
    )
    return np.array([scales[1], every[1]]) / seconds


def targets(name, kind):
    model, seconds = sampled(name, kind)
    describe(f"{name} {kind}", model.fitted_.assembly, seconds)


def transcription(name, kind):
    """The same model function, priors and rows, with M sampled and nothing done to help the sampler.

    It has as many chains, warm-up steps and draws as the library's sampler, and is compiled once.
    `hmc` is the kernel behind NumPyro's `NUTS`, with the same defaults. Its `MCMC` compiles each chain anew.
    """
    (model, seconds), case = sampled(name, kind), load(name)
    ours, schema = model.fitted_.assembly, model.schema_
    data = schema.rows(case.X_train), schema.labels(case.X_train, case.y_train), schema.heads
    settings = Settings(latent_size=ARGS.latent_size, completion=ARGS.completion)
    problem = Problem.of(*data, None, settings, np.random.default_rng(0))
    spec, batch = replace(problem.spec, dictionary="sampled"), jax.device_put(joined(problem.batches))

    density = Density.of(gpmt, spec, batch)
    begin, transition = hmc(potential_fn_gen=lambda data: partial(density.potential, data=data))
    begin, transition = jax.jit(begin, static_argnums=1), jax.jit(transition)

    def chain(key):
        point = jax.random.uniform(key, (density.size,), minval=-2, maxval=2)  # NumPyro's default start
        state = begin(point, WARMUP, model_args=(batch,), rng_key=key)
        for step in range(WARMUP + ours.posterior.stats["lp"].shape[1]):
            state = transition(state, (batch,))
            if step >= WARMUP:
                yield jax.device_get((state.z, state.diverging, state.num_steps))

    start, keys = time.process_time(), jax.random.split(jax.random.key(0), model.chains)
    runs = [list(zip(*chain(key), strict=True)) for key in keys]
    flat, diverging, steps = map(np.array, zip(*runs, strict=True))
    posterior = density.posterior("nuts", flat, batch, {"diverging": diverging, "n_steps": steps})
    spent = time.process_time() - start

    direct = describe(f"{name} direct", replace(ours, coders=problem.coders, posterior=posterior), spent)
    scales, every = describe(f"{name} ours", ours, seconds) / direct
    print(f"ESS per CPU second, ours over direct: {scales:.1f} for δ and the scales, {every:.1f} for all")


def spread(name, kind):
    models, X = (fit(name, kind, "svi")[0], sampled(name, kind)[0]), load(name).X_test.iloc[:ROWS]
    svi, nuts = (m.fitted_.assembly.predictor(m.schema_.rows(X), 200).eta.std(0) for m in models)
    low, median, high = np.quantile(svi[nuts > 1e-9] / nuts[nuts > 1e-9], [0.1, 0.5, 0.9])
    gap = np.nanmean(np.abs(models[0].predict_proba(X) - models[1].predict_proba(X)))
    line = f"{name} {kind}: sd of η, SVI over NUTS, {median:.2f} (deciles {low:.2f} to {high:.2f})"
    line += f"; probabilities differ by {gap:.4f}"
    if not set(load(name).targets.values()) <= set(board.DISCRETE):
        svi, nuts = (np.diff(m.predict_interval(X).to_numpy(float))[:, ::2] for m in models)
        line += f"; width of 90% intervals {np.nanmean(np.nanmean(svi, 0) / np.nanmean(nuts, 0)):.3f}"
    print(line, flush=True)


def speed(name, kind):
    """The short run of NUTS is too short to diagnose, and is there as the cheapest way to its loss."""
    case, (model, whole) = load(name), sampled(name, kind)
    print(f"{name} nuts: loss {-model.score(case.X_test, case.y_test):.4f}, {whole:.1f} CPU s")
    for engine, options in (("nuts", {"chains": 1, "draws": 100}), ("bgd", {}), ("svi", {})):
        jax.clear_caches()
        model, cold = fit(name, kind, engine, **options)
        warm = "" if options else f", and {fit(name, kind, engine)[1]:.1f} once compiled"
        print(
            f"{name} {engine} {options or ''}: loss {-model.score(case.X_test, case.y_test):.4f}, "
            f"{cold:.1f} CPU s ({whole / cold:.1f} times as fast){warm}",
            flush=True,
        )


PARTS = {part.__name__: part for part in (targets, spread, speed, transcription)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the data sets")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--sets", nargs="+", choices=board.NAMES, default=["emotions", "nhanes2017"])
    parser.add_argument("--compare-on", nargs="+", choices=board.NAMES, default=["emotions"])
    parser.add_argument("--models", nargs="+", choices=["default", "gpmt"], default=["default", "gpmt"])
    parser.add_argument("--latent-size", type=int, default=4, help="z of the preset")
    parser.add_argument("--completion", choices=["mixture", "product"])
    ARGS = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    warnings.simplefilter("ignore", FitWarning)  # the diagnostics are printed
    for part in ARGS.parts:
        print(f"\n{part}")
        compares = part in ("speed", "transcription")
        for name, kind in product(ARGS.compare_on, ["gpmt"]) if compares else product(ARGS.sets, ARGS.models):
            PARTS[part](name, kind)
