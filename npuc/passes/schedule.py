"""Which passes run, in which order, from which level."""

from collections.abc import Collection
from functools import partial

from npuc.ir import Graph
from npuc.passes import (
    affine,
    broadcasts,
    caches,
    functions,
    fusion,
    identities,
    index_types,
    magnitudes,
    masks,
    norms,
    port_conversions,
    preferred_forms,
    quantizer_fusion,
    redundancy,
    regions,
    shared_heads,
    shuffle_finding,
    shuffle_folding,
    spectrograms,
    sums,
)
from npuc.passes.layout.channels_last import to_channels_last
from npuc.passes.manager import Around, FixedPoint, Pass, Watch, run_passes
from npuc.passes.rewriter import rewriting
from npuc.passes.tied_embeddings import head_as_product

DEAD_CODE = Pass("dead-code", redundancy.remove_dead_code, 0)
CONSTANTS = Pass("fold-constants", rewriting(redundancy.fold_constant, redundancy.fold_product_with_zero), 0)
DUPLICATES = Pass("share-duplicates", redundancy.share_duplicates, 1)
IDENTITIES = Pass(
    "identities",
    rewriting(
        identities.drop_no_op,
        identities.drop_neutral_arithmetic,
        identities.drop_round_trip,
        identities.merge_reshapes,
        identities.merge_transposes,
        identities.merge_slices,
        identities.slice_of_part,
        identities.transpose_as_reshape,
    ),
    1,
)
BROADCASTS = Pass(
    "defer-broadcasts",
    rewriting(broadcasts.broadcast_after_reshape, broadcasts.broadcast_after_arithmetic),
    1,
)
DENSE = Pass("matmul-to-dense", rewriting(preferred_forms.matmul_as_dense), 1, exact=False)
BACKWARD = Pass("fold-into-producer", rewriting(affine.fold_into_producer), 1, exact=False)
ACTIVATIONS = Pass("fuse-activations", rewriting(fusion.extremum_as_clamp, fusion.fuse_clamp), 1)
# After a layer has taken all that it can do for nothing, and before the next takes part of an activation.
GATHER = Pass("gather-functions", functions.gather_functions, 1)
PADS = Pass(
    "fold-pads",
    rewriting(fusion.pad_after_reshape, fusion.fold_pad_into_conv, fusion.fold_pad_into_max_pool),
    1,
)
MEAN = Pass("pool-to-mean", rewriting(preferred_forms.global_pool_as_mean), 1, exact=False)
MULTIPLY_ADD = Pass("fuse-multiply-add", rewriting(affine.fuse_multiply_add), 2, exact=False)
FORWARD = Pass("fold-into-consumer", rewriting(affine.fold_into_consumer), 2, exact=False)
EXPAND = Pass("expand", rewriting(preferred_forms.expand), 0)
# The inputs and outputs of a region have to keep their types.
_RETYPE_PORTS = ("narrow-indices", "absorb-conversions")


def standard_passes(
    *, channels_last_ports: bool = True, most_tied_rows: int = 0
) -> tuple[Pass | FixedPoint, ...]:
    return (
        DEAD_CODE,
        *quantizer_fusion.PASSES,
        CONSTANTS,
        Pass("narrow-indices", index_types.narrow_indices, 1),
        *caches.PASSES,
        *norms.PASSES,
        BROADCASTS,
        Pass("find-sums", rewriting(sums.slices_as_sum), 1, exact=False),
        DENSE,
        Pass("tie-embeddings", rewriting(partial(head_as_product, most_rows=most_tied_rows)), 1, exact=False),
        Pass("scale-queries", rewriting(shared_heads.factor_to_smaller_operand), 1, exact=False),
        Pass("share-heads", rewriting(shared_heads.share_repeated_heads), 1),
        Pass("find-shuffles", rewriting(shuffle_finding.moves_as_take), 1),
        # Before `identities`, which would turn the transpose that marks a one-channel image into a reshape.
        Pass("channels-last", partial(to_channels_last, ports=channels_last_ports), 0),
        *functions.PASSES,
        *masks.PASSES,
        Pass("find-magnitudes", rewriting(magnitudes.find_magnitude), 1, exact=False),
        FixedPoint(
            (IDENTITIES, DUPLICATES, BACKWARD, MULTIPLY_ADD, ACTIVATIONS, GATHER, PADS, FORWARD, MEAN)
        ),
        Pass("find-spectrograms", rewriting(spectrograms.find_spectrogram), 1, exact=False),
        Pass("fold-shuffles", shuffle_folding.fold_shuffles, 1),
        # An expansion may hold operators that expand in turn, and moves that cancel with its neighbours'.
        FixedPoint((EXPAND, CONSTANTS, IDENTITIES)),
        # Again, for what the passes above have merged or expanded between two quantizers.
        quantizer_fusion.FUSE,
        FixedPoint((IDENTITIES, ACTIVATIONS)),
        Pass("absorb-conversions", port_conversions.absorb_conversions, 0),
    )


def optimize(
    graph: Graph,
    level: int = 2,
    *,
    channels_last_ports: bool = True,
    most_tied_rows: int = 0,
    watch: Watch | None = None,
    skip: Collection[str] = (),
    around: Around | None = None,
) -> Graph:
    """A graph as read, made ready to quantize or lower. `watch` sees the result of every pass that runs."""

    def inside(region: Graph, may_turn: bool) -> Graph:
        steps = standard_passes(channels_last_ports=may_turn)
        return run_passes(
            regions.optimize_regions(region, inside), steps, level, skip={*skip, *_RETYPE_PORTS}
        )

    steps = standard_passes(channels_last_ports=channels_last_ports, most_tied_rows=most_tied_rows)
    graph = regions.optimize_regions(graph, inside)
    return regions.with_unique_names(run_passes(graph, steps, level, watch, skip=skip, around=around))
