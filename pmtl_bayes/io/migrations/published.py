"""The records of the presets that have changed since format 2. Each step takes the stored fields."""

from collections.abc import Callable

STEPS: dict[str, Callable[..., object]] = {}
