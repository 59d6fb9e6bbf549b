"""The limits on what npuc takes in. Each is far above real use, and is checked before memory is spent.

docs/reference/limits.md lists them all.
"""

import math
from collections.abc import Iterable

from npuc.errors import InputError

# Of a file that is read whole, and of a model with its weight files. Protobuf has the same limit.
MAX_FILE_BYTES = 2**31
# Of the JSON that describes a PyTorch program.
MAX_PROGRAM_BYTES = 2**27
# Of one array of samples, unpacked. These are read a sample at a time.
MAX_DATA_BYTES = 2**36
MAX_PIXELS = 2**27
# Of a text file of labels, anchors or sensor readings.
MAX_TABLE_BYTES = 2**26
# Samples that are cut from the recordings of one data set.
MAX_WINDOWS = 2**22

# Of one tensor, its batch included.
MAX_ELEMENTS = 2**28
MAX_RANK = 16
# Of an axis for whose every position the compiler makes a table entry: a resized or mirrored one.
MAX_POSITIONS = 2**20
# Of all constants together, and of all that are computed from others.
MAX_WEIGHTS = 2**29
MAX_BATCH = 1024
# Rows that a detector gives. One that states more is asked for a bound, since each costs room in the arena.
MAX_DETECTIONS, MAX_PADDED_BOXES = 2**14, 2**13

# Operators of a model, with its functions inlined. Also those that its loops unroll to.
MAX_NODES = 100_000
# Steps of one loop or recurrent layer.
MAX_STEPS = 4096
# Steps of loops that stay loops, multiplied where they lie inside each other.
MAX_ROUNDS = 2**20
# Loops and branches inside each other. Also functions inside each other.
MAX_NESTING = 16

# Of the arena of a compiled file. No system with an Ethos-U has more, so a larger size is damage.
MAX_MEMORY_BYTES = 2**30
# Of one command stream. Arm's driver takes no more.
MAX_COMMAND_BYTES = 2**24 - 4

# Of a YAML file or a split model's manifest. No character takes more than four bytes.
MAX_SETTINGS_BYTES = 2**22
MAX_YAML_CHARACTERS = 1_000_000
# Once aliases are expanded.
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 32
# Of a Vela configuration.
MAX_INI_BYTES = 2**17
# Of what a board printed.
MAX_LOG_BYTES = 2**24

# Of a split model. Every order of its targets is tried.
MAX_PARTS = 4

SMALLER_MODEL = "Use a smaller model or input shape."


def require_within(count: int, limit: int, what: str, unit: str, remedy: str = SMALLER_MODEL) -> None:
    """`what` starts the message, as in "The model"."""
    if count > limit:
        raise InputError(f"{what} has {count:,} {unit}, and the limit is {limit:,}. {remedy}")


def require_tensor(shape: Iterable[int], what: str) -> None:
    sizes = [int(size) for size in shape]
    require_within(len(sizes), MAX_RANK, what, "axes", "Merge some of them.")
    # An empty tensor's other axes still cost time.
    require_within(math.prod(max(size, 1) for size in sizes), MAX_ELEMENTS, what, "elements")


def require_positions(shape: Iterable[int], what: str) -> None:
    sizes = list(shape)
    require_tensor(sizes, what)
    require_within(max(sizes, default=0), MAX_POSITIONS, what, "positions along one axis")
