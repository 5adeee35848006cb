"""Algorithm 1 of He et al.: blockwise gradient descent a row at a time, with δ updated by Hedge (Eq. 10).

The gradients are those of the NumPyro density `models.gpmt.gpmt`, on one row that stands for all of them.
The paper's step √(1 / (t n + j)) has no units, and diverges on most data. Here it applies to parameters in
units of their curvature, times a gain: a pass that raises the objective is undone, and the gain halved.

Hedge on the views' own losses ends at the best single view, whatever blend the data follow. So a view's loss
is here the objective's slope in its δ (exponentiated gradient; Kivinen and Warmuth, 1997), as in `map`.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from pmtl_bayes.arrays import Tensor
from pmtl_bayes.errors import FitError
from pmtl_bayes.inference.posterior import Posterior, Stats
from pmtl_bayes.inference.standardised import Framed, Standardised
from pmtl_bayes.models.dictionary import NEIGHBOURS
from pmtl_bayes.models.embedding import by_view, pooled
from pmtl_bayes.models.families import families
from pmtl_bayes.models.gpmt import Batch, GpmtSpec, alone, coupled_chances, features
from pmtl_bayes.models.graph import renormalised
from pmtl_bayes.models.mutual_information import joint_table, pointwise
from pmtl_bayes.runtime.progress import track

LEG = 20_000  # rows, about, between updates of the progress bar
STRIDES = np.float32([0, 0.1, 0.5, 2, 8])  # the multiples of a pass's losses, of which δ takes the best


class BgdOptions(TypedDict, total=False):
    passes: int
    tolerance: float


class State(NamedTuple):
    flat: Tensor  # W, Z and the other shared parameters
    blend: Tensor  # M
    losses: Tensor  # (m,) the sum of the objective's slopes in δ over the passes: L of Eq. 10
    regret: Tensor  # (m,) the sum of `view_losses`, negated
    gain: Tensor
    passes: Tensor
    converged: Tensor
    objective: Tensor  # after each pass


def hedge(losses: Tensor, passes: Tensor) -> Tensor:
    """δ from the views' cumulative losses (Eq. 10), with τ = √(8 ln m / T) for T passes in all."""
    weights = jnp.exp(-jnp.sqrt(8 * jnp.log(len(losses)) / passes) * (losses - losses.min()))
    return jnp.maximum(weights / weights.sum(), 1e-12)


def view_losses(spec: GpmtSpec, values: dict[str, Tensor], data: Batch) -> Tensor:
    """For each view, the mean loss of a label that is predicted from it alone, less that of the whole model.

    Both are taken on the rows that have the view. Their sum over the passes is Theorem 1's regret, negated.
    """
    known, each = ~jnp.isnan(data.labels), alone(spec, values, data)
    together = pooled(each, renormalised(values["delta"], data.present))

    def loss(eta: Tensor, has: Tensor) -> Tensor:
        total, labels = jnp.zeros(()), jnp.nan_to_num(data.labels)
        for family in families(spec.heads):
            log_p = family.distribution(eta, jnp.zeros(labels.shape), values).log_prob(
                labels[:, family.targets]
            )
            total += has @ jnp.where(known[:, family.targets], log_p, 0).sum(1)
        return -total / (has @ known).sum()

    losses = jax.vmap(lambda eta, has: loss(eta, has) - loss(together, has))(each, data.present.T)
    return jnp.where(jnp.isnan(losses), jnp.nanmax(losses), losses)  # a view that no labelled row has


def one_row(data: Batch, j: Tensor) -> Batch:
    """Row j, followed by its neighbours, and weighted to stand for all the rows."""
    rows, row = jnp.append(j, data.neighbours[j]), j[None]
    return data._replace(
        inputs=data.inputs[:, rows],
        present=data.present[rows],
        codes=data.codes[rows],
        cells=data.cells[rows],
        seen=data.seen[row],
        labels=data.labels[row],
        neighbours=1 + np.arange(NEIGHBOURS)[None],
        linked=data.linked[row],
        weight=data.weight * len(data.labels),
        mass=None if data.mass is None else data.mass[row],
        site=None if data.site is None else data.site[row],
        coupling=data.coupling and data.coupling._replace(mass=data.coupling.mass[row]),
    )


