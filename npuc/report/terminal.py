"""The report as text. Names from a model are data, never markup."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from npuc.report.document import Document
from npuc.report.task import task_metrics
from npuc.report.ways import spelt

_VERDICTS = {
    True: Text("Passed.", "bold green"),
    False: Text("Failed.", "bold red"),
    None: Text("Not checked: there was no real data.", "bold yellow"),
}
_NOT_JUDGED = Text("Not judged: no accuracy gate applied. Set one under 'gates'.", "bold yellow")


def render(document: Document) -> RenderableType:
    """Takes a whole report, or only the description of an artifact."""
    return Group(*_parts(document))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(str(cell))) for cell in row))
    return result


def facts(rows: Mapping[str, str | None]) -> Table:
    """Those that are None are left out."""
    grid = Table.grid(padding=(0, 2))
    for label, value in rows.items():
        if value is not None:
            grid.add_row(Text(label, "bold"), Text(printable(value)))
    return grid


def cpu_table(operators: Sequence[Document]) -> Table:
    rows = [(op["node"], op["operator"], f"{op['elements']:,}", op["reason"]) for op in operators]
    return table(["On the CPU", "Operator", "Elements", "Reason"], rows)


def printable(text: str) -> str:
    """Without the control characters by which a name could steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _parts(document: Document) -> Iterator[RenderableType]:
    yield _summary(document)
    yield ""
    yield _tensors(document)
    if buffers := document["buffers"]:
        members = [(b["name"], m["name"], m["offset"], m["bytes"]) for b in buffers for m in b["members"]]
        yield from ("", table(["Buffer", "Member", "Offset", "Bytes"], members))
    if document["cpu_operators"]:
        yield from ("", cpu_table(document["cpu_operators"]))
    if "passed" in document:
        scored = [*document.get("heads", ()), *document["outputs"]]
        yield from (
            "",
            _scores([x for x in scored if x["sqnr_db"] is not None or x["top1_agreement"] is not None]),
            "",
        )
        if document.get("task"):
            yield from (_task(document["task"]), "")
        if document["closed_loop"]:
            yield from (_drift(scored), "")
        kind = "synthetic samples" if document["synthetic_samples"] else "samples"
        yield Text(f"Compared with {document['reference']} on {document['samples']} {kind}.")
        yield from map(Text, map(printable, filter(None, [document["difference"]])))
        yield from map(Text, _simulation(document))
        yield _NOT_JUDGED if document["passed"] and not document["judged"] else _VERDICTS[document["passed"]]
        yield from map(Text, map(printable, _advice(document["advice"])))


def _advice(advice: Sequence[Document]) -> Iterator[str]:
    """Only the headlines, and what was reached. The HTML report has the reasons."""
    for each in advice:
        headline = " ".join(filter(None, [f"Advice: {each['title']}.", each["tried"]]))
        if each["config"] is None:
            yield headline
        else:
            yield f"{headline} In the config, in place of any such flag:"
            yield from (f"    {line}" for line in each["config"].splitlines())


def _simulation(document: Document) -> Iterator[str]:
    simulated = document["simulated_samples"]
    if not simulated:
        yield "The command stream was not simulated. The numpy executor gave the scores."
        return
    rest = document["samples"] - simulated
    yield (
        f"The program ran in the simulator on {simulated} of them, exactly as in the numpy executor"
        + (f"; the executor scored the other {rest}." if rest else ".")
    )
    yield from (f"The simulator assumed: {assumption}" for assumption in document["simulator_assumptions"])


def _uses(uses: Sequence[Document]) -> str | None:
    listed = ", ".join(f"{use['name']} ({use['evidence']})" for use in uses)
    return f"{listed}; schedule.precedent_only avoids such uses of the NPU" if uses else None


def _summary(document: Document) -> Table:
    by = "" if document["estimated_by"] == "npuc" else f", by {document['estimated_by']}"
    time = f"{document['estimated_cycles']:,} NPU cycles ({document['estimated_ms']:.3f} ms){by}"
    code = f", code by {document['codegen']}" if document["codegen"] else ""
    if not document["has_npu"]:
        code, time = ", with no NPU", time.replace("NPU", "CPU") + ", an order of magnitude only"
    elif document["estimated_cpu_cycles"]:
        on_cpu = f"{document['estimated_cpu_cycles']:,} CPU cycles ({document['estimated_cpu_ms']:.3f} ms)"
        time = f"{document['estimated_total_ms']:.3f} ms: {time}, and roughly {on_cpu}"
    rows = {
        "Target": document["target"] + code,
        "SRAM": _arena(document["sram_bytes"], document["sram_lower_bound_bytes"]),
        "Fast scratch": _size(document["fast_scratch_bytes"]) if document["fast_scratch_bytes"] else None,
        "Flash": _size(document["flash_bytes"]),
        "TFLite Micro": _tflite_micro(document),
        "Estimated time": time,
        "Control flow": spelt(flow) if (flow := document.get("control_flow")) else None,
        "Batch": _batch(document) if document["batch"] > 1 else None,
        "Operators": f"{document['npu_ops']} on the NPU, {document['cpu_ops']} on the CPU",
        "Beyond Vela": _uses(document.get("hardware_uses", ())),
        "Precision": _choices(document["search"]["choices"]) if document.get("search") else None,
        "Detection": _detections(document["detections"]),
        "State": _state(document["states"]),
        "Calibration": "synthetic data: good for sizing only" if document["sizing_only"] else None,
    }
    return facts(rows)


