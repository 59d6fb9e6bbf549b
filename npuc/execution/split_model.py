"""A model that is split over several processors: its manifest, and running its parts in turn."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from npuc.artifact import Artifact, parse_artifact
from npuc.errors import InputError
from npuc.execution.engine import Call, Engine
from npuc.execution.executable import Executable, blaming_file
from npuc.files import read_file, read_text
from npuc.files.schema import Section, validate
from npuc.ir import IllFormed
from npuc.limits import MAX_PARTS, MAX_SETTINGS_BYTES
from npuc.passes.cutting import joined

ENDING = ".pipeline.json"
VERSION = 1


class _Part(Section):
    # A name in the manifest's own folder.
    artifact: str = Field(pattern=r"^[^/\\\x00]+$")
    sha256: str


class _Manifest(Section):
    format: Literal["npuc_pipeline"]
    version: int
    parts: list[_Part] = Field(min_length=2, max_length=MAX_PARTS)


@dataclass(frozen=True)
class SplitModel:
    artifacts: Sequence[Artifact]
    parts: Sequence[Executable]
    files: Sequence[Path]

    @cached_property
    def whole(self) -> Executable:
        """The uncut graph with its ports, for an engine that runs the parts. Its program is not to be run."""
        first, last = self.parts[0], self.parts[-1]
        program = replace(first.program, outputs=last.program.outputs)
        return replace(first, graph=joined([part.graph for part in self.parts]), program=program)


class Chain:
    """Each engine takes the outputs of the one before."""

    width = 1

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = engines

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(fact for engine in self._engines for fact in engine.assumptions))

    def run(self, calls: Sequence[Call]) -> Sequence[Call]:
        for engine in self._engines:
            calls = engine.run(calls)
        return calls


def manifest_of(parts: dict[Path, bytes]) -> bytes:
    listed = [{"artifact": path.name, "sha256": hashlib.sha256(x).hexdigest()} for path, x in parts.items()]
    return (
        json.dumps({"format": "npuc-pipeline", "version": VERSION, "parts": listed}, indent=2).encode()
        + b"\n"
    )


def is_manifest(path: Path) -> bool:
    return path.name.lower().endswith(ENDING)


def open_split(path: Path) -> SplitModel:
    files, artifacts, parts = [path], [], []
    for listed in _read_manifest(path).parts:
        files.append(path.parent / listed.artifact)
        content = read_file(files[-1], "part")
        if hashlib.sha256(content).hexdigest() != listed.sha256.lower():
            raise InputError(
                f"{files[-1]} is not the part that {path} lists. Copy them together, or split again."
            )
        artifacts.append(parse_artifact(content, files[-1]))
        with blaming_file(files[-1]):
            parts.append(Executable.of(artifacts[-1]))
    model = SplitModel(artifacts, parts, files)
    try:
        _ = model.whole
    except IllFormed as error:
        raise InputError(f"The manifest {path} is damaged: {error}. Split the model again.") from None
    return model


def _read_manifest(path: Path) -> _Manifest:
    try:
        document = json.loads(read_text(path, "manifest", MAX_SETTINGS_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The manifest {path} is not JSON: {error}. Split the model again.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a manifest. Make one with 'npuc split'.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise InputError(f"{path} has version {version}, but this npuc reads up to {VERSION}. Upgrade npuc.")
    return validate(_Manifest, document, f"the manifest {path}")
