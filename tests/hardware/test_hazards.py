import random
import time
from dataclasses import replace
from itertools import pairwise

import pytest

from npuc.hardware.footprint import footprint
from npuc.hardware.npus import NPUS, Box, StreamError
from npuc.hardware.operations import SHRAM, Compute, Dma, Kernel, Kind, Padding, Span, Upscale, Wait
from npuc.hardware.u55.checker import check
from npuc.hardware.u55.hazards import U55Hazards
from tests.hardware.checked_streams import (
    U55,
    changed,
    compute,
    copy,
    dense,
    random_streams,
    stream_of,
    without_waits,
)
from tests.hardware.second_opinion import blockdep_by_bytes, disagreements, map_bytes


def scattered(rng):
    shape = rng.randint(1, 5), rng.randint(1, 5), rng.choice([1, 2, 3, 16, 20, 40])
    fm = dense(0, shape, rng.random() < 0.5, rng.choice([1, 2, 4]))
    strides = {
        name: rng.choice([getattr(fm, name), 2 * getattr(fm, name), rng.randrange(400)])
        for name in ("stride_y", "stride_x", "stride_c")
    }
    tiles = {name: rng.randint(1, 6) for name in ("height0", "height1", "width0")}
    return replace(fm, bases=tuple(rng.randrange(1500) for _ in range(4)), **strides, **tiles)


