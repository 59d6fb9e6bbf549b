"""From operations with blocks to command words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npuc.backend.native.emit import Emitter
from npuc.hardware.limits import ALIGNMENT
from npuc.hardware.npus import U55Npu
from npuc.hardware.operations import Compute, Dma, FeatureMap, Stream
from npuc.hardware.u55.encode import encode
from npuc.hardware.u55.hazards import U55Hazards
from npuc.hardware.u55.shram import banks_for


class U55Emitter(Emitter):
    npu: U55Npu

    def finished(self, op: Compute) -> Compute:
        banks = banks_for(self.npu, op, op.block)
        assert banks is not None
        return replace(op, banks=banks)

    def encode(self, operations: Sequence[Compute | Dma]) -> tuple[Stream, bytes]:
        thrifty = list(_thrifty(operations, self.large_tiles))
        return encode(self.npu, U55Hazards(self.npu).synchronize(thrifty))


def _thrifty(operations: Sequence[Compute | Dma], large_tiles: bool) -> Iterator[Compute | Dma]:
    """Leaves each register that does not matter to an operation as it was, so that it needs no command."""
    shapes = [fm.shape for op in operations if isinstance(op, Compute) for fm in (*op.inputs, op.ofm)]
    tallest, widest = max(shape.height for shape in shapes), max(shape.width for shape in shapes)
    before: dict[str, FeatureMap] = {}
    for op in operations:
        if isinstance(op, Compute):
            maps = {role: fm for role in ("ifm", "ifm2", "ofm") if (fm := getattr(op, role))}
            for role, fm in maps.items():
                before[role] = _following(fm, before.get(role, fm), tallest, widest)
                if role != "ifm" and not large_tiles:
                    before[role] = replace(
                        before[role], height0=fm.height0, height1=fm.height1, width0=fm.width0
                    )
            op = replace(op, ifm=before["ifm"], ifm2=op.ifm2 and before["ifm2"], ofm=before["ofm"])
        yield op


def _following(fm: FeatureMap, before: FeatureMap, tallest: int, widest: int) -> FeatureMap:
    height, wraps = fm.shape.height, fm.height0 < fm.shape.height
    is_roomy = before.stride_x >= fm.stride_x and before.stride_x % fm.element.size == 0
    return replace(
        fm,
        bases=fm.bases if wraps else (fm.bases[0], 0, before.bases[2] // ALIGNMENT * ALIGNMENT, 0),
        height0=fm.height0 if wraps else before.height0 if before.height0 >= height else tallest,
        height1=tallest,
        width0=widest,
        stride_y=before.stride_y if height == 1 and before.stride_y % ALIGNMENT == 0 else fm.stride_y,
        stride_x=before.stride_x if fm.shape.width == 1 and is_roomy and not fm.bricks else fm.stride_x,
    )
