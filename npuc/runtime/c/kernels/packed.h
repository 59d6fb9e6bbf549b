/* What the packed kernels share. docs/internals/cpu.md describes the layouts.
 *
 * A driver walks the tensors and calls micro-kernels, of which there is a set named portable_* for every
 * layout, and may be one named vector_* for the layout that suits the instruction set.
 */
#ifndef NPUC_PACKED_H
#define NPUC_PACKED_H

#include <string.h>

#include "fixedpoint.h"
#include "vector.h"
#include "walk.h"
#include "window.h"

#define NPUC_MAX_LANES 16
/* A micro-kernel may write this many bytes of the scratch beyond those that it is asked for. */
#define NPUC_SLACK 32

#if defined(NPUC_VECTOR) || defined(NPUC_DSP)
#define NPUC_PACKED_VECTOR 1
#define NPUC_MICRO(name, p, ...) \
    ((p)->vector ? vector_##name(p, __VA_ARGS__) : portable_##name(p, __VA_ARGS__))
#else
#define NPUC_MICRO(name, p, ...) portable_##name(p, __VA_ARGS__)
#endif

typedef struct {
    npuc_window window;
    npuc_store store;
    int32_t zero_point;
    int32_t lanes, run;
    /* The weights of a filter, without and with the zeros that fill its last run. */
    int32_t depth, padded_depth;
    const int32_t *x_shape, *y_shape;
    const int8_t *x, *x_end, *weights;
    const int32_t *scales;
    /* The step's scratch starts with room for one block of weights, if they come as nibbles. */
    int8_t *y, *unpacked, *scratch;
    /* Bytes of the scratch, without that and the slack. */
    int32_t room;
    bool vector;
} npuc_packed;

/* The filters of up to `lanes` outputs. */
typedef struct {
    const int8_t *weights;
    const int32_t *biases, *multipliers, *shifts, *zero_points;
    int32_t first, count;
} npuc_block;

static inline npuc_status npuc_read_packed(npuc_step *step, npuc_packed *p, bool depthwise, bool nibbles)
{
    npuc_buffer in[3], y, scratch;
    const npuc_buffer *x = &in[0], *weights = &in[1], *scales = &in[2];
    npuc_words *words = &step->attributes;
    p->window = npuc_next_window(words);
    p->zero_point = npuc_bounded(words, INT8_MIN, INT8_MAX);
    p->store = npuc_next_store(words);
    const int32_t outputs = npuc_word(words);
    p->lanes = npuc_bounded(words, 1, NPUC_MAX_LANES);
    p->run = npuc_bounded(words, 1, INT32_MAX);
    NPUC_REQUIRE(step->input_count == 3 && step->output_count == 2);
    for (int i = 0; i < 3; i++) npuc_next_buffer(step->model, &step->inputs, &in[i]);
    npuc_next_buffer(step->model, &step->outputs, &y);
    npuc_next_buffer(step->model, &step->outputs, &scratch);
    NPUC_REQUIRE(!words->bad && words->at == words->end && scales->type == NPUC_INT32);
    NPUC_REQUIRE(x->type == NPUC_INT8 && weights->type == NPUC_INT8 && y.type == NPUC_INT8);
    NPUC_REQUIRE(INT8_MIN <= p->store.low && p->store.high <= INT8_MAX);
    NPUC_REQUIRE(INT8_MIN <= p->store.zero_point && p->store.zero_point <= INT8_MAX);
    NPUC_REQUIRE(npuc_window_fits(&p->window, x, &y) && y.shape[3] == outputs);
    NPUC_REQUIRE(!depthwise || x->shape[3] == outputs);

    const int64_t taps = (int64_t)p->window.kernel[0] * p->window.kernel[1];
    NPUC_REQUIRE(taps <= NPUC_MAX_EXTENT && taps * (depthwise ? 1 : x->shape[3]) <= NPUC_MAX_EXTENT);
    p->depth = (int32_t)taps * (depthwise ? 1 : x->shape[3]);
    const int32_t blocks = (outputs - 1) / p->lanes + 1, runs = (p->depth - 1) / p->run + 1;
    const int32_t packed[] = {blocks, runs, p->lanes >> nibbles, p->run};
    const int32_t per_channel[] = {blocks, 3 + nibbles, p->lanes};
    NPUC_REQUIRE(npuc_has_shape(weights, packed, 4) && npuc_has_shape(scales, per_channel, 3));
    p->padded_depth = runs * p->run;
    const int64_t unpacked_bytes = nibbles ? (int64_t)p->lanes * p->padded_depth : 0;
    NPUC_REQUIRE(!nibbles || (p->lanes % 2 == 0 && unpacked_bytes <= scratch.bytes));
    p->x_shape = x->shape;
    p->y_shape = y.shape;
    p->x = x->data;
    p->x_end = p->x + x->size;
    p->weights = weights->data;
    p->scales = scales->data;
    p->y = y.data;
    p->unpacked = scratch.data;
    p->scratch = p->unpacked + unpacked_bytes;
    p->room = scratch.bytes - (int32_t)unpacked_bytes - NPUC_SLACK;
    p->vector = false;
    return NPUC_OK;
}

/* The block that starts at output `first`. */
static inline npuc_block npuc_block_at(const npuc_packed *p, int32_t first, bool nibbles)
{
    const int8_t *weights = p->weights + (first >> nibbles) * p->padded_depth;
    const int32_t *scales = p->scales + (3 + nibbles) * first, lanes = p->lanes, left = p->y_shape[3] - first;
    npuc_block block = {weights, scales, scales + lanes, scales + 2 * lanes, scales + 3 * lanes, first,
                        left < lanes ? left : lanes};
    return block;
}

/* Takes a zero point from each byte's low nibble. The top bits keep one byte from borrowing from the next. */
static inline void npuc_put_nibbles(int8_t *to, uint32_t nibbles, uint32_t zero_point, size_t count)
{
    const uint32_t each = 0x01010101u, tops = 0x80 * each;
    const uint32_t weights = (((nibbles & 0x0F * each) | tops) - zero_point * each) ^ tops;
    memcpy(to, &weights, count);
}

/* Low nibbles are for the first half of the lanes. High ones, which are signed, are for the second. */
static inline void npuc_unpack_by(const npuc_packed *p, const npuc_block *block, size_t count)
{
    const int32_t half = p->lanes / 2, run = p->run, depth = p->padded_depth;
    for (int32_t lane = 0; lane < half; lane++) {
        const uint32_t low = (uint32_t)block->zero_points[lane];
        const uint32_t high = (uint32_t)block->zero_points[half + lane] + 8;
        const int8_t *from = block->weights + lane * run;
        int8_t *to = p->unpacked + lane * run;
        for (int32_t done = 0; done < depth; done += run, from += half * run, to += 2 * half * run)
            for (int32_t i = 0; i < run; i += (int32_t)count) {
                uint32_t word = 0;
                memcpy(&word, from + i, count);
                npuc_put_nibbles(to + i, word, low, count);
                npuc_put_nibbles(to + half * run + i, word >> 4 ^ 0x08080808u, high, count);
            }
    }
}

/* Gives a block the int8 weights that its nibbles stand for. */
static inline void npuc_unpack(const npuc_packed *p, npuc_block *block)
{
    if (p->run % 4 == 0) npuc_unpack_by(p, block, 4);
    else npuc_unpack_by(p, block, 1);
    block->weights = p->unpacked;
}

/* Sums are unsigned so that those of a damaged program wrap. The compiler has shown that sound ones fit. */
static inline int8_t npuc_finish(const npuc_packed *p, const npuc_block *block, int32_t lane, uint32_t sum)
{
    const int32_t value = (int32_t)(sum + (uint32_t)block->biases[lane]);
    const int32_t shift = block->shifts[lane] & NPUC_MAX_SHIFT;
    return (int8_t)npuc_clamped(npuc_rescale(value, block->multipliers[lane], shift, NPUC_DOUBLE), &p->store);
}

#endif