def test_footprints_are_the_bytes_that_vela_addresses():
    rng, cases = random.Random(0), []
    for _ in range(1500):
        fm = scattered(rng)
        first = Box(*(rng.randint(-1, size // 2) for size in fm.shape))
        last = Box(*(rng.randint(size // 2, size + 1) for size in fm.shape))
        ours, theirs = footprint(fm, first, last), set(map_bytes(fm, *map(range, first, last)).tolist())
        assert [at for start, end in ours.ranges() for at in range(start, end)] == sorted(theirs)
        assert all(a[1] < b[0] for a, b in pairwise(ours.ranges()))
        cases.append((ours, theirs))
    for (a, a_bytes), (b, b_bytes) in pairwise(cases):
        assert a.overlaps(b) == bool(a_bytes & b_bytes)


def test_large_interleaved_maps_do_not_conflict():
    left, right, shifted = (
        footprint(dense(base, (4000, 4000, 3), stride_x=8, stride_y=32016)) for base in (0, 3, 6)
    )
    assert not left.overlaps(right) and left.overlaps(shifted)
    with pytest.raises(StreamError, match="too many"):
        left.ranges()


def test_blockdep_limit_is_that_of_listing_every_byte():
    rng, seen = random.Random(1), set()
    for _ in range(400):
        shape = rng.randint(4, 8), rng.randint(4, 8), rng.choice([8, 24, 48])
        middle = dense(8192, shape, rng.random() < 0.5)
        blocks = [(rng.randint(1, 8), rng.choice([2, 4, 8]), rng.choice([16, 48])) for _ in range(2)]
        previous = compute(Kind.AVERAGE_POOL, dense(0, shape), middle, blocks[0])
        if rng.random() < 0.3:
            second = replace(middle, shape=Box(*(rng.choice([1, size]) for size in shape)))
            op = compute(Kind.MUL, dense(0, shape), dense(16384, shape), blocks[1], ifm2=second)
        else:
            stride, zoom = rng.choice([(1, 1), (2, 1), (1, 2)])
            ofm = dense(16384, (shape[0] * zoom // stride, shape[1] * zoom // stride, shape[2]))
            kernel = Kernel(3, 2, stride, stride, part_kernel=rng.random() < 0.5)
            window = {"kernel": kernel, "padding": Padding(1, 0, 1, 1), "upscale": Upscale(zoom - 1)}
            op = compute(rng.choice([Kind.CONV, Kind.DEPTHWISE]), middle, ofm, blocks[1], **window)
        seen.add(limit := U55Hazards(U55).blockdep_limit(previous, op))
        assert limit == blockdep_by_bytes(U55, previous, op)
    assert seen == {0, 1, 2, 3}


@pytest.mark.parametrize("name", NPUS)
def test_synchronizing_velas_operations(name):
    for theirs in random_streams(name):
        ours = stream_of(theirs.npu, U55Hazards(theirs.npu).synchronize(without_waits(theirs)))
        assert check(ours) == []
        assert len(ours.operations) <= len(theirs.operations)
        assert [text for text in disagreements(ours) if "REDUCE_SUM" not in text] == []
        for index, op in enumerate(ours.operations):
            if isinstance(op, Wait):
                assert check(changed(ours, index, replace(op, unfinished=op.unfinished + 1)))


def test_the_second_opinion_objects_to_damage():
    load = Dma(Span(0, 0, 256), Span(1, 0, 256))
    good = stream_of(
        U55, U55Hazards(U55).synchronize([load, copy(0, 256, (2, 2, 16)), copy(256, 512, (2, 2, 16))])
    )
    last = good.operations[3]
    assert disagreements(good) == []
    assert "Vela waits" in disagreements(changed(good, 1))[0]
    assert "BLOCKDEP" in disagreements(changed(good, 3, replace(last, blockdep=1)))[0]
    assert (
        "Banks" in disagreements(changed(good, 3, replace(last, banks=last.banks._replace(input_end=8))))[0]
    )


def waits(npu, *operations, aliased=False):
    return [op for op in U55Hazards(npu, aliased).synchronize(operations) if isinstance(op, Wait)]


def test_waits_count_the_operations_after_the_conflict():
    u65, load, other = NPUS["ethos-u65-256"], *(Dma(Span(0, 0, 16), Span(1, at, 16)) for at in (0, 9008))
    reader, bystander = copy(0, 256), copy(1024, 2048)
    assert waits(u65, load, other, reader) == [Wait(True, 1)]
    assert waits(U55, load, other, reader) == [Wait(True, 0)]
    assert waits(U55, reader, bystander, load) == [Wait(False, 1)]
    assert waits(U55, reader, bystander, bystander, load) == []


@pytest.mark.parametrize("name", ["ethos-u55-128", "ethos-u65-256"])
def test_a_reader_does_not_wait_for_later_copies(name):
    npu, reader = NPUS[name], copy(0, 256, npu=NPUS[name])
    loads = [Dma(Span(0, 0, 16), Span(1, at, 16)) for at in (0, 9008, 9024, 9040)]
    operations = U55Hazards(npu).synchronize([*loads, reader])
    assert operations.pop(npu.dma_queue) == Wait(True, npu.dma_queue - 1)
    assert operations == [*loads, reader]


def test_fast_scratch_conflicts_with_the_arena_only_if_aliased():
    operations = Dma(Span(0, 0, 16), Span(2, 0, 16)), copy(0, 256)
    assert waits(U55, *operations) == []
    assert waits(U55, *operations, aliased=True) == [Wait(True, 0)]


@pytest.mark.parametrize(("name", "shared"), [("ethos-u55-64", True), ("ethos-u55-128", False)])
def test_sixteen_banks_share_the_table(name, shared):
    npu = NPUS[name]
    load = Dma(Span(0, 0, 256), Span(SHRAM, npu.table_address, 256))
    plain, lookup = copy(0, 256, npu=npu), copy(512, 1024, npu=npu, table=0)
    assert waits(npu, plain, load, lookup) == [Wait(False, 0)] * shared + [Wait(True, 0)]
    assert U55Hazards(npu).blockdep_limit(lookup, plain) == (0 if shared else 3)
    stale = stream_of(npu, U55Hazards(npu).synchronize([load, plain, lookup]))
    assert ["loaded again" in violation.message for violation in check(stale)] == [True] * shared


def test_thousands_of_stripes_are_quick():
    operations = []
    for row in range(1500):
        rolling = dense(65536 + row % 2 * 1792, (3, 56, 32), True, height0=2)
        written = replace(rolling, shape=Box(1, 56, 32))
        operations += [
            compute(Kind.CONV, dense(2**20 + 448 * row, (1, 56, 8)), written, (1, 28, 16)),
            compute(Kind.DEPTHWISE, rolling, dense(2**21 + row * 1728, (1, 54, 32)), kernel=Kernel(3, 3)),
        ]
    start = time.process_time()
    assert all(isinstance(op, Compute) for op in U55Hazards(U55).synchronize(operations))
    assert time.process_time() - start < 3


@pytest.mark.parametrize("between", [0, 1])
def test_weights_that_the_npu_writes_are_waited_for(between):
    """BLOCKDEP 0 is not enough: it holds back the input, and not the weights."""
    reader = compute(Kind.CONV, dense(1024, (4, 4, 16)), dense(2048, (4, 4, 16)), weights=(Span(1, 256, 64),))
    operations = U55Hazards(U55).synchronize([copy(0, 256), *[copy(4096, 8192)] * between, reader])
    assert operations[-2] == Wait(False, between)
    assert check(stream_of(U55, operations)) == []
    hasty = stream_of(U55, [*operations[:-2], operations[-1]])
    assert [violation.rule for violation in check(hasty)] == ["kernel-wait"]
