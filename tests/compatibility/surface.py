"""All that users' scripts, firmware and saved files can depend on, one fact a line.

`python -m tests.compatibility.surface` adds what is new to promised.txt. It never takes a line out.
"""

import inspect
import re
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

import click

import npuc
from npuc.artifact import BuildRecord
from npuc.cli import main
from npuc.execution.session import Session
from npuc.files.schema import Section
from npuc.ir import Interface, State, TensorType
from npuc.ir.plain import to_plain
from npuc.ops import DIALECT
from npuc.pipeline.config import Config
from npuc.primitives import PRIMITIVES
from npuc.targets import Target

PROMISED = Path(__file__).with_name("promised.txt")
_RUNTIME = Path(npuc.__file__).parent / "runtime/c"


def surface():
    facts = {*_commands(), *_python(), *_c("npuc.h"), *_c("npuc_custom.h")}
    facts |= {*_keys("config ", Config), *_keys("target ", Target)}
    records = {"build": BuildRecord, "interface": Interface, "state": State, "type": TensorType}
    for name, kind in records.items():
        facts |= {*_json(f"artifact {name}", kind)}
    for name, kind in DIALECT.items():
        facts |= {*_json(f"operator {name}", kind)}
    for name, kind in PRIMITIVES.items():
        facts |= {f"primitive {name} has code {kind.code}", *_words(f"primitive {name}", kind)}
    return facts


def promised():
    return set(PROMISED.read_text().splitlines())


def promise(facts):
    PROMISED.write_text("".join(f"{fact}\n" for fact in sorted(facts)))


def _commands():
    for name, command in {"": main, **main.commands}.items():
        start = f"command npuc {name}".strip()
        arguments = [x for x in command.params if isinstance(x, click.Argument)]
        yield from (f"{start} takes argument {place + 1}" for place in range(len(arguments)))
        yield f"{start} needs {sorted(x.opts[-1] for x in command.params if x.required)}"
        for option in (x for x in command.params if isinstance(x, click.Option)):
            value = "" if option.is_flag or option.count else " VALUE"
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{start} {flag}{value}"
                yield from [f"{start} {flag} repeats"] * option.multiple
                yield from (f"{start} {flag} {word}" for word in getattr(option.type, "choices", ()))


def _python():
    yield from (f"python load gives {name}" for name in vars(Session) if not name.startswith("_"))
    for name in npuc.__all__:
        thing = getattr(npuc, name)
        yield f"python {name}"
        if isinstance(thing, type) and issubclass(thing, npuc.NpucError):
            yield f"python {name} has exit status {thing.exit_status}"
            yield from (
                f"python {name} is a {x.__name__}" for x in thing.__mro__[1:] if x.__name__ in npuc.__all__
            )
            continue
        parameters = inspect.signature(thing).parameters.values()
        named = [x for x in parameters if x.kind is not x.VAR_KEYWORD]
        yield f"python {name} needs {[x.name for x in named if x.default is x.empty]}"
        for place, x in enumerate(named):
            yield f"python {name}({x.name}=)"
            yield from [f"python {name} argument {place + 1} is {x.name}"] * (x.kind is not x.KEYWORD_ONLY)


def _c(header):
    text = " ".join(
        re.sub(r"/\* Private\. \*/[^}]*|/\*.*?\*/", "", (_RUNTIME / header).read_text(), flags=re.S).split()
    )
    for body, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", text):
        value = -1
        for constant, given in re.findall(r"(\w+)(?: = (\d+))?", body):
            value = int(given) if given else value + 1
            yield f"c {name} {constant} = {value}"
    for body, name in re.findall(r"typedef struct \w* ?\{(.*?)\} (\w+);", text):
        members = body.split(";")[:-1]
        yield from (f"c {name} member {place + 1}: {x.strip()}" for place, x in enumerate(members))
    for function in re.findall(r"(?:\w+ \*?)+npuc_\w+\((?:const )?npuc_[^()]*\)", text):
        yield f"c {function}"
    yield from (f"c {line}" for line in re.findall(r"#define NPUC_\w+ \d+", text))


def _leaves(kind):
    """The types inside unions, tuples and dictionaries."""
    if get_origin(kind) is Annotated:
        return _leaves(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType, tuple, list, dict):
        return [leaf for inner in get_args(kind) for leaf in _leaves(inner)]
    return [kind]


def _choices(kind):
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [x.value for x in kind] if isinstance(kind, type) and issubclass(kind, Enum) else []


def _keys(start, section):
    for name, field in section.model_fields.items():
        yield f"{start}{name}"
        for leaf in _leaves(field.annotation):
            yield from (f"{start}{name}: {choice}" for choice in _choices(leaf))
            if isinstance(leaf, type) and issubclass(leaf, Section):
                yield from _keys(f"{start}{name}.", leaf)


def _stored(kind):
    hints = get_type_hints(kind)
    return [(field, hints[field.name]) for field in fields(kind) if field.compare]


def _json(start, kind):
    """A default is not written, so defaults are part of the format, and a new field needs one."""
    stored = _stored(kind)
    yield f"{start} needs {sorted(x.name for x, _ in stored if x.default is x.default_factory is MISSING)}"
    for field, hint in stored:
        path = f"{start}.{field.name}"
        yield from [f"{path} defaults to {to_plain(field.default)}"] * (field.default is not MISSING)
        for leaf in _leaves(hint):
            yield from (f"{path}: {choice}" for choice in _choices(leaf))
            yield from _json(path, leaf) if is_dataclass(leaf) and leaf is not TensorType else ()


def _words(start, kind):
    """Words have no names, so no field can be added or moved, and a choice is known by its place."""
    yield f"{start} is {[field.name for field, _ in _stored(kind)]}"
    for field, hint in _stored(kind):
        path = f"{start}.{field.name}"
        for leaf in _leaves(hint):
            yield from (f"{path} {place} means {x}" for place, x in enumerate(_choices(leaf)))
            yield from _words(path, leaf) if is_dataclass(leaf) else ()


if __name__ == "__main__":
    promise(promised() | surface())
