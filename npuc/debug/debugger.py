"""Does what the `debug` section asks, at the points where a build can be observed."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path

from npuc.config import Config
from npuc.data import Sample
from npuc.debug import numerics
from npuc.debug.dumps import Dumps
from npuc.debug.log import Log, memory, placement, step_details
from npuc.debug.snapshot import Snapshot
from npuc.debug.timing import Timer
from npuc.errors import InputError, NpucError
from npuc.execution.executable import Executable
from npuc.files import check_writable, write_files
from npuc.ir import Graph
from npuc.lower import lower
from npuc.pipeline.observer import Observer
from npuc.progress import Progress
from npuc.source.datasets import Datasets
from npuc.source.model import Model

_CHECKED_SAMPLES = 2


class Debugger(Observer):
    def __init__(self, config: Config, output: Path, inputs: Sequence[Path], progress: Progress) -> None:
        """`output` is the artifact's path, and `inputs` are never overwritten."""
        settings = config.debug
        self._config, self._inputs = config, list(inputs)
        self.log, self._timer = Log(progress, settings.verbose), Timer()
        folder = settings.dump_dir or output.with_name(f"{output.name.removesuffix('.npu')}.dump")
        self._dumps = Dumps(settings.with_default_dumps(), folder, inputs)
        self._snapshot: Snapshot | None = None
        if settings.snapshot:
            if settings.snapshot.suffix != ".zip":
                raise InputError(
                    f"A snapshot is a zip file. Give a name such as {settings.snapshot.stem}.zip."
                )
            check_writable([settings.snapshot], inputs)
        self._before: dict[str, Graph] = {}
        self._as_read: Graph | None = None
        # Passes run before the samples can be loaded, so their changes wait here.
        self._unchecked: list[numerics.Change] = []
        self._samples: list[Sample] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Surrounds the build. The snapshot is written first, since a crash would leave no later chance."""
        if self._config.debug.snapshot and self._config.model:
            self._snapshot = Snapshot(self._config, self._config.model)
            self._save()
        try:
            yield
        except Exception as error:
            self._save(str(error) if isinstance(error, NpucError) else repr(error))
            raise
        else:
            self._conclude()
        finally:
            self._show_results()

    def phase(self, name: str) -> AbstractContextManager[None]:
        return self._timer.measuring(name)

    def before(self, step: str, graph: Graph) -> None:
        if step == "place":
            self._dump_lowered(graph)
        self._before[step] = graph
        self._dumps.graph("before", step, graph)

    def after(self, step: str, graph: Graph) -> None:
        self._dumps.graph("after", step, graph)
        if (before := self._before.pop(step, None)) is None:
            self._as_read = graph
        elif graph is not before:
            self.log.details(step_details(step, before, graph))
            # NPU calls cannot be evaluated. Every build holds them to the executor in the simulator.
            if self._config.debug.check_numerics and step != "place":
                self._unchecked.append(numerics.Change(step, before, graph))
                self._check_changes()

    def loaded(self, model: Model, datasets: Datasets) -> None:
        calibration, evaluation = datasets.calibration, datasets.evaluation
        kind = "synthetic samples" if evaluation.synthetic else "samples"
        self.log.log(
            f"Chose {len(calibration or ())} {kind} to calibrate on, and {len(evaluation)} to check."
        )
        self._inputs += datasets.files
        if self._snapshot:
            self._snapshot.add(datasets)
            self._save()
        if self._config.debug.check_numerics:
            self._samples = list(islice(model.fed(evaluation), _CHECKED_SAMPLES))
            if self._as_read and not model.staged:
                with self.phase("numerics"):
                    numerics.check_reader(model.source, self._as_read, self._samples, self.log.log)
            self._check_changes()

    def linked(self, executable: Executable) -> None:
        self.log.details(placement(executable))
        if self.log.verbose:
            self.log.log(memory(executable))
        self._dumps.program(executable)

    def _dump_lowered(self, graph: Graph) -> None:
        """A code generator lowers a piece at a time. This shows the whole graph as the executor runs it."""
        self._dumps.graph("before", "lower", graph)
        if self._dumps.wants("after", "lower"):
            self._dumps.graph("after", "lower", lower(graph))

    def _check_changes(self) -> None:
        while self._samples and self._unchecked:
            with self.phase("numerics"):
                numerics.check(self._unchecked.pop(0), self._samples, self.log.log)

    def _save(self, failure: str | None = None) -> None:
        if self._snapshot and (path := self._config.debug.snapshot):
            write_files({path: self._snapshot.to_bytes(failure)}, inputs=self._inputs)

    def _conclude(self) -> None:
        for place in self._dumps.unmet():
            self.log.warn(f"Nothing is dumped {place}: this build has no graph there.")
        if self._config.debug.check_numerics:
            self.log.show("No pass changes the result.")

    def _show_results(self) -> None:
        if self._config.debug.time_passes:
            self.log.show(self._timer.table())
        if self._dumps.count:
            self.log.show(f"The dumps are in {self._dumps.folder}")
        if self._snapshot:
            command = shlex.join(["npuc", "replay", str(self._config.debug.snapshot)])
            self.log.show(f"To repeat this build: {command}")