def _tflite_micro(document: Document) -> str | None:
    if (arena := document["tflite_micro_arena_bytes"]) is None:
        return None
    return f"an arena of {arena:,} bytes; {', '.join(document['resolver'])}"


def _choices(rules: Sequence[Document]) -> str | None:
    wide, floats = (sum(rule.get("precision") == x for rule in rules) for x in ("int16", "float32"))
    bits = [rule["weight_bits"] for rule in rules if "weight_bits" in rule]
    parts = [f"{wide} tensors in int16"] if wide else []
    parts += [f"{floats} layers in float32"] if floats else []
    parts += [f"{len(bits)} layers with fewer weight bits, down to {min(bits):g}"] if bits else []
    return f"the search chose {' and '.join(parts)}" if parts else None


def _detections(steps: Sequence[Document]) -> str | None:
    boxes, instructions = (sum(x[key] for x in steps) for key in ("most_boxes", "worst_case_instructions"))
    return f"up to {boxes:,} boxes, in at worst about {instructions:,} CPU instructions" if steps else None


def _task(task: Document) -> Table:
    rows = [(name, *(number(x, ".4g") for x in pair)) for name, pair in task_metrics(task).items()]
    against = "labels" if task["labelled"] else "the model's own answers"
    return table([f"{task['kind'].capitalize()}, against {against}", "Before", "After"], rows)


def _batch(document: Document) -> str:
    return f"{document['batch']} samples a call, {document['estimated_cycles_per_sample']:,} cycles for each"


def _state(states: Sequence[Document]) -> str | None:
    size = sum(state["bytes"] for state in states)
    copied = sum(state["bytes"] for state in states if state["copied_by_cpu"])
    copying = f"; the CPU copies {copied:,} after each call" if copied else ""
    return f"{size:,} bytes of the arena{copying}" if states else None


def _drift(outputs: Sequence[Document]) -> Table:
    rows = [
        (output["name"], " ".join(f"{sqnr:5.1f}" for sqnr in output["sqnr_db_over_time"]))
        for output in outputs
        if output["sqnr_db_over_time"]
    ]
    return table(["With state fed back", "SQNR dB, from the first samples to the last"], rows)


def _arena(size: int, bound: int | None) -> str:
    if not bound:
        return _size(size)
    if size == bound:
        return f"{_size(size)}, the lower bound of its schedule"
    return f"{_size(size)}, {size / bound - 1:.1%} above its schedule's lower bound of {bound:,}"


def _frame(frame: Document) -> str:
    colours = f", {frame['matrix']} {frame['range']}" if frame["matrix"] else ""
    return f"{frame['format']} {frame['width']}x{frame['height']}{colours}"


def _tensors(document: Document) -> Table:
    rows = [
        (
            f"{role} {tensor['name']}",
            f"{tensor['dtype']}{tensor['shape']}",
            _frame(port["frame"]) if port.get("frame") else tensor["layout"].replace("_", " "),
            number(tensor["scale"], ".6g"),
            number(tensor["zero_point"], "d"),
        )
        for role, ports in (("in ", document["inputs"]), ("out", document["outputs"]))
        for port in ports
        for tensor in port["tensors"]
    ]
    return table(["On the device", "Type", "Layout", "Scale", "Zero point"], rows)


def _scores(outputs: Sequence[Document]) -> Table:
    rows = [
        (
            output["name"],
            *(number(output[key], ".1f") for key in ("sqnr_db", "worst_sqnr_db", "sqnr_about_mean_db")),
            number(output["cosine"], ".5f"),
            number(output["max_error"], ".3g"),
            number(output["top1_agreement"], ".1%"),
            _accuracy(output["accuracy_before"], output["accuracy_after"]),
        )
        for whole in outputs
        for output in (whole, *whole["parts"])
    ]
    headers = ["SQNR dB", "Worst sample", "About mean", "Cosine", "Max error", "Top-1 same", "Accuracy"]
    return table(["Output", *headers], rows)


def _accuracy(before: float | None, after: float | None) -> str:
    return "-" if before is None else f"{before:.1%} -> {after:.1%}"


def number(value: Any, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _size(count: int) -> str:
    return f"{count:,} bytes ({count / 1024:,.1f} KiB)"
