"""npuc's own code generator. docs/internals/backend.md explains how it works."""

from npuc.backend.native.generate import NativeResult, compile_native
from npuc.backend.native.generator import NativeGenerator

__all__ = ["NativeGenerator", "NativeResult", "compile_native"]
