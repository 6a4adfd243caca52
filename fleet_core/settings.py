"""Reads typed settings from a TOML file and `--set` overrides, naming the place of any mistake."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import msgspec
from msgspec import inspect

from fleet_core.errors import InputError

MAX_FILE_BYTES = 1 << 20


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Base of every table of settings. `__post_init__` may raise ValueError with the fix."""

    # Keys that name files, each with the pattern of the path that its text begins with.
    PATH_KEYS: ClassVar[Mapping[str, str]] = {}


S = TypeVar("S", bound=Settings)


def load_settings(
    kind: type[S],
    path: Path | None = None,
    overrides: Sequence[str] = (),
    flags: Mapping[str, Any] = {},
    defaults: Mapping[str, Any] = {},
) -> S:
    """The class's defaults, then those given, then the file, then `KEY=VALUE` overrides, then flags that are not None.

    A relative path in the file is looked for beside the file, and else left to the working directory.
    """
    fields = list(_fields(inspect.type_info(kind), ""))
    known = {name: info for name, info, _ in fields}
    patterns = {name: pattern for name, _, pattern in fields if pattern}
    given = [("the task's defaults", key, value) for key, value in defaults.items()]
    if path:
        given += [(str(path), key, value) for key, value in _flatten(_read(path), "", known)]
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write it as KEY=VALUE, as in --set rounds=20")
        given.append(("--set", key.strip(), _parse(text.strip(), known.get(key.strip().lower()))))
    given += [("the command line", key, value) for key, value in flags.items() if value is not None]

    tree: dict[str, Any] = {}
    places: dict[str, str] = {}
    for place, key, value in given:
        name = key.lower()
        parent, _, entry = key.rpartition(".")
        if isinstance(known.get(parent.lower()), inspect.DictType):  # its entries keep their letter case
            _table(tree, parent.lower().split("."))[entry] = _scalar(value) if place == "--set" else value
            continue
        if name not in known:
            raise InputError(f"{place}: unknown setting {key!r}. {_suggest(name, known)}")
        if place == str(path) and places.get(name, "").startswith(place):
            raise InputError(f"{place}: {key!r} is given twice, in different letter case. Keep one")
        if path and place == str(path) and name in patterns:
            value = _anchor(value, patterns[name], path.parent)
        *tables, leaf = name.split(".")
        if isinstance(known[name], inspect.DictType) and isinstance(value, dict):
            _table(tree, [*tables, leaf]).update(value)
        else:
            _table(tree, tables)[leaf] = _fit(value, known[name])
        places[name] = f"{place}: {name} = {value!r}"
    try:
        return msgspec.convert(tree, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        name = re.split(r"[`\[]", where)[0]
        if choices := _choices(known.get(name)):
            problem = f"choose one of {', '.join(choices)}"
        if (blamed := problem.partition(" ")[0]) in places:  # a table's own check opens with the key
            name = blamed
        raise InputError(f"{places.get(name, name or path or 'settings')}: {problem}") from None


def with_table(base: type[S], name: str, table: type[Settings], **constants: object) -> type[S]:
    """A subclass in which one table is of a class that is known only now, as a plug-in's is."""
    field = (name, table, msgspec.field(default_factory=table))
    return cast("type[S]", msgspec.defstruct(base.__name__, [field], bases=(base,), namespace=constants))


def peek(key: str, path: Path | None, overrides: Sequence[str], flags: Mapping[str, Any]) -> str | None:
    """One top-level setting, which decides what the others may be."""
    written = {name.lower(): value for name, value in _read(path).items()}.get(key) if path else None
    values = [_anchor(written, r".+\.py$", path.parent) if path else None]
    for name, _, text in (override.partition("=") for override in overrides):
        values.append(_parse(text.strip(), None) if name.strip().lower() == key else None)
    return next((str(value) for value in [flags.get(key), *reversed(values)] if value is not None), None)


def _table(tree: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    for name in names:
        tree = tree.setdefault(name, {})
        if not isinstance(tree, dict):
            raise InputError(f"{'.'.join(names)} is a table. Set its entries, as in {names[-1]}.NAME = VALUE")
    return tree


def _scalar(value: Any) -> Any:
    """A number or a truth value if it reads as one in TOML, and else the text."""
    try:
        found = tomllib.loads(f"value = {value}")["value"] if isinstance(value, str) else value
    except tomllib.TOMLDecodeError:
        return value
    return found if isinstance(found, int | float | list | dict) else value


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: over 1 MiB, so not a settings file. Give data files with --data")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save the settings file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path}: not valid TOML: {error}. Lines look like rounds = 20 or step = "5min"'
        ) from None


def _anchor(value: Any, pattern: str, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchor(item, pattern, folder) for item in value]
    match = re.match(pattern, value) if isinstance(value, str) else None
    return str(folder / value) if match and os.path.lexists(folder / match[0]) else value


def _fields(info: inspect.Type, prefix: str) -> Iterator[tuple[str, inspect.Type, str | None]]:
    """Each dotted key, its type, and its pattern if it names a file."""
    assert isinstance(info, inspect.StructType)
    for field in info.fields:
        if isinstance(field.type, inspect.StructType):
            yield from _fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type, getattr(info.cls, "PATH_KEYS", {}).get(field.name)


def _flatten(table: Mapping[str, Any], prefix: str, known: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        name = prefix + key
        if isinstance(value, dict) and value and name.lower() not in known:
            yield from _flatten(value, f"{name}.", known)
        elif value != {} or name.lower() in known:
            yield name, value


def _members(info: inspect.Type | None) -> tuple[inspect.Type | None, ...]:
    return info.types if isinstance(info, inspect.UnionType) else (info,)


def _choices(info: inspect.Type | None) -> list[str]:
    if isinstance(info, inspect.CollectionType):
        return _choices(info.item_type)
    return [
        str(value) for one in _members(info) if isinstance(one, inspect.LiteralType) for value in one.values
    ]


def _parse(text: str, info: inspect.Type | None) -> Any:
    """A value typed at the shell, where quotes and brackets are a nuisance and so optional."""
    if text[:1] in ('"', "'", "[", "{"):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            text = text.strip("[]")
    if any(isinstance(one, inspect.CollectionType) for one in _members(info)):
        return [item.strip() for item in text.split(",") if item.strip()]
    return text


def _fit(value: Any, info: inspect.Type) -> Any:
    """Forgives what means only one thing: a lone item for a list, a bare date for text, letter case."""
    if isinstance(info, inspect.CollectionType):
        return [
            _fit(item, info.item_type) for item in (value if isinstance(value, list | tuple) else [value])
        ]
    if isinstance(value, str) and value.lower() in _choices(info):
        return value.lower()
    wants_text = all(isinstance(one, inspect.StrType | inspect.NoneType) for one in _members(info))
    return str(value) if wants_text and not isinstance(value, list | dict) else value


def _suggest(name: str, known: Mapping[str, object]) -> str:
    same_leaf = [key for key in known if key.endswith(f".{name}") or key.startswith(f"{name}.")]
    nearest = same_leaf or difflib.get_close_matches(name, known, n=1, cutoff=0)
    return f"Did you mean {nearest[0]!r}?"
