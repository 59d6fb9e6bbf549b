"""Gives custom operators their code. Only a file that the user names is compiled: an artifact names none."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from npuc.artifact import CpuStep, Step
from npuc.config.custom import CustomEntry
from npuc.config.loader import load_config
from npuc.errors import InputError, suggest
from npuc.execution.executable import Executable
from npuc.files import user_path
from npuc.formats.custom import CustomOperator, CustomOperators
from npuc.ir import Graph, Node, Rebuilder
from npuc.ops.custom import CustomCall
from npuc.primitives.custom import Custom
from npuc.progress import Progress
from npuc.runtime.custom import CustomSource, Worker

# By the operator's name.
Workers = Mapping[str, Worker]


def calls_in(graph: Graph) -> dict[str, CustomCall]:
    """One call of each custom operator."""
    return {node.op.call.operator: node.op for node in graph.nodes if isinstance(node.op, CustomCall)}


def start_configured(entries: Mapping[str, CustomEntry]) -> Workers:
    """For those of a config from `load_config`, and never of the one that an artifact holds."""
    _require_sources([name for name, entry in entries.items() if entry.source is None], "set its 'source'")
    return {
        name: Worker(CustomSource.read(name, entry.function, entry.source))
        for name, entry in entries.items()
        if entry.source
    }


def start_named(
    graph: Graph, files: Mapping[str, str | Path] | None, config: str | Path | None, progress: Progress
) -> Workers:
    """For a compiled graph. `files` overrides the sources that the file `config` names."""
    calls = calls_in(graph)
    entries = {} if config is None else load_config(Path(config), {}).custom_operators
    paths = {name: entry.source for name, entry in entries.items() if entry.source}
    for name, file in (files or {}).items():
        if name not in calls:
            advice = suggest(name, calls) if calls else "Leave it out."
            raise InputError(
                f"--custom names '{name}', which is not a custom operator of this file. {advice}"
            )
        paths[name] = user_path(file)
    _require_sources([name for name in calls if name not in paths], "-c with the config that names it")
    workers = {}
    for name, call in calls.items():
        source = CustomSource.read(name, entries.get(name, call).function, paths[name])
        if (source.sha256, source.function) != (call.sha256, call.function):
            progress.warn(
                f"{source.function} in {source.path} is not the code that '{name}' was calibrated and "
                "checked with. If it computes something else, compile the model again."
            )
        workers[name] = Worker(source)
    return workers


def _require_sources(missing: Sequence[str], other_remedy: str) -> None:
    if missing:
        flags = " ".join(f"--custom {shlex.quote(name)}=FILE.c" for name in missing)
        raise InputError(
            f"The C source of the custom operator {', '.join(map(repr, missing))} is needed, and npuc "
            f"compiles only files that you name. Give {flags}, or {other_remedy}."
        )


def operators_of(entries: Mapping[str, CustomEntry], workers: Workers) -> CustomOperators:
    """Takes only the shapes from `entries`."""
    return {
        name: CustomOperator(
            name, worker.source.function, worker.source.sha256, tuple(x.rule for x in entry.outputs), worker
        )
        for name, entry in entries.items()
        if (worker := workers.get(name))
    }


def bind(executable: Executable, operators: CustomOperators) -> Executable:
    """The same, with calls that can run on this computer."""
    if not operators:
        return executable
    b = Rebuilder(executable.graph)

    def bound(call: Custom) -> Custom:
        return replace(call, host=operators[call.operator].host) if call.operator in operators else call

    def make(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node.op, CustomCall):
            node = replace(node, op=replace(node.op, call=bound(node.op.call)))
        return b.keep(node, inputs)

    def step(x: Step) -> Step:
        if isinstance(x, CpuStep) and isinstance(x.primitive, Custom):
            return replace(x, primitive=bound(x.primitive))
        return x

    b.visit(make)
    graph, program = executable.graph, executable.program
    return replace(
        executable,
        graph=b.finish([b.new[x] for x in graph.outputs], graph.interface, graph.states),
        program=replace(program, steps=tuple(map(step, program.steps))),
    )
