"""Chooses the layout and the memory of each tensor that is stored whole."""

from collections.abc import Iterator, Mapping

import numpy as np

from npuc.artifact import Region
from npuc.backend.native.addressing import Place, stored_bytes
from npuc.backend.native.layers import Layer, Network, Step
from npuc.backend.native.tensors import Storage
from npuc.backend.native.tuning import Tuner
from npuc.backend.native.usage import Usage, can_be_bricks
from npuc.hardware.operations import BRICK
from npuc.targets import Target

Layout = dict[Storage, Place]

# Padding to whole bricks hardly raises the peak if it is this much smaller than the largest tensor. Cascades
# can keep that from ever existing whole.
_SMALL = 1 / 128
# Of a dedicated SRAM that is too small for them all, whole tensors get this share, and weights the rest.
_TENSOR_SHARE = 0.85
# A tensor below this share of that room crowds out no other, and in DRAM would cost its latency.
_TINY = 1 / 32


def working_region(target: Target) -> Region:
    """Where weight buffers, rolling buffers and as many tensors as will fit go."""
    return Region.FAST if target.fast else Region.ARENA


def layouts(network: Network, usage: Mapping[Storage, Usage], tuner: Tuner) -> list[Layout]:
    """The few that are worth a search each."""
    tight, fast = _brick_choices(network, usage, tuner)
    found: list[Layout] = []
    for layout in (tight, fast, *_spilling(fast, network, usage, tuner.target)):
        if layout not in found:
            found.append(layout)
    return found


def _brick_choices(network: Network, usage: Mapping[Storage, Usage], tuner: Tuner) -> tuple[Layout, Layout]:
    """Bricks move faster, but pad the channels to 16. One choice is for speed, and one for memory."""
    work = working_region(tuner.target)
    layers = [step for step in network.steps if isinstance(step, Layer)]
    tight = {x.storage: Place(Region.CONSTANTS) for layer in layers for x in layer.inputs}
    eligible = [storage for storage, use in usage.items() if can_be_bricks(storage, use)]
    tight |= {storage: Place(Region.ARENA if storage.shared else work) for storage in usage}
    tight |= {storage: Place(work, bricks=storage.shape.depth % BRICK == 0) for storage in eligible}
    largest = max(stored_bytes(storage, tight[storage]) for storage in usage)
    fast = dict(tight)
    for storage in (storage for storage in eligible if not tight[storage].bricks):
        users = [step for i in usage[storage].steps if isinstance(step := network.steps[i], Layer)]
        plain = _cycles(users, fast, tuner)
        fast[storage] = Place(work, bricks=True)
        if _cycles(users, fast, tuner) >= plain:
            fast[storage] = tight[storage]
        elif stored_bytes(storage, fast[storage]) - stored_bytes(storage, tight[storage]) <= _SMALL * largest:
            tight[storage] = fast[storage]
    return tight, fast


def _cycles(layers: list[Layer], layout: Layout, tuner: Tuner) -> float:
    return sum(tuner.cycles_alone(layer, layout, working_region(tuner.target)) for layer in layers)


def rough_cycles(tuner: Tuner, layers: list[Layer], bricks: bool = False) -> float:
    """For comparing two ways to compute the same, before any layout is chosen. `bricks` is of the result."""
    place = Place(working_region(tuner.target))
    layout = {x.storage: place for layer in layers for x in (*layer.inputs, layer.output)}
    if bricks:
        layout[layers[-1].output.storage] = place._replace(bricks=True)
    return _cycles(layers, layout, tuner)


def _spilling(
    layout: Layout, network: Network, usage: Mapping[Storage, Usage], target: Target
) -> Iterator[Layout]:
    """With dedicated SRAM, some tensors stay in the arena, unless they can roll: the large, more, or all."""
    if target.fast_bytes is None:
        return
    sizes = {storage: stored_bytes(storage, layout[storage]) for storage in usage if not storage.shared}
    large = [storage for storage, size in sizes.items() if size > target.fast_bytes // 2]
    for spilled in (large, _crowded_out(sizes, network, usage, _TENSOR_SHARE * target.fast_bytes), sizes):
        yield layout | {storage: layout[storage]._replace(region=Region.ARENA) for storage in spilled}


def _crowded_out(
    sizes: Mapping[Storage, int], network: Network, usage: Mapping[Storage, Usage], room: float
) -> Iterator[Storage]:
    """The tensors that find no room, after the tiny ones and those used more often in their lifetime."""

    def worth(storage: Storage) -> tuple[bool, float]:
        use = usage[storage]
        return sizes[storage] < _TINY * room, len(use.steps) / (use.last - use.first + 1)

    taken = np.array([_reread_weights(step) for step in network.steps])
    for storage in sorted(sizes, key=worth, reverse=True):
        life = taken[usage[storage].first : usage[storage].last + 1]
        if life.max() + sizes[storage] > room:
            yield storage
        else:
            life += sizes[storage]


def _reread_weights(step: Step) -> int:
    """The bytes of those that a layer reads again for each row, which need the room more than any tensor."""
    return step.weights.values.size if isinstance(step, Layer) and step.row_by_row and step.weights else 0
