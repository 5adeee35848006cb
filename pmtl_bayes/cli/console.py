"""Messages to the user: one line each, on standard error."""

import sys
import warnings

from pmtl_bayes.errors import DataWarning, FitWarning


def say(message: str) -> None:
    print("pmtl-bayes:", *(line.strip() for line in message.splitlines()), file=sys.stderr)


def one_line_warnings() -> None:
    """Show each distinct warning once, without its source line. Call inside `warnings.catch_warnings`."""
    shown = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say(f"warning: {message}")

    warnings.showwarning = show
    for category in (DataWarning, FitWarning):
        warnings.simplefilter("always", category)
