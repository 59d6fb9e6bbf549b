"""A .tflite file."""

from collections.abc import Mapping

from npuc.errors import InputError, naming
from npuc.formats.model_file import Declared, ModelFile
from npuc.formats.reference import Reference
from npuc.formats.tflite.cutting import live, select
from npuc.formats.tflite.halves import widen_halves
from npuc.formats.tflite.micro_faults import skipped_activation
from npuc.formats.tflite.npu import ETHOS_U
from npuc.formats.tflite.padding import ZeroPadded
from npuc.formats.tflite.reader import read_placed, read_tflite, unknown_codes
from npuc.formats.tflite.resolver import resolver_methods
from npuc.formats.tflite.source import MainSubgraph, parse
from npuc.ir import Graph, Interface, Shape
from npuc.ops import Placed


class TfliteFile(ModelFile):
    def read(self, input_shapes: Mapping[str, Shape]) -> Graph:
        if self.selection.max_detections:
            raise InputError("max_detections is for ONNX, since a TFLite model has its bounds. Leave it out.")
        with naming(self.path):
            return read_tflite(self._selected(), input_shapes, self.custom, self.selection.loops)

    def reference(self, interface: Interface) -> Reference:
        # LiteRT's interpreter is slow to load, and only a comparison needs it.
        from npuc.formats.tflite.around_custom import ReferenceInPieces
        from npuc.formats.tflite.micro import whole_reference

        content = self._selected()
        if self.custom or unknown_codes(parse(content)):
            return ReferenceInPieces(content, interface, self.custom)
        return ZeroPadded(whole_reference(content, interface), parse(content), interface)

    def declared_inputs(self) -> dict[str, Declared]:
        return {x.name: [n if n >= 0 else "" for n in x.signature] for x in self._parsed().inputs}

    def dead_operators(self) -> list[tuple[str, str]]:
        model = self._parsed()
        kept = set(live(model, list(model.outputs), set())[0])
        return [(x.kind, x.label) for index, x in enumerate(model.operations) if index not in kept]

    def skipped_activations(self) -> list[str]:
        model = self._parsed()
        return [
            x.label for graph in (model, *model.callees) for x in graph.operations if skipped_activation(x)
        ]

    def metadata(self) -> Mapping[str, bytes]:
        return self._parsed().metadata

    def is_compiled(self) -> bool:
        return any(operation.kind == ETHOS_U for operation in self._parsed().operations)

    def read_placed(self) -> Placed:
        return read_placed(self.content)

    def resolver(self) -> list[str]:
        return list(resolver_methods(self.content))

    def _parsed(self) -> MainSubgraph:
        with naming(self.path):
            return parse(self.content)

    def _selected(self) -> bytes:
        return select(widen_halves(self.content), self.selection)
