"""The progress bar of long work."""

from collections.abc import Iterable

from tqdm import tqdm


def track[T](steps: Iterable[T], label: str, show: bool = True) -> Iterable[T]:
    """Iterate, with a bar on standard error once the loop has run for two seconds."""
    return tqdm(steps, desc=label, delay=2, leave=False, disable=not show)
