"""Fit the published model with each engine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Unpack

import numpy as np

from pmtl_bayes.arrays import Array
from pmtl_bayes.assembly import Settings, Training
from pmtl_bayes.errors import InputError
from pmtl_bayes.inference.cccp import fit_cccp
from pmtl_bayes.inference.map import find_mode, fit_map
from pmtl_bayes.inference.nuts import Sampling
from pmtl_bayes.inference.posterior import Posterior
from pmtl_bayes.inference.standardised import Framed, Standardised
from pmtl_bayes.inference.svi import Tuning, fit_guide, fit_svi
from pmtl_bayes.models.dictionary import NEIGHBOURS
from pmtl_bayes.models.fusion import coupled_outputs
from pmtl_bayes.published import coupling
from pmtl_bayes.published.bgd import BgdOptions, fit_bgd
from pmtl_bayes.published.fitted import Published
from pmtl_bayes.published.problem import Problem, joined
from pmtl_bayes.published.reparam import sample_gpmt
from pmtl_bayes.runtime.parallel import serial_blas
from pmtl_bayes.stacked.sharing import coupled_pairs

KEPT_NUMBERS = 4_000_000  # in the variational draws of a model, unless `draws` is given or that is under 8
NUTS_PARAMETERS = 20_000
CELLS_PER_WEIGHT = 10
SHORT_RUN = 2_000_000  # rows times parameters, up to which compiling takes longer than SVI's steps
ROW_VISITS = 100_000  # by BGD, in 10 to 100 passes


def _variational(problem: Problem, fixed: dict[str, Array]) -> tuple[Standardised, list[Framed], Tuning]:
    """The density, its batches and the optimiser's options. More rows need strides of more spreads."""
    stride = max(3.0, (problem.rows / 50) ** 0.5)
    batches = [batch._replace(fixed=fixed) for batch in problem.batches]
    density, framed = problem.frame(batches, stride)
    refresh, short = coupling.refresher(problem, density, framed[0]), problem.rows * density.size < SHORT_RUN
    return density, framed, {"scale": 1 / stride, "rate": 0.15, "refresh": refresh, "short": short}


def point_scales(problem: Problem) -> dict[str, Array]:
    """The scales as the start estimated them. A point estimate keeps them: their joint mode is at 0.

    With its noise fixed, a real target has the paper's square loss.
    """
    logs, names = problem.start.values, ("head_scale", "graph_excess", "real_noise")
    fixed = {name: np.array(np.exp(logs[name]), "float32") for name in names if name in logs}
    if "real_noise" in fixed:
        fixed["real_noise_slope"] = np.zeros_like(fixed["real_noise"])
    given = {prior.site for prior in problem.spec.priors}
    return {name: value for name, value in fixed.items() if name not in given}


def _with(posterior: Posterior, fixed: dict[str, Array]) -> Posterior:
    leading = posterior.samples["forward"].shape[:2]
    constant = {name: np.broadcast_to(value, leading + value.shape).copy() for name, value in fixed.items()}
    return replace(posterior, samples=posterior.samples | constant)


