"""Writes config.md and config.schema.json from the config's model. A test fails when they are stale."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from npuc.config import Config
from npuc.config.schema import config_schema
from npuc.files.schema import Section

PAGE = Path(__file__).parent / "reference/config.md"
SCHEMA = Path(__file__).with_name("config.schema.json")

_HEAD = """\
# The config

<!-- Written by docs/make_config.py from npuc/config/. -->

```yaml
# yaml-language-server: $schema=path/to/config.schema.json
model: digits.onnx
sram: 256KiB
gates: {sqnr_db: 25}
```

`npuc init MODEL` writes a first config, and [configs/](../../configs) has examples. The
[JSON Schema](../config.schema.json) gives each key's type and bounds, and lets an editor check the file.

- Without `-c`, npuc uses the `npuc.yaml` beside the model or, with no model, the one in the working folder.
- Each option is a key: `--eval-data` is `eval_data`, and `-O` is `opt_level`. Flags override the config, and
  `--set gates.sqnr_db=25` overrides both.
- Paths are relative to the config. A size is `262144`, `256KiB` or `1.5MB`, and a shape `[1, 3, 48, 320]` or
  `1x3x48x320`. `off` unsets an optional key. An unknown key is an error.

Brackets below hold a key's choices, with the default in bold.

## Top level
"""


def page() -> str:
    return "\n".join([_HEAD, *_lists(Config, "", {})])


def schema() -> str:
    return json.dumps(config_schema(), indent=1) + "\n"


def _lists(section: type[Section], prefix: str, seen: dict[tuple[str, str], str]) -> Iterator[str]:
    """`seen` gives the section in which each key was first described, so that it is described once."""
    fields = section.model_fields
    inner = {name: found for name, field in fields.items() if (found := _inner(field.annotation))}
    repeated = defaultdict(list)
    for name, field in fields.items():
        if name in inner:
            continue
        first = seen.setdefault((name, _entry(field)), prefix)
        if first == prefix:
            yield f"- `{name}`{_entry(field)}"
        else:
            repeated[first].append(f"`{name}`")
    yield from (f"- {', '.join(names)}: As in `{first[:-1]}`." for first, names in repeated.items())
    yield ""
    for name, (nested, suffix) in inner.items():
        yield from (f"## `{prefix}{name}{suffix}`", "", _prose(fields[name].description), "")
        yield from _lists(nested, f"{prefix}{name}{suffix}.", seen)


def _inner(annotation: Any) -> tuple[type[Section], str] | None:
    """The section that a key holds, and how a path goes on into it."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation, ""
    suffix = {dict: ".NAME", tuple: "[]", list: "[]"}.get(get_origin(annotation), "")
    found = next(filter(None, map(_inner, get_args(annotation))), None)
    return found and (found[0], suffix + found[1])


def _entry(field: FieldInfo) -> str:
    default = _default(field)
    chosen = default.strip("[]").split(", ")
    choices = [f"**`{x}`**" if x in chosen else f"`{x}`" for x in _choices(field.annotation)]
    if field.is_required():
        choices = ["required"]
    elif default and not choices:
        choices = [f"**`{default}`**"]
    brackets = f" ({', '.join(choices)})" if choices else ""
    return f"{brackets}: {_prose(field.description)}"


def _choices(annotation: Any) -> Iterator[str]:
    for argument in get_args(annotation):
        yield from [argument] if get_origin(annotation) is Literal else _choices(argument)


def _default(field: FieldInfo) -> str:
    value = None if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True))
    return "" if value in (None, [], {}) else json.dumps(value).replace('"', "")


def _prose(description: str | None) -> str:
    return "".join(f"\\{c}" if c in "*<" else c for c in description or "")


if __name__ == "__main__":
    PAGE.write_text(page())
    SCHEMA.write_text(schema())
