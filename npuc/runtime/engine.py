"""Runs a program in the C runtime, on this computer. The simulator stands in for the NPU."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npuc.artifact import Buffer, CpuStep, Program, Region
from npuc.artifact.container import CACHE_LINE, pack
from npuc.artifact.control import control_of
from npuc.artifact.encoding import encode_program
from npuc.errors import InputError, InternalError
from npuc.hardware import memory
from npuc.hardware.families import Simulator, decode_any, family_of
from npuc.ir import Array
from npuc.primitives.control import Loop, passed_limit
from npuc.primitives.custom import Custom
from npuc.runtime.library import HOST, load_library
from npuc.runtime.streams import in_step

# The payload and its size; the regions' addresses, sizes and number.
_Npu = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_uint64), POINTER(c_size_t), c_int)
_ERROR_INDEX, _ERROR_LOOP = 12, 14
_CustomFunction = ctypes.CFUNCTYPE(c_int, c_void_p)


class _CustomRow(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", _CustomFunction))


class CMachine:
    """Like `Machine`. The build is kept in the folder `cache`, and `portable` leaves the vector paths out."""

    def __init__(
        self,
        program: Program,
        cache: Path | None = None,
        portable: bool = False,
        keeps_wide_scales: bool = False,
    ) -> None:
        self._program, self._library = program, load_library(cache, portable)
        content = pack(HOST, encode_program(program))
        self._flash, self._arena, self._fast, self._host = map(
            _allocate, (len(content), program.arena_bytes, program.fast_bytes, self._library.npuc_host_size())
        )
        self._flash[:] = np.frombuffer(content, np.uint8)
        # Found once: a small model runs in less time than it takes to make these.
        self._handle = _address(self._host)
        self._inputs, self._outputs = (
            [self._view(tensor.buffer) for tensor in side] for side in (program.inputs, program.outputs)
        )
        self._driver = _Driver(keeps_wide_scales)
        self._callback = _Npu(self._driver.invoke)
        # How long each step of the last run took. For an NPU step, that is the simulator's time.
        self.seconds = np.zeros(len(program.steps))
        spans = [x for a in (self._flash, self._arena, self._fast) for x in (_address(a), c_size_t(a.size))]
        self._operators = self._custom_table()
        self._call(
            self._library.npuc_host_load, *spans, self._callback, _address(self.seconds), self._operators
        )

    def reset(self) -> None:
        """Gives every state its initial value."""
        self._call(self._library.npuc_host_reset)

    @property
    def assumptions(self) -> set[str]:
        """The poorly established facts about the hardware on which the results so far rest."""
        return {fact for simulator, _ in self._driver.calls.values() for fact in simulator.assumptions}

    def run(self, inputs: Sequence[Array], keep: bool = False) -> list[Array]:
        """From the device's input tensors to its outputs. The states may `keep` what the arena holds."""
        kept = {state.input for state in self._program.states if keep}
        for index, (view, values) in enumerate(zip(self._inputs, inputs, strict=True)):
            if self._program.inputs[index].rows:
                # The host reads it during the call.
                whole = np.ascontiguousarray(values, view.dtype)
                self._library.npuc_host_stream(self._handle, _address(whole))
            elif index not in kept:
                view[...] = values.reshape(view.shape)
        self.seconds[:] = 0
        self._call(self._library.npuc_host_invoke)
        return [view.copy() for view in self._outputs]

    def _custom_table(self) -> "ctypes.Array[_CustomRow]":
        primitives = (step.primitive for step in self._program.steps if isinstance(step, CpuStep))
        names = {x.operator.encode("latin-1") for x in primitives if isinstance(x, Custom)}
        rows = [_CustomRow(name, _CustomFunction(self._run_custom)) for name in names]
        return (_CustomRow * (len(rows) + 1))(*rows)

    def _run_custom(self, _: int) -> int:
        """The user's C runs in a process of its own, so the step is handed on."""
        try:
            step = self._program.steps[self._library.npuc_host_step(self._handle)]
            assert isinstance(step, CpuStep)
            results = step.evaluate(list(map(self._view, step.inputs)))
            for buffer, values in zip(step.results, results, strict=True):
                self._view(buffer)[...] = values
        except BaseException as error:
            self._driver.failures.append(error)
            return -1
        return 0

    def _view(self, buffer: Buffer) -> Array:
        if buffer.region is Region.CONSTANTS:
            content = np.frombuffer(self._program.constant(buffer), np.uint8)
        else:
            content = self._arena[buffer.offset : buffer.end]
        return content.view(buffer.type.dtype.numpy).reshape(buffer.type.shape)

    def _call(self, function: Any, *arguments: object) -> None:
        if not (status := function(self._handle, *arguments)):
            return
        step = self._library.npuc_host_step(self._handle)
        with in_step(step):
            self._driver.raise_failure()
        if status == _ERROR_LOOP and isinstance(op := control_of(self._program.steps[step]), Loop):
            raise passed_limit(op.limit)
        if status == _ERROR_INDEX:
            raise InputError(f"An index is out of range in step {step}. Check the model's integer inputs.")
        raise InternalError(f"The C runtime returned status {status} from {function.__name__}.")


class _Driver:
    """Knows only what Arm's driver is told, and simulates on the very memory that it is pointed to."""

    def __init__(self, keeps_wide_scales: bool) -> None:
        self._keeps_wide_scales = keeps_wide_scales
        self.calls: dict[tuple[int, int, int], tuple[Simulator, _HostMemory]] = {}
        self.failures: list[BaseException] = []

    def invoke(self, payload: int, size: int, bases: Any, sizes: Any, count: int) -> int:
        try:
            if (key := (payload, bases[Region.CONSTANTS], bases[Region.ARENA])) not in self.calls:
                regions = _HostMemory(bases[:count], sizes[:count])
                stream = decode_any(ctypes.string_at(payload, size))
                stream = replace(stream, keeps_wide_scales=self._keeps_wide_scales)
                self.calls[key] = family_of(stream.npu.name).simulator(stream), regions
            simulator, regions = self.calls[key]
            simulator.run(regions)
        except BaseException as error:
            # No exception can pass through C, not even an interrupt.
            self.failures.append(error)
            return -1
        return 0

    def raise_failure(self) -> None:
        if self.failures:
            raise self.failures.pop()


class _HostMemory(memory.Memory):
    def __init__(self, bases: Sequence[int], sizes: Sequence[int]) -> None:
        constants = ctypes.string_at(bases[Region.CONSTANTS], sizes[Region.CONSTANTS])
        super().__init__({**dict(enumerate(sizes)), int(Region.CONSTANTS): constants})
        for number, (base, size) in enumerate(zip(bases, sizes, strict=True)):
            if (region := self.region(number)).written is not None:
                region.data = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(base))
                # C does not say which bytes it has written.
                region.written[:] = 1


def _allocate(size: int) -> Array:
    room = np.full(size + CACHE_LINE, memory.POISON, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE :][:size]


def _address(array: Array) -> c_void_p:
    return c_void_p(array.ctypes.data if array.size else None)
