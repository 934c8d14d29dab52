"""Reading with clear errors, and writing that never leaves half a file."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spikeport.support.errors import DamageError, FileError, SpikeportError

PathLike = str | os.PathLike[str]

MAX_UNPACKED_BYTES = 16 * 2**30


def cache_folder() -> Path:
    """Where compiled kernels and the Lava wheel are kept."""
    import platformdirs

    return Path(os.environ.get("SPIKEPORT_CACHE") or platformdirs.user_cache_dir("spikeport"))


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[Path]:
    """Name the file in each refusal. Any other exception is a bug of ours, and passes as it is."""
    source = Path(path)
    try:
        if not source.exists():
            raise FileNotFoundError(errno.ENOENT, "no such file")
        yield source
    except DamageError as error:
        raise FileError(f"{source} is cut off, damaged or not {what} ({error}).") from error
    except SpikeportError as error:
        raise type(error)(f"{source}: {error}") from error
    except OSError as error:
        raise FileError(f"{error.filename or source}: {error.strerror or error}.") from error


@contextmanager
def parsing() -> Iterator[None]:
    """Goes around a library's call on a file's bytes, and around no code of ours.

    Parsers raise all manner of exceptions on bad bytes, so each one counts as damage.
    """
    try:
        yield
    except (SpikeportError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        raise DamageError(f"{type(error).__name__}: {error}") from error


def parse_json(text: str | bytes) -> Any:
    with parsing():
        return json.loads(text)


def check_unpacked_size(size: int) -> None:
    """Refuse a small file that claims enormous contents, before allocating them."""
    if size > MAX_UNPACKED_BYTES:
        raise FileError(
            f"it unpacks to {size / 2**30:,.0f} GiB; the limit is {MAX_UNPACKED_BYTES >> 30} GiB."
        )


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """A free name on the target's file system. Whatever is left under it is removed."""
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            if draft.is_dir():
                shutil.rmtree(draft)
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {target}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path` only once it is whole."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it exists and is not a regular file.")
    with draft_beside(target) as draft:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)


def spreadsheet_text(text: str) -> str:
    """For a CSV cell. A spreadsheet would run what begins like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def decoded(contents: bytes) -> str:
    """UTF-8, or UTF-16 as Windows saves it. Any other byte shows as an escape."""
    return contents.decode(json.detect_encoding(contents), "backslashreplace")


def check_writable(path: PathLike) -> None:
    """Before long work, so that it is not lost at the end."""
    if Path(path).is_dir():
        raise FileError(f"Cannot write {path}: it is a folder.")
    with draft_beside(Path(path).resolve()) as draft:
        draft.touch()


def shipped_or_file(model: PathLike, names: Collection[str], folder: Path, suffix: str) -> PathLike:
    """The file of a model that lies in `folder` under one of `names`, or else the user's own."""
    if str(model) in names:
        return folder / f"{model}{suffix}"
    if not (Path(model).suffix or Path(model).exists()):
        raise SpikeportError(
            f"Unknown model {str(model)!r}. Choose from {', '.join(names)}, or any {suffix} file."
        )
    return model
