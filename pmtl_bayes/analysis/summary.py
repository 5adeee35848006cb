"""What a fitted model prints."""

from typing import Any


def as_text(model: Any) -> str:
    return f"PartialMultiTask, fitted on {model.fitted_.rows:,} rows"
