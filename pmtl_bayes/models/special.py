"""Special functions that run on NumPy's arrays and on JAX's, and compile quickly."""

import numpy as np
from scipy import special

from pmtl_bayes.arrays import Array, Tensor
from pmtl_bayes.runtime.deferred import jax

_STEPS = np.linspace(-3, 4.5, 24)  # a double-exponential rule for an integral from 0 to infinity
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _NODES * (1 + np.exp(-_STEPS)) * (_STEPS[1] - _STEPS[0])


def log_sigmoid(x: Tensor) -> Tensor:
    xp = x.__array_namespace__()
    size = xp.abs(x)
    return (x - size) / 2 - xp.log1p(xp.exp(-size))


def log_softmax(x: Tensor) -> Tensor:
    return special.log_softmax(x, -1) if isinstance(x, np.ndarray) else jax.nn.log_softmax(x)


def log_ndtr(x: Tensor) -> Tensor:
    """The logarithm of the standard normal distribution function."""
    if isinstance(x, np.ndarray):
        return special.log_ndtr(x)
    xp = x.__array_namespace__()
    near, far = xp.maximum(x, -9), xp.minimum(x, -9)
    tail = -(far**2) / 2 - xp.log(-far * (2 * np.pi) ** 0.5) - far**-2
    return xp.where(x > -9, xp.log(jax.lax.erfc(-near * 0.5**0.5) / 2), tail)


def log_rising(x: Tensor, steps: Tensor) -> Tensor:
    """log Γ(x + steps) - log Γ(x), by Stirling's series three places further on."""
    xp = steps.__array_namespace__()

    def rest(z: Tensor) -> Tensor:
        return 1 / (12 * (z + 3)) - 1 / (360 * (z + 3) ** 3) - xp.log(z * (1 + z / 2)) - xp.log1p(z)

    leading = (x + 2.5) * xp.log1p(steps / (x + 3)) + steps * (xp.log(x + 3 + steps) - 1)
    return leading + rest(x + steps) - rest(x)


def log_choose(count: Tensor, size: Tensor) -> Tensor:
    """log Γ(count + size) / (Γ(size) count!). It steps by the smaller, so that nothing large cancels."""
    xp = size.__array_namespace__()
    few = count < size - 1
    small, large = xp.where(few, count, size - 1), xp.where(few, size, count + 1)
    return log_rising(large, small) - log_rising(xp.ones_like(small), small)


def log_incomplete_beta(a: Tensor, b: Tensor, logit: Tensor) -> Tensor:
    """log I_x(a, b) at x = sigmoid(logit), with a gradient in b, which JAX's own function lacks.

    Over the logit the beta density is log-concave. It is integrated from x away from its mode.
    """
    xp = logit.__array_namespace__()
    x = xp.exp(log_sigmoid(logit))
    slope = a - (a + b) * x
    side = xp.where(slope > 0, -1.0, 1.0)
    length = 1 / (xp.abs(slope) + xp.sqrt((a + b) * x * (1 - x) + 1e-12))
    nodes: Array = _NODES.astype(logit.dtype)
    at = logit[..., None] + (side * length)[..., None] * nodes

    def log_density(s: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return a * log_sigmoid(s) + b * log_sigmoid(-s)

    start = log_density(logit, a, b)
    total = xp.exp(log_density(at, a[..., None], b[..., None]) - start[..., None]) @ _WEIGHTS.astype(at.dtype)
    tail = start + xp.log(total * length * a) + log_choose(a, b)
    return xp.where(slope > 0, tail, xp.log1p(-xp.exp(xp.minimum(tail, -1e-4))))
