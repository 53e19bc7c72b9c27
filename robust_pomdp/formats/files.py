"""Reading text, and writing files so that a failure never damages an existing one."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from robust_pomdp.model import limits
from robust_pomdp.model.errors import InputError


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one InputError that starts with its name."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from None


def read_text(path: Path) -> str:
    with blaming(path):
        limits.require(path.stat().st_size, limits.FILE_BYTES, "bytes")
        return path.read_text(encoding="utf-8-sig")


def require_version(found: int, known: int, what: str) -> None:
    if found > known:
        raise InputError(f"{what} {found} is newer than this release reads ({known}); upgrade robust-pomdp")


def json_text(value: Any) -> str:
    """One line of JSON, in which numpy's numbers and arrays are plain ones."""
    return json.dumps(value, default=lambda array: array.tolist())


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is completely on disk."""
    with blaming(path):
        if path.exists() and not path.is_file():  # a pipe or device must not be renamed over
            with path.open("wb") as file:
                yield file
            return
        final = path.resolve()
        draft = final.with_name(f".{final.name}.{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("xb") as file:
                if final.exists():
                    draft.chmod(final.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
