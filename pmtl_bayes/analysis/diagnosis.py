"""Whether a fit can be trusted, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["problem", "caution", "fine"]
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "problem"]

    @property
    def trusted(self) -> bool:
        return not self.problems


def engine_findings(model: Any) -> Iterator[Finding]:
    if not model.fitted_.assembly.posterior.stats.get("converged", True):
        yield Finding("problem", "The optimiser ran out of steps before it converged.")


def diagnose(model: Any) -> Diagnosis:
    return Diagnosis(tuple(engine_findings(model)))
