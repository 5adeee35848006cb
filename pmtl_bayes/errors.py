"""The errors and warnings that are addressed to the user."""

from collections.abc import Sized

REFIT = (
    "this model was saved by version 0.3.0 or older, which did not keep what this call needs; fit it again"
)


class InputError(ValueError):
    """The data, the options or a file cannot be used; the message names the cause."""


class FitError(RuntimeError):
    """Inference broke down; the message names the cause."""


class DataWarning(UserWarning):
    """The data can be used, but something in it deserves a look."""


class FitWarning(UserWarning):
    """The fit ended, but may not be trustworthy."""


def require_targets(targets: Sized) -> None:
    if not len(targets):
        raise InputError(
            "this model was fitted without y, so it has nothing to predict; see transform and impute"
        )
