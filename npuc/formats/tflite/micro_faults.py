"""Where TFLite Micro runs an operator without a word, but not as the file means it. npuc follows the file."""

from ai_edge_litert import schema_py_generated as schema

from npuc.formats.tflite.source import Operation, enum_name

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
# Their kernels know a fused activation only as a clamp.
_CLAMPING = (*_CONVOLUTIONS, "FULLY_CONNECTED", "ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D")
# Their 8 and 16-bit kernels rescale, by 0 / 0 if the tensors have no scales.
_RESCALING = ("MUL", "DIV", "SUM", "RELU", "RELU6")


def skipped_activation(operation: Operation) -> str | None:
    """A fused activation that is no clamp. Since LiteRT leaves it out too, so does npuc, with a warning."""
    if operation.kind not in _CLAMPING or not operation.options:
        return None
    # LiteRT's kernels for integer weights on a float input do apply it.
    if len({x.element.startswith("float") for x in operation.inputs[:2] if x and x.element != "int32"}) > 1:
        return None
    name = enum_name(schema.ActivationFunctionType, vars(operation.options).get("fusedActivationFunction", 0))
    return name if name in ("TANH", "SIGN_BIT") else None


def fault_in(operation: Operation) -> str | None:
    """What TFLite Micro does wrong, to follow its name in a sentence."""
    kind, operands = operation.kind, [x for x in operation.inputs if x]
    if not (operands and operation.outputs):
        return None
    result = operation.outputs[0]
    has_zero_point = bool(result.quant and any(result.quant.zero_points))
    if kind == "SPACE_TO_BATCH_ND" and has_zero_point and any(operands[-1].data):
        return f"pads {kind} with a stored 0 instead of the zero point"
    if kind == "ZEROS_LIKE" and has_zero_point:
        return f"fills {kind} with a stored 0 instead of the zero point"
    if kind in ("CONCATENATION", "FILL", "RELU6") and any(
        x.quant not in (None, result.quant) for x in operands
    ):
        return f"does not rescale in {kind}"
    if kind in _CONVOLUTIONS and any(
        x.quant and any(x.quant.zero_points) for x in operands[1:2] if x.element == "int8"
    ):
        return f"ignores the zero point of the weights in {kind}"
    if kind == "TRANSPOSE_CONV" and result.element == "int16" and operands[-1].element == "int32":
        return f"misreads an int32 bias in a 16-bit {kind}"
    is_clamped = bool(vars(operation.options).get("fusedActivationFunction")) if operation.options else False
    if kind == "ADD" and result.element == "int32" and is_clamped:
        return f"ignores the activation of an int32 {kind}"
    if kind in _RESCALING and result.element in ("int8", "int16") and not result.quant:
        return f"takes plain integers for quantized ones in {kind}"
    if kind == "DIV" and result.quant:
        return f"shifts too far in an integer {kind} whose quotient is near 0"
    return None
