"""From a code generator's result to the files for the device."""

from collections.abc import Sequence

from npuc.artifact import Artifact, BuildRecord
from npuc.artifact.artifact import MicroSizes
from npuc.backend.costs import Costs
from npuc.backend.generator import Code
from npuc.backend.link import link
from npuc.config import Config
from npuc.errors import InputError
from npuc.formats.tflite.micro_arena import micro_arena_bytes
from npuc.formats.tflite.resolver import resolver_methods
from npuc.formats.tflite.writer import Heritage, write_placed
from npuc.ir import Graph
from npuc.ops import Placed
from npuc.ops.control import ControlFlow, Loop, is_counted
from npuc.ops.passed_through import require_computable
from npuc.pipeline.drop_in import about_ports
from npuc.primitives.indexed import unchecked_warning
from npuc.quant import CalibrationTable
from npuc.runtime import decode_streams
from npuc.source.model import Model
from npuc.targets import Target
from npuc.version import __version__


def link_artifact(
    config: Config,
    target: Target,
    generator: str,
    model: Model,
    table: CalibrationTable | None,
    graph: Graph,
    code: Code,
) -> Artifact:
    """`code` is that of `graph`."""
    linked = link(code.placed, target.accelerator, target.cpu)
    ethosu_tflite, _ = for_tflite_micro(config, model, code.placed, target)
    record = BuildRecord(
        npuc_version=__version__,
        model_sha256=model.source.sha256,
        config=config.portable(),
        target=target.model_dump(mode="json"),
        codegen=generator,
        estimated_cycles=Costs(target).program(linked.program, decode_streams(linked.program)).cycles,
        on_cpu=code.on_cpu,
        step_owners=tuple(owner.name for owner in linked.owners),
        control_nodes=linked.control_nodes,
        data_sha256=table.data_digest if table else None,
        synthetic=table is not None and table.synthetic,
        peak=code.peak,
        schedule=code.schedule,
        resolver=None if ethosu_tflite is None else resolver_methods(ethosu_tflite),
        tflite_micro=MicroSizes(micro_arena_bytes(ethosu_tflite), len(ethosu_tflite))
        if ethosu_tflite
        else None,
    )
    return Artifact(linked.program, graph, record)


def for_tflite_micro(
    config: Config, model: Model, placed: Placed, target: Target
) -> tuple[bytes | None, Sequence[str]]:
    """The .ethosu.tflite, or else a warning if the target calls for one."""
    if not target.has_npu:
        require_computable(placed.graph, f"The target {target.name}")
        if config.drop_in:
            raise InputError(
                f"--drop-in is for the .ethosu.tflite, but {target.name} has no NPU. Leave it out."
            )
        return None, []
    if placed.streamed:
        return None, [
            "No .ethosu.tflite is written, since TFLite Micro cannot take an input in rows. "
            "Deploy with 'npuc export --format c'."
        ]
    if config.stages.detect.head:
        return None, [
            "No .ethosu.tflite is written, since TFLite Micro has no operator for stages.detect. "
            "Deploy with 'npuc export --format c'."
        ]
    file = model.source.file
    heritage = Heritage(file.metadata(), config.drop_in, "AddVarHandle" in (file.resolver() or ()))
    try:
        _require_straight(placed.graph)
        warnings = list(about_ports(config, model.source, placed.graph))
        if names := [f"'{placed.graph.inputs[index].label}'" for index, _ in placed.checks]:
            warnings.append(unchecked_warning("TFLite Micro", names))
        return write_placed(placed, heritage), warnings
    except InputError as error:
        require_computable(placed.graph, f"{error} An artifact")
        if config.drop_in:
            raise InputError(f"--drop-in needs an .ethosu.tflite, and none can be written. {error}") from None
        return None, [f"No .ethosu.tflite is written. {error} Deploy with 'npuc export --format c'."]


def _require_straight(graph: Graph) -> None:
    for node in (x for x in graph.nodes if isinstance(x.op, ControlFlow)):
        if isinstance(node.op, Loop) and is_counted(node):
            raise InputError(
                f"It cannot hold the loop '{node.label}', unless loops.unroll is at least {node.op.limit}."
            )
        raise InputError(f"It cannot hold '{node.label}', in which data decides what runs.")
