"""What a diagnosis is made of."""

import textwrap
from dataclasses import dataclass
from typing import Literal

LEVELS = ("problem", "caution", "fine", "note")


@dataclass(frozen=True)
class Finding:
    """One thing that was checked. Only a problem makes the fit untrustworthy."""

    level: Literal["problem", "caution", "fine", "note"]
    text: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The findings, the gravest first. It prints as a few plain paragraphs."""

    findings: tuple[Finding, ...]

    @property
    def problems(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "problem"]

    @property
    def trusted(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        if not self.trusted:
            return "This fit cannot be trusted."
        cautious = any(finding.level == "caution" for finding in self.findings)
        return "This fit can be trusted, with the cautions below." if cautious else "This fit can be trusted."

    def __repr__(self) -> str:
        lines = (textwrap.fill(f"- {f.level}: {f}", 100, subsequent_indent="  ") for f in self.findings)
        return "\n".join([self.verdict, *lines])
