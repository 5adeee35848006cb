"""The `pmtl-bayes` command. JAX and pandas are imported only once the arguments are accepted."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from pmtl_bayes.cli.console import one_line_warnings, say
from pmtl_bayes.cli.parser import parse
from pmtl_bayes.errors import FitError, InputError

INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports these signals


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = parse(argv)
    gc.set_threshold(100_000)  # or collecting slows the imports
    atexit.register(gc.freeze)  # and the exit
    module, function = args.run.split(".")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in an output file, whatever the locale
    try:
        with warnings.catch_warnings():
            one_line_warnings()
            getattr(import_module(f"pmtl_bayes.cli.{module}"), function)(args)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    except (InputError, FitError) as error:
        say(f"error: {error}")
    except OSError as error:
        place = error.filename or getattr(args, "output", None)
        say(f"error: {f'{place}: ' if place else ''}{error.strerror or error}")
    except MemoryError:
        say("error: out of memory; use fewer rows, columns or draws at a time")
    else:
        return 0
    return 1