@partial(jax.jit, static_argnums=(0, 1))
def _descend(
    density: Standardised, frozen: bool, framed: Framed, state: State, until: Tensor, tolerance: Tensor
) -> State:
    data, spec = framed.data, cast(GpmtSpec, density.spec)
    n, most = len(data.labels), len(state.objective)

    def given(rows: Batch, blend: Tensor, delta: Tensor) -> Framed:
        return framed._replace(data=rows._replace(fixed=rows.fixed | {"blend": blend, "delta": delta}))

    def one_pass(state: State) -> State:
        t = state.passes + 1
        delta = data.fixed["delta"] if frozen else hedge(state.losses, most)

        def objective(flat: Tensor, blend: Tensor, rows: Batch) -> Tensor:
            return density.potential(flat, given(rows, blend, delta), jacobian=False)

        def visit(j: Tensor, blocks: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            flat, blend = blocks
            row, mixed, step = one_row(tabulated, j), blend[j][None], (t * float(n) + j + 1) ** -0.5
            flat -= state.gain * step * jax.grad(objective)(flat, mixed, row)
            if spec.dictionary:
                slope = jax.grad(objective, 1)(flat, mixed, row)[0] / n
                blend = blend.at[j].add(-jnp.minimum(step, safe[j]) * slope)
            return flat, blend

        # The curvature in a row of M is at most this trace, which keeps its steps stable for any λ2.
        values = _values(density, state.flat, given(data, state.blend, delta))
        tabulated = data
        if (
            data.coupling is not None
        ):  # a row's share of the factor is linear in it, given all the rows' table
            table = joint_table(
                spec.heads, spec.pairs, coupled_chances(spec, values, data), data.labels, data.coupling.mass
            )
            tabulated = data._replace(
                coupling=data.coupling._replace(reference=pointwise(spec.heads, spec.pairs, table))
            )
        safe = 1 / (NEIGHBOURS + data.lambda2 * _lengths(spec, values, data)[data.neighbours].sum(1))
        flat, blend = jax.lax.fori_loop(0, n, visit, (state.flat, state.blend))
        both = jax.tree.map(lambda *pair: jnp.stack(pair), (state.flat, state.blend), (flat, blend))
        before, after = jax.lax.map(lambda blocks: objective(blocks[0], blocks[1], data), both)
        better = after < before
        flat, blend = jnp.where(better, flat, state.flat), jnp.where(better, blend, state.blend)
        losses, last = state.losses, jnp.where(better, after, before)
        regret = state.regret - view_losses(spec, _values(density, flat, given(data, blend, delta)), data)
        if not frozen:

            def at(delta: Tensor) -> Tensor:
                return density.potential(flat, given(data, blend, delta), jacobian=False)

            slope = jax.grad(at)(delta) / n
            tried = losses + STRIDES[:, None] * (slope - delta @ slope)
            values = jax.lax.map(lambda losses: at(hedge(losses, most)), tried)
            losses, last = tried[jnp.nanargmin(values)], jnp.nanmin(values)
        return State(
            flat,
            blend,
            losses,
            regret,
            jnp.where(better, 1.05, 0.5) * state.gain,
            t,
            jnp.maximum(jnp.abs(before - after), before - last) < tolerance * n,
            state.objective.at[t - 1].set(last),
        )

    return jax.lax.while_loop(lambda state: (state.passes < until) & ~state.converged, one_pass, state)


def _values(density: Standardised, flat: Tensor, framed: Framed) -> dict[str, Tensor]:
    trace = density.run(flat, framed)[2]
    return {name: site["value"] for name, site in trace.items() if not name.startswith("y_")}


def _lengths(spec: GpmtSpec, values: dict[str, Tensor], data: Batch) -> Tensor:
    """Each row's squared length as an atom of the dictionary."""
    each = by_view(data.inputs, values["forward"], spec.ranks)
    h = pooled(each, renormalised(values["delta"], data.present))
    return (features(spec, values, h, data.cells, data.present) ** 2).sum(1) + (data.codes**2).sum(1)


def fit_bgd(
    density: Standardised,
    framed: Framed,
    *,
    passes: int = 100,
    frozen: bool = False,
    tolerance: float = 1e-4,
    progress: bool = False,
) -> Posterior:
    """Descend from the origin for at most `passes`, or until one gains less than `tolerance` for each row.

    The data must fix the sites `delta` and `blend`, which gives their first values. `frozen` keeps that δ.
    The posterior is one point, without M. Its `regret` is L^GPMT - L^(i) of Theorem 1, for each view.
    """
    fixed, start = framed.data.fixed, density.flatten()
    zeros, gain = partial(np.zeros, dtype=start.dtype), start.dtype.type(0.1)
    none = zeros(len(fixed["delta"]))
    state = State(start, fixed["blend"], none, none, gain, np.int32(0), np.False_, zeros(passes))
    framed, leg = jax.device_put(framed), max(LEG // len(fixed["blend"]), 1)
    for until in track(range(leg, passes + leg, leg), "bgd", progress):
        state = jax.device_get(_descend(density, frozen, framed, state, min(until, passes), tolerance))
        if not np.isfinite(state.objective).all():
            raise FitError(f"Blockwise gradient descent cannot start: {density.blame(start, framed)}.")
        if state.converged:
            break
    stats: Stats = {
        "converged": bool(state.converged),
        "objective": state.objective[: state.passes].astype(float),
    }
    stats["regret"] = state.regret.astype(float)
    posterior = density.posterior("bgd", state.flat[None, None], framed, stats)
    delta = np.asarray(fixed["delta"] if frozen else hedge(state.losses, passes))
    return replace(posterior, samples=posterior.samples | {"delta": delta[None, None]})
