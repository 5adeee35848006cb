"""How hard XLA works on a function."""

from pmtl_bayes.runtime.deferred import jax

# Every kernel takes some milliseconds to compile, and that pass makes two of each long sum.
HASTY: dict[str, int | str] = {
    "xla_backend_optimization_level": 0,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}


def compiler_options(short: bool) -> dict[str, int | str] | None:
    """For a `short` run on a CPU, no optimising: that compiles twice as fast, and runs a third as fast."""
    return HASTY if short and jax.default_backend() == "cpu" else None