def by_svi(problem: Problem, settings: Settings, rng: np.random.Generator) -> Posterior:
    """Mean-field. With few cells for each weight it would inflate the graph's noise, which is then held."""
    spec, sample = problem.spec, problem.sample
    weights = spec.latent_size * (sum(spec.ranks) + sum(spec.widths))
    scarce = sample.weight * sample.seen.sum() < CELLS_PER_WEIGHT * weights
    fixed = {
        name: value for name, value in point_scales(problem).items() if scarce and name == "graph_excess"
    }
    density, batches, options = _variational(problem, fixed)
    draws = settings.draws or 2 * int(np.clip(KEPT_NUMBERS // density.size // 2, 4, 100))
    posterior = fit_svi(
        density, batches, density.flatten(), rng, draws=draws, progress=settings.progress, **options
    )
    return _with(posterior, fixed)


def by_map(
    problem: Problem, settings: Settings, rng: np.random.Generator, delta: Array | None = None
) -> Posterior:
    """The joint mode with M, which is maximised out. `delta` holds δ fixed."""
    fixed = point_scales(problem) | ({} if delta is None else {"delta": delta})
    batches = [batch._replace(fixed=fixed) for batch in problem.batches]
    density, framed = problem.frame(
        [joined(batches)] if problem.spec.pairs else batches, dictionary="maximised"
    )
    return _with(
        fit_map(density, framed, density.flatten(), tolerance=1e-6, progress=settings.progress), fixed
    )


def by_cccp(problem: Problem, settings: Settings, rng: np.random.Generator) -> Posterior:
    """The same mode, with each coupled target's own weights moving in turn against the linear factor."""
    fixed = point_scales(problem)
    density, framed = problem.frame(
        [batch._replace(fixed=fixed) for batch in problem.batches], dictionary="maximised"
    )
    refresh, outputs = coupling.refresher(problem, density, framed[0]), np.arange(len(problem.start.residual))
    assert refresh is not None
    by_output = {
        "partner_weights": coupled_outputs(problem.spec.heads, problem.spec.pairs),
        "intercept": outputs,
    }
    blocks = coupling.factor(problem, density, framed[0]).blocks(by_output)
    start = find_mode(density, framed, density.flatten(), tolerance=1e-5)[
        0
    ]  # with no table yet, so no factor
    return _with(fit_cccp(density, framed, start, refresh, blocks, progress=settings.progress), fixed)


def by_bgd(
    problem: Problem,
    settings: Settings,
    rng: np.random.Generator,
    delta: Array | None = None,
    **options: Unpack[BgdOptions],
) -> Posterior:
    """Algorithm 1. `delta` holds δ fixed, and `options` are those of `fit_bgd`."""
    fixed, m = point_scales(problem), len(problem.coders)
    first = {
        "delta": np.full(m, 1 / m, "float32") if delta is None else delta,
        "blend": np.full((problem.rows, NEIGHBOURS), 1 / NEIGHBOURS, "float32"),
    }
    data = joined(problem.batches)._replace(fixed=fixed | first)
    options.setdefault("passes", int(np.clip(ROW_VISITS // problem.rows, 10, 100)))
    density, (framed,) = problem.frame([data], dictionary="sampled")
    return _with(
        fit_bgd(density, framed, frozen=delta is not None, progress=settings.progress, **options), fixed
    )


def by_nuts(
    problem: Problem, settings: Settings, rng: np.random.Generator, **given: Unpack[Sampling]
) -> Posterior:
    """From the variational fit, with M integrated out and the latent space held from rotating."""
    density, batches, tuning = _variational(problem, {})
    if density.size > NUTS_PARAMETERS:
        raise InputError(
            f"inference='nuts' would sample {density.size:,} parameters, and the limit is "
            f"{NUTS_PARAMETERS:,}: lower latent_size, or use inference='svi'"
        )
    tuning["tolerance"] = 1e-5  # chains that start on a slope of the mixture slide into different modes
    guide = fit_guide(density, batches, density.flatten(), rng, progress=settings.progress, **tuning)
    origin, unit = np.asarray(batches[0].origin), np.asarray(batches[0].unit)
    values, spreads = density.unflatten(origin + unit * guide.loc), density.unflatten(unit * guide.scale)

    turn, lengths, axes = np.linalg.svd(values["backward"], full_matrices=False)
    values["forward"], spreads["forward"] = values["forward"] @ turn, spreads["forward"] @ turn**2
    values["backward_free"] = np.maximum(lengths, 0.3)[:, None] * axes
    spreads["backward_free"] = turn.T**2 @ spreads["backward"]
    if not problem.spec.universal:
        values["heads"], spreads["heads"] = turn.T @ values["heads"], turn.T**2 @ spreads["heads"]
    problem = replace(problem, start=problem.start._replace(values=values, spreads=spreads))
    density, (data,) = problem.frame([joined(problem.batches)._replace(anchor=axes.T)], stride=10)
    options: Sampling = {
        "draws": settings.draws or (1000 if density.size <= NUTS_PARAMETERS // 4 else 500),
        "chains": settings.chains,
        "progress": settings.progress,
        "acceptance": 0.8,
        **given,
    }
    posterior = sample_gpmt(density, data, spreads, rng, **options)
    return replace(
        posterior, samples={name: v for name, v in posterior.samples.items() if name != "backward_free"}
    )


ENGINES: dict[str, Callable[[Problem, Settings, np.random.Generator], Posterior]] = {
    "svi": by_svi,
    "map": by_map,
    "bgd": by_bgd,
    "nuts": by_nuts,
    "cccp": by_cccp,
}


@serial_blas()
def fit_published(training: Training) -> tuple[Published, None]:
    """Fit GPMT, or its ablation "gpmt-u" or "gpmt-i". One joint posterior needs no held-out predictions."""
    settings, rng = training.settings, training.rng
    if settings.inference not in ENGINES:
        raise InputError(f"a preset's inference is one of {', '.join(ENGINES)}, not {settings.inference!r}")
    given = training.rows, training.labels, training.heads, training.groups, settings, rng
    problem, weight = Problem.of(*given, settings.preset or "gpmt", training.weights), 0.0
    if pairs := coupled_pairs(training):
        chosen = settings.mi_weight
        weight = (
            coupling.held_out_weight(problem, pairs, training) if isinstance(chosen, str) else float(chosen)
        )
        problem = (
            coupling.couple(problem, pairs, weight) if weight or settings.inference == "cccp" else problem
        )
    posterior = ENGINES[settings.inference](problem, settings, rng)
    if pairs:
        posterior = replace(posterior, stats=posterior.stats | {"mi_weight": weight})
    return Published.of(problem, posterior), None
