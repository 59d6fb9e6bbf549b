"""From an exported program to an ONNX model."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npuc.errors import InputError
from npuc.formats.pt2.archive import Archive, Meta, computed_as
from npuc.formats.pt2.emitter import Emitter, type_code
from npuc.formats.pt2.families import ROWS
from npuc.formats.pt2.families.spectra import on_complex
from npuc.formats.pt2.tensors import Complex, Tensor, Unsupported, View
from npuc.ir import Array, Shape, require
from npuc.limits import MAX_NESTING, MAX_NODES, require_within

_OPSET, _IR_VERSION = 21, 10
_RENAMED = {"self": "x", "input": "x", "min": "low", "max": "high"}
# They say where a tensor lies, and not what it holds.
_PLACES = ("device", "layout", "memory_format", "pin_memory", "non_blocking", "cudnn_enable", "cudnn_enabled")
_CHECKS = ("_assert_", "sym_constrain_range")
_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
_SPECS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_NAMED = 3

Scope = dict[str, Tensor]


@dataclass(frozen=True)
class Translated:
    model: onnx.ModelProto
    # Of the outputs other than the buffers'.
    shapes: Mapping[str, Shape]
    # The first value of each buffer that the program writes. Each is an input, and with `next_of` an output.
    buffers: Mapping[str, Array]


def next_of(buffer: str) -> str:
    return f"{buffer}/next"


def translate(archive: Archive) -> Translated:
    return _Translation(archive).run()


class _Translation:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._module = archive, archive.program["graph_module"]
        self.e, self._calls, self._depth = Emitter(()), 0, 0
        # For each thing refused, the modules that use it.
        self._refused: dict[str, dict[str, None]] = defaultdict(dict)
        self._with_graphs: dict[str, Callable[..., Sequence[str | Tensor]]] = {
            "cond": self._cond,
            "while_loop": self._while_loop,
            **dict.fromkeys(_WRAPPERS, self._wrapped),
        }

    def run(self) -> Translated:
        e, graph, signature = self.e, self._module["graph"], self._module["signature"]
        scope, given, stored = self._inputs(graph, signature["input_specs"])
        first = {name: x.name for name, x in stored.items()}
        self._nodes(graph, scope)
        if self._refused:
            raise _refusal(self._refused)
        outputs = self._outputs(signature["output_specs"], scope, stored)
        written = {first[name]: x for name, x in stored.items() if x.name != first[name]}
        for name, x in stored.items():
            if first[name] not in written:
                e.initializers.append(numpy_helper.from_array(np.asarray(x.stored), first[name]))
        shapes = {name: x.shape for name, x in outputs.items()}
        outputs |= {next_of(name): x for name, x in written.items()}
        ends = [(name, x.name) for name, x in outputs.items()]
        e.nodes += [helper.make_node("Identity", [value], [name]) for name, value in ends if value != name]
        whole = helper.make_graph(
            e.nodes, "main", _declared(given | written), _declared(outputs), e.initializers
        )
        model = helper.make_model(
            whole, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )
        return Translated(model, shapes, {name: np.asarray(x.stored) for name, x in written.items()})

    def _inputs(self, graph: Any, specs: Sequence[Any]) -> tuple[Scope, Scope, Scope]:
        """All by their names in the graph, the caller's alone, and the archive's by their dotted names."""
        scope, given, stored = Scope(), Scope(), Scope()
        # The caller's come first, so that they keep their names.
        for kind, spec in sorted(map(_only, specs), key=lambda pair: pair[0] != "user_input"):
            if kind == "user_input" and "as_tensor" in spec["arg"]:
                name = spec["arg"]["as_tensor"]["name"]
                meta = Meta.of(graph["tensor_values"][name])
                scope[name] = given[name] = Tensor(self.e.names.new(name), meta.shape, meta.dtype)
            elif kind in _SPECS:
                values = self._archive.tensor(dotted := spec[_SPECS[kind]])
                tensor = Tensor(self.e.names.new(dotted), values.shape, values.dtype, values)
                scope[spec["arg"]["name"]] = stored[dotted] = tensor
            elif kind not in ("constant_input", "user_input"):
                raise InputError(f"It takes a {kind}, which npuc cannot read. Export it with tensors only.")
        return scope, given, stored

    def _outputs(self, specs: Sequence[Any], scope: Scope, stored: Scope) -> Scope:
        """After `run_decompositions`, a program lists the buffers that it writes."""
        outputs, writes = Scope(), {}
        for kind, spec in map(_only, specs):
            if kind == "user_output" and "as_tensor" in spec["arg"]:
                x, name = scope[spec["arg"]["as_tensor"]["name"]], spec["arg"]["as_tensor"]["name"]
                outputs[name if x.name == name else self.e.names.new(name)] = Tensor(x.name, x.shape, x.dtype)
            elif kind in ("buffer_mutation", "parameter_mutation"):
                writes[spec[kind.replace("mutation", "name")]] = scope[spec["arg"]["name"]].name
            elif kind not in ("user_output", "user_input_mutation"):
                raise InputError(f"It gives a {kind}, as for training. Export the model for inference.")
        require(outputs, "it gives no tensor")
        for dotted, value in writes.items():
            stored[dotted].write(value)
        return outputs

    def _nodes(self, graph: Any, scope: Scope) -> None:
        """It carries on past the calls that it refuses, so as to list them all."""
        self._calls += len(graph["nodes"])
        require_within(self._calls, MAX_NODES, "The program", "operators")
        for node in graph["nodes"]:
            kind, names = (
                _kind(node["target"]),
                [x for output in node["outputs"] for x in _tensor_names(output)],
            )
            if kind.startswith(_CHECKS):
                continue
            metas = [Meta.of(graph["tensor_values"][name]) for name in names]
            self.e.stem, self.e.results = str(node.get("name") or (names or [kind])[0]), metas
            self.e.label = label = _label(node, self.e.stem)
            try:
                made = self._call(kind, node["inputs"], scope)
            except Unsupported as error:
                self._refused[f"{kind} with {error}" if str(error) else kind][label] = None
                made = list(map(_unknown, metas))
            for index, (name, meta) in enumerate(zip(names, metas, strict=True)):
                scope[name] = _tensor(made[index], meta) if index < len(made) else _Missing(meta, kind, index)

    def _call(self, kind: str, inputs: Sequence[Any], scope: Scope) -> Sequence[str | Tensor]:
        is_in_place = kind.endswith("_") and kind not in ROWS
        row = ROWS.get(kind[:-1] if is_in_place else kind)
        if row is None and kind not in self._with_graphs:
            raise Unsupported
        values = [_argument(x["arg"], scope) for x in inputs]
        if row is None:
            return self._with_graphs[kind](*values)
        names = (_RENAMED.get(x["name"], x["name"]) for x in inputs)
        arguments = {name: value for name, value in zip(names, values, strict=True) if name not in _PLACES}
        try:
            inspect.signature(row).bind(self.e, **arguments)
        except TypeError:
            raise Unsupported(f"the arguments {', '.join(arguments)}") from None
        if any(isinstance(x, Complex) for y in values for x in (y if isinstance(y, list) else [y])):
            return [on_complex(self.e, kind, row, arguments)]
        made = row(self.e, **arguments)
        if not is_in_place or made is arguments["x"]:
            return made if isinstance(made, list) else [made]
        if isinstance(made, View):
            # Such as `unsqueeze_`: the elements stay, and the program calls the new view by a new name.
            return [made]
        arguments["x"].write(made if isinstance(made, str) else made.name)
        return [arguments["x"]]

    def _body(self, graph: Any, operands: Sequence[Any]) -> list[Tensor]:
        self._depth += 1
        require_within(self._depth, MAX_NESTING, "The program", "levels of nested graphs")
        pairs = zip(graph["inputs"], operands, strict=True)
        scope = {name: x for port, x in pairs for name in _tensor_names(port)}
        call = self.e.stem, self.e.label, self.e.results
        self._nodes(graph, scope)
        self.e.stem, self.e.label, self.e.results = call
        self._depth -= 1
        return [scope[name] for port in graph["outputs"] for name in _tensor_names(port)]

    def _wrapped(self, *values: Any) -> list[Tensor]:
        """`no_grad` and `autocast` change nothing that npuc keeps."""
        at = next(index for index, x in enumerate(values) if isinstance(x, dict))
        return self._body(values[at], values[at + 1 :])

    def _cond(self, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> list[str]:
        e, fixed = self.e, _fixed(operands)
        test = e.typed(condition, np.dtype(bool))
        sides = {
            side: self._subgraph([], partial(self._body, graph, fixed))
            for side, graph in (("then_branch", then), ("else_branch", otherwise))
        }
        return e.add_several(len(e.results), "If", test, **sides)

    def _while_loop(self, test: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]) -> list[str]:
        """ONNX wants the condition once before the loop, and then at the end of each step."""
        if not all(isinstance(x, Tensor) for x in carried):
            raise Unsupported("a carried number that is no tensor")
        e, first, fixed = self.e, _fixed(carried), _fixed(others)

        def condition(values: Sequence[Tensor]) -> Tensor:
            (holds,) = self._body(test, [*values, *fixed])
            return Tensor(e.reshape(holds.name, ()), (), holds.dtype)

        def step() -> list[Tensor]:
            following = _fixed(self._body(body, [*taken[2:], *fixed]))
            return [condition(following), *following]

        types = [((), np.dtype(np.int64)), ((), np.dtype(bool)), *((x.shape, x.dtype) for x in first)]
        taken = [Tensor(e.names.new(f"{e.stem}/carried"), *type) for type in types]
        operands = "", condition(first).name, *(x.name for x in first)
        return e.add_several(len(first), "Loop", *operands, body=self._subgraph(taken, step))

    def _subgraph(self, inputs: Sequence[Tensor], build: Callable[[], Sequence[Tensor]]) -> onnx.GraphProto:
        e = self.e
        outer, e.nodes = e.nodes, []
        results = {e.add("Identity", x.name): x for x in build()}
        inner, e.nodes = e.nodes, outer
        return helper.make_graph(inner, e.stem, _declared({x.name: x for x in inputs}), _declared(results))


class _Missing(Tensor):
    """A further result, such as the indices of a max pool, that is fine as long as nothing reads it."""

    def __init__(self, meta: Meta, kind: str, index: int) -> None:
        super().__init__("", meta.shape, meta.dtype)
        self._what = f"result {index} of {kind}"

    @property
    def name(self) -> str:
        raise InputError(f"It reads {self._what}, which npuc does not compute. Export it without that.")


def _fixed(operands: Sequence[Any]) -> list[Any]:
    """A view that is out of date has to be made again outside a body, where every body sees it."""
    return [Tensor(x.name, x.shape, x.dtype) if isinstance(x, Tensor) else x for x in operands]


def _unknown(meta: Meta) -> str | Tensor:
    """Stands for the result of a call that is refused."""
    part = Tensor("unknown", meta.shape, np.dtype(np.float32))
    return Complex(part, part) if meta.is_complex else part.name


def _tensor(made: str | Tensor, meta: Meta) -> Tensor:
    tensor = Tensor(made, meta.shape, meta.dtype) if isinstance(made, str) else made
    require(
        tensor.shape == meta.shape, f"a result is declared {list(meta.shape)}, but is {list(tensor.shape)}"
    )
    tensor.is_contiguous = meta.is_contiguous
    return tensor


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def _tensor_names(argument: Any) -> list[str]:
    kind, value = _only(argument)
    return [x["name"] for x in {"as_tensor": [value], "as_tensors": value}.get(kind, ())]


def _argument(argument: Any, scope: Scope) -> Any:
    kind, value = _only(argument)
    match kind:
        case "as_none":
            return None
        case "as_tensor" | "as_tensors":
            tensors = [scope[name] for name in _tensor_names(argument)]
            return tensors[0] if kind == "as_tensor" else tensors
        case "as_optional_tensors" | "as_sym_ints":
            return [_argument(x, scope) for x in value]
        case "as_optional_tensor" | "as_sym_int" | "as_sym_float" | "as_sym_bool":
            return _argument(value, scope)
        case "as_name":
            raise Unsupported("a number that is computed from a tensor")
        case "as_float":
            # Infinity is text.
            return float(value)
        case "as_scalar_type":
            return computed_as(value)
        case "as_graph":
            return value["graph"]
    return value


def _kind(target: str) -> str:
    """`torch.ops.aten.add.Tensor` is `add`. Other libraries than PyTorch's own keep their names."""
    library, _, name = target.removeprefix("torch.ops.").partition(".")
    name = name.partition(".")[0]
    return name if library in ("aten", "higher_order", "quantized_decomposed") else f"{library}.{name}"


def _label(node: Any, name: str) -> str:
    """The path of one of PyTorch's own modules. A call in any other module also has its own name."""
    innermost = str(node["metadata"].get("nn_module_stack", "")).rpartition(";")[2]
    _, path, kind, *_ = (*innermost.split(","), "", "")
    return path if path and kind.startswith("torch.nn.") else f"{path}/{name}".lstrip("/")


def _declared(tensors: Scope) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(name, type_code(x.dtype), x.shape) for name, x in tensors.items()]


def _refusal(refused: Mapping[str, Mapping[str, None]]) -> InputError:
    rows = "".join(
        f"  {kind}: {', '.join(map(repr, list(labels)[:_NAMED]))}{', ...' * (len(labels) > _NAMED)}\n"
        for kind, labels in refused.items()
    )
    return InputError(
        f"The program has operators that npuc does not support:\n{rows}"
        "Save it after run_decompositions(), which spells many operators in simpler ones, or export to ONNX."
    )
