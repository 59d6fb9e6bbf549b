"""Runs Vela's compiler core in this process."""

import ctypes
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Literal

from ethosu import regor

from npuc.errors import InputError
from npuc.formats.tflite.source import parse
from npuc.targets import Target
from npuc.targets.target import PRODUCTS

Optimise = Literal["Performance", "Size"]

_REFUSAL = re.compile(r"ofm: '(.*)'\nReason: (.+)")
_LATE_REFUSAL = "could not run on NPU"


class LateRefusal(InputError):
    """Vela accepted an operator, rewrote it, and then found that the NPU cannot run the result."""


@dataclass(frozen=True)
class VelaEstimate:
    """Vela's own figures, as its summary gives them."""

    cycles: int
    # The arena, or the fast scratch on a target that has one.
    sram_bytes: int
    # Why it left an operator on the CPU, by the name of the operator's output tensor.
    refusals: Mapping[str, str]


def run_vela(
    tflite: bytes, target: Target, optimise: Optimise, arena_cache_size: int | None = None
) -> tuple[bytes, VelaEstimate]:
    """Compiles a TFLite file. Vela aims at `arena_cache_size` bytes of SRAM, but may exceed it."""
    # A damaged file would crash Vela, and this process with it.
    parse(tflite)
    if arena_cache_size is None:
        arena_cache_size = target.fast_bytes
    options = _options(target, optimise, arena_cache_size)
    log = io.StringIO()
    try:
        with _output_into(log):
            compiled = regor.compile(
                f"Ethos{target.family.upper()}", tflite, "TFLITE", _system(target), options
            )
    except (RuntimeError, ValueError, IndexError) as error:
        raise (LateRefusal if _LATE_REFUSAL in str(error) else InputError)(
            f"Vela cannot compile this model for {target.name}: {str(error).strip().rstrip('.')}. "
            "Try a larger SRAM budget, the other goal or another target."
        ) from None
    report = compiled.perf_report
    sram = report.memories["Sram"].peakUsage if "Sram" in report.memories else 0
    if target.constants == target.working_memory:
        sram -= report.readOnlyPeakUsage
    refusals = {name: reason.strip() for name, reason in _REFUSAL.findall(log.getvalue())}
    return bytes(compiled.model), VelaEstimate(report.totalCycles, sram, refusals)


def _system(target: Target) -> str:
    """The target in the form of Vela's system configuration. Its Sram is the working memory."""
    cores = 2 if target.accelerator == "ethos-u65-512" else 1
    # Vela takes the width of the bus from the family in this name.
    label = f"Ethos_{target.family.upper()}_npuc"
    near = target.working_memory
    far = "Dram" if target.fast or target.constants == "dram" else "OffChipFlash"
    system: dict[str, object] = {"core_clock": target.clock_hz, "axi0_port": "Sram", "axi1_port": far}
    for name, kind in {target.constants: far, near: "Sram"}.items():
        memory = target.memories[name]
        figures = {
            "clock_scale": memory.clock_scale,
            "ports_used": memory.ports,
            "burst_length": memory.burst_bytes,
            "read_latency": memory.read_latency,
            "write_latency": memory.write_latency,
            "max_reads": memory.max_reads,
            "max_writes": memory.max_writes,
        }
        system |= {f"{kind}_{key}": value for key, value in figures.items()}
    areas = {"const": target.constants, "arena": target.arena, "cache": near}
    mode = {f"{role}_mem_area": "Axi0" if name == near else "Axi1" for role, name in areas.items()}
    return _ini(
        {
            "architecture": {"macs": target.macs // cores, "cores": cores},
            "vela": {"system_config_name": label, "memory_mode_name": "npuc"},
            f"System_Config.{label}": system,
            "Memory_Mode.npuc": mode,
        }
    )


def _options(target: Target, optimise: Optimise, sram: int | None) -> str:
    addressable = 1 << PRODUCTS[target.family].address_bits
    scheduler = {
        "optimize": optimise,
        "arena_size_limit": addressable if sram is None else min(sram, addressable),
        "cpu_tensor_alignment": 16,
        "tensor_allocator": "HillClimb",
    }
    # The core driver accepts no other payload format.
    compiler = {"output_format": "TFLite", "cop_format": "COP1"}
    # TFLite Micro's table of exponentials covers -10 to 0.
    graph = {"softmax_int16_neg_exp_range": 10.0}
    return _ini({"compiler": compiler, "scheduler": scheduler, "graph": graph})


def _ini(sections: Mapping[str, Mapping[str, object]]) -> str:
    return "".join(
        f"[{section}]\n" + "".join(f"{key}={value}\n" for key, value in settings.items())
        for section, settings in sections.items()
    )


@contextmanager
def _output_into(log: io.StringIO) -> Iterator[None]:
    """Diverts what Python prints, and what native code writes to standard output and standard error."""
    _flush()
    with tempfile.TemporaryFile() as file:
        with ExitStack() as undo, redirect_stdout(log):
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                undo.callback(os.close, saved)
                undo.callback(os.dup2, saved, descriptor)
                os.dup2(file.fileno(), descriptor)
            undo.callback(_flush)
            yield
        file.seek(0)
        log.write(file.read().decode(errors="replace"))


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
