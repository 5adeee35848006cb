"""The progress bar of long work."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass


def track[T](steps: Iterable[T], label: str, show: bool = True) -> Iterable[T]:
    """Iterate, with a bar on a terminal or in a notebook once the loop has run for two seconds."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (show and watched):
        return steps
    from tqdm import tqdm  # even a disabled bar starts a process, to track its lock

    return tqdm(steps, desc=label, delay=2, leave=False)


@dataclass(frozen=True)
class Counted[T]:
    """Steps that are made on demand, with their number, so that a bar can show the time left."""

    steps: Callable[[], Iterable[T]]  # called for each pass
    count: int

    def __iter__(self) -> Iterator[T]:
        return iter(self.steps())

    def __len__(self) -> int:
        return self.count
