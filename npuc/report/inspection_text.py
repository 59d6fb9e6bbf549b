"""What `inspect` prints."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from npuc.errors import InputError
from npuc.report.document import Document
from npuc.report.profile import render_profile
from npuc.report.terminal import cpu_table, facts, number, render, table


def _is_source(document: Document) -> bool:
    return document["format"] in ("onnx", "tflite")


def render_inspection(document: Document, layers: bool, memory: bool) -> RenderableType:
    if memory and _is_source(document):
        raise InputError("A model has no memory map until it is compiled. Give --memory the artifact.")
    parts = _model(document, layers) if _is_source(document) else _compiled(document, layers, memory)
    first, *rest = parts
    return Group(first, *(x for part in rest for x in ("", part)))


def _compiled(document: Document, layers: bool, memory: bool) -> Iterator[RenderableType]:
    yield render(document)
    if sections := document["sections"]:
        rows = [
            (x["tag"], f"{x['offset']:,}", f"{x['bytes']:,}", "the device" if x["on_device"] else "the host")
            for x in sections
        ]
        yield table(["Section", "Offset", "Bytes", "Needed by"], rows)
    if document["has_npu"]:
        yield _resolver(document["resolver"])
    if layers:
        yield _compiled_layers(document["layers"])
    if memory:
        yield from _memory(document["memory_map"])
    if "profile" in document:
        yield from render_profile(document["profile"])


def _resolver(methods: Sequence[str] | None) -> Text:
    if methods is None:
        return Text("TFLite Micro cannot run this model. Deploy it with 'npuc export --format c'.")
    lines = [
        f"tflite::MicroMutableOpResolver<{len(methods)}> resolver;",
        *(f"resolver.{x}();" for x in methods),
    ]
    return Text("\n  ".join(["To load the .ethosu.tflite, TFLite Micro firmware registers:", *lines]))


def _compiled_layers(layers: Sequence[Document]) -> RenderableType:
    rows = [
        (
            x["name"],
            x["operator"],
            f"{x['precision']}{x['shape']}",
            (x["placement"] or "-").upper(),
            f"{x['multiply_adds']:,}",
            number(x["flash_bytes"], ","),
            number(x["estimated_cycles"], ","),
            x["bound"] or "-",
        )
        for x in layers
    ]
    return table(
        ["Layer", "Operator", "Result", "On", "Multiply-adds", "Flash", "Est. cycles", "Bound"], rows
    )


def _memory(regions: Sequence[Document] | None) -> Iterator[RenderableType]:
    if regions is None:
        yield Text("There is no memory map: the NPU code fails npuc's checks.")
    for region in regions or ():
        peak = region["peak_cycle"]
        rows = [
            (
                x["name"] or "-",
                x["kind"],
                f"{x['offset']:,}",
                f"{x['bytes']:,}",
                f"{x['start']:,} to {x['end']:,}",
                "yes" if x["start"] <= peak <= x["end"] else "",
            )
            for x in sorted(region["buffers"], key=lambda x: (x["start"], x["offset"]))
        ]
        name = region["region"].replace("_", " ")
        yield Text(
            f"The {name} has {region['bytes']:,} bytes, and {region['peak_bytes']:,} are in use at the peak."
        )
        yield table(["Buffer", "Kind", "Offset", "Bytes", "Alive in cycles", "At the peak"], rows)


def _model(document: Document, layers: bool) -> Iterator[RenderableType]:
    format = {"onnx": "ONNX", "tflite": "TFLite"}[document["format"]]
    yield facts(
        {
            "Model": f"{format}, {'quantized' if document['quantized'] else 'needs calibration'}",
            "Batch": f"{document['batch']} samples a call" if document["batch"] > 1 else None,
            "Multiply-adds": f"{document['multiply_adds']:,}",
            "Parameters": f"{document['parameters']:,}",
            "Target": document["target"],
            "Operators": f"{document['npu_ops']} would run on the NPU, {document['cpu_ops']} on the CPU",
        }
    )
    ports = [
        (
            f"{role} {x['name']}",
            f"{x['dtype']}{x['shape']}",
            number(x["scale"], ".6g"),
            number(x["zero_point"], "d"),
        )
        for role, key in (("in ", "inputs"), ("out", "outputs"))
        for x in document[key]
    ]
    yield table(["In the model", "Type", "Scale", "Zero point"], ports)
    if pairs := document["likely_states"]:
        yield table(["Looks like state", "Would feed"], [(x["output"], x["input"]) for x in pairs])
    if document["cpu_operators"]:
        yield cpu_table(document["cpu_operators"])
    if layers:
        yield _model_layers(document["layers"])


def _model_layers(layers: Sequence[Document]) -> RenderableType:
    rows = [
        (
            x["name"],
            x["operator"],
            x["shape"],
            (x["placement"] or "-").upper(),
            f"{x['multiply_adds']:,}",
            f"{x['parameters']:,}",
        )
        for x in layers
    ]
    return table(["Layer", "Operator", "Result", "On", "Multiply-adds", "Parameters"], rows)
