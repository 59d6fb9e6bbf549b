"""Reads YAML settings into plain dictionaries, and lays one set of them over another."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from npuc.errors import InputError
from npuc.files.reading import read_text
from npuc.limits import MAX_SETTINGS_BYTES, MAX_YAML_CHARACTERS, MAX_YAML_DEPTH, MAX_YAML_VALUES

_TAG = "tag:yaml.org,2002:"

# PyYAML follows YAML 1.1, where `no` is false, `010` is eight and `1e-3` is text. These follow YAML 1.2,
# except that `010` stays text. The schema converts text wherever it expects a number or a switch.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*|0x[0-9a-fA-F]+)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + name, re.compile(f"({pattern})$")) for name, pattern in _SCALARS.items()]
    }


def load_yaml(path: Path, what: str, never_blank: Collection[str] = ()) -> dict[str, Any]:
    """The settings in a file. A file of comments alone holds none."""
    settings = parse_yaml(read_text(path, what, MAX_SETTINGS_BYTES), str(path), never_blank)
    if settings is None:
        return {}
    if not isinstance(settings, dict):
        raise InputError(f"The {what} {path} must hold lines of the form 'key: value'.")
    return settings


def parse_yaml(text: str, source: str, never_blank: Collection[str] = ()) -> Any:
    """One YAML value, whose keys are all text. `source` names it in messages.

    For the keys in `never_blank`, in any section, having nothing after them is a mistake, and not null.
    """
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"{source} is too large: the limit is {MAX_YAML_CHARACTERS:,} characters.")
    try:
        # YAML forbids tabs and does not count no-break spaces as blanks, but editors insert both.
        loader = _Loader(text.expandtabs().replace("\N{NO-BREAK SPACE}", " "))
        root = loader.get_single_node()
        if root is None:
            return None
        _check_tree(root, never_blank)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe(error, source) + _hint(error, text)) from None
    except RecursionError:
        raise InputError(f"{source} nests more than {MAX_YAML_DEPTH} levels deep.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # PyYAML lets built-in errors escape for a value that contradicts its tag, such as `!!int x`.
        raise InputError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `overrides` laid over it. Sections merge key by key; other values are replaced."""
    merged = dict(base)
    for key, value in overrides.items():
        both_sections = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_sections else value
    return merged


def _check_tree(root: yaml.Node, never_blank: Collection[str]) -> None:
    """Walks the document as if its aliases were expanded, but gives up at the limits."""
    pending = [(root, 1)]
    values = 1
    while pending:
        node, depth = pending.pop()
        children = _children(node)
        _refuse_blanks(node, never_blank)
        _join_surrogates(node)
        values += len(children)
        if values > MAX_YAML_VALUES:
            raise _refusal(node, f"with aliases expanded there are more than {MAX_YAML_VALUES:,} values")
        if depth > MAX_YAML_DEPTH:
            raise _refusal(node, f"values nest more than {MAX_YAML_DEPTH} levels deep")
        pending.extend((child, depth + 1) for child in children)


def _refuse_blanks(node: yaml.Node, keys: Collection[str]) -> None:
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in keys and value.tag == _TAG + "null" and not value.value:
            raise _refusal(key, f"{key.value} is empty. Give it a value, or write 'off'")


def _join_surrogates(node: yaml.Node) -> None:
    """JSON escapes an emoji as two halves, which PyYAML leaves apart."""
    if isinstance(node, yaml.ScalarNode):
        try:
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise _refusal(
                node, "an escape gives only half of a character. Write the character itself"
            ) from None


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        _settle_keys([key for key, _ in node.value])
        return [value for _, value in node.value]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _settle_keys(keys: list[yaml.Node]) -> None:
    """Refuses duplicates, and makes every key text, since a model's input may be called `0`."""
    lines: dict[str, int] = {}
    for key in keys:
        if not isinstance(key, yaml.ScalarNode):
            raise _refusal(key, "a key must be a plain name")
        _join_surrogates(key)
        if key.value in lines:
            raise _refusal(key, f"the key '{key.value}' is already set on line {lines[key.value]}")
        lines[key.value] = key.start_mark.line + 1
        if key.tag != _TAG + "merge":
            key.tag = _TAG + "str"


def _refusal(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _describe(error: yaml.MarkedYAMLError, source: str) -> str:
    line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
    problem = ", ".join(part for part in (error.context, error.problem) if part)
    return f"{source}{line}: {problem}."


def _hint(error: yaml.MarkedYAMLError, text: str) -> str:
    if "escape" in f"{error.problem}":
        return " Put text with backslashes in single quotes."
    if "\n\t" in text and "\n " in text:
        return " The file indents with both tabs and spaces: use spaces only."
    return ""
