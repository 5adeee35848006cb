"""How hard XLA works on a function."""

from pmtl_bayes.runtime.deferred import jax


def compiler_options(short: bool) -> dict[str, int] | None:
    """For a `short` run on a CPU, no optimising: that compiles twice as fast, and runs a third as fast."""
    return {"xla_backend_optimization_level": 0} if short and jax.default_backend() == "cpu" else None
