"""Writing a file so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pmtl_bayes.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary sibling to write to, with the same suffix. It replaces `path` if the block ends well.

    A file that is replaced keeps its permissions, and a symbolic link is written through.
    """
    final = Path(path).resolve()
    if final.exists() and not final.is_file():
        raise InputError(f"{path} is a folder, a pipe or a device; name an ordinary file for the output")
    draft = final.with_name(f".pmtl-{secrets.token_hex(6)}{Path(path).suffix}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        if final.exists():
            shutil.copymode(final, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
