"""Tables of settings that users name, or write as a TOML file."""

import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

from spikeport.support.errors import FileError, SpikeportError
from spikeport.support.files import PathLike, decoded, parsing, reading

Table = TypeVar("Table")
_WANTED = {
    bool: "true or false",
    int: "a whole number above zero",
    float: "a number that is not negative",
    str: "text in quotes",
    list: "a list in brackets",
}
_WRITTEN_AS: dict[Any, type] = {Literal: str, tuple: list}


def read_toml(path: Path) -> dict[str, Any]:
    text = decoded(path.read_bytes())
    with parsing():
        table = tomllib.loads(text)
    return lowercase_keys(table)


def lowercase_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise FileError("two of its keys differ only in letter case.")
    return lowered


def named_or_read(choice: Table | PathLike, built_in: Mapping[str, Table], what: str) -> Table:
    """A built-in table by name, or one read from a file. Tables are dataclasses of one kind."""
    kind: Any = type(next(iter(built_in.values())))
    if isinstance(choice, kind):
        return choice
    if str(choice).lower() in built_in:
        return built_in[str(choice).lower()]
    if Path(str(choice)).suffix.lower() != ".toml":
        raise SpikeportError(
            f"Unknown {what} {str(choice)!r}. Choose from {', '.join(built_in)}, or a .toml file."
        )
    with reading(str(choice), "a TOML file") as path:
        origin = {"name": path.stem, "source": f"the file {path.name}"}
        table: Table = _built(kind, origin, read_toml(path))
        return table


def _built(kind: Any, origin: dict[str, str], table: Mapping[str, Any]) -> Any:
    given = origin | lowercase_keys(table)
    known = {each.name: each for each in fields(kind)}
    for key, value in given.items():
        if key not in known:
            raise FileError(f"unknown key {key!r}. Use {', '.join(known)}.")
        hint = known[key].type
        hint = get_args(hint)[0] if isinstance(hint, UnionType) else hint
        if is_dataclass(hint) and isinstance(value, dict):
            given[key] = _built(hint, origin, value)
        else:
            _check_value(key, value, _WRITTEN_AS.get(get_origin(hint), hint))
    for key, field in known.items():
        if field.default is MISSING and key not in given:
            raise FileError(f"it must give {key}.")
    return kind(**given)


def _check_value(key: str, value: Any, kind: Any) -> None:
    valid = type(value) is kind or (kind is float and type(value) is int)
    if not valid or (kind in (int, float) and not int(kind is int) <= value < 2**63):
        raise FileError(f"{key} must be {_WANTED.get(kind, 'a table')}, not {value!r}.")
