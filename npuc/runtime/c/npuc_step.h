/* What a kernel is given, and how it reads it. docs/reference/artifact.md describes the words. */
#ifndef NPUC_STEP_H
#define NPUC_STEP_H

#include <stdbool.h>

#include "npuc.h"

#define NPUC_REQUIRE(condition)                        \
    do {                                               \
        if (!(condition)) return NPUC_ERROR_MALFORMED; \
    } while (0)

/* Reading past the end, or a value that is out of bounds, sets `bad` and gives something harmless. */
typedef struct {
    const int32_t *at, *end;
    bool bad;
} npuc_words;

/* A dense tensor that lies wholly inside its memory, and has at least one element. */
typedef struct {
    void *data;
    const int32_t *shape;
    int32_t rank, size, bytes;
    npuc_type type;
    bool constant;
} npuc_buffer;

/* As in npuc/limits.py. */
#define NPUC_MAX_STEPS 4096
#define NPUC_MAX_ROUNDS (1 << 20)
#define NPUC_MAX_NESTING 16

/* A place among the steps. */
typedef struct {
    npuc_model *model;
    npuc_words words;
    /* The next step, and the end of the body that it is in. */
    int32_t index, end;
    /* How many branches and loops lie around it, and the product of those loops' limits. */
    int32_t depth, rounds;
    bool checking;
} npuc_cursor;

/* Buffers are in bounds, and outputs in the arena. A CPU step's outputs overlap no other buffer. */
typedef struct {
    const npuc_model *model;
    npuc_words inputs, outputs, attributes;
    int32_t input_count, output_count;
    /* While loading. The kernel checks all that its safety rests on, and leaves the arena alone. */
    bool checking;
    /* At the step after it. */
    npuc_cursor *cursor;
} npuc_step;

typedef npuc_status npuc_kernel(npuc_step *step);

/* For a branch or a loop: takes the next `count` steps, which run up to `limit` times. While loading it checks
 * them, and otherwise it either runs them once or passes over them. */
npuc_status npuc_walk_body(npuc_step *step, int32_t count, int32_t limit, bool run);

int32_t npuc_word(npuc_words *words);
/* A word from `low` to `high`. */
int32_t npuc_bounded(npuc_words *words, int32_t low, int32_t high);
/* Takes a count and that many words. */
const int32_t *npuc_list(npuc_words *words, int32_t *count);
void npuc_next_buffer(const npuc_model *model, npuc_words *words, npuc_buffer *buffer);
int32_t npuc_type_size(npuc_type type);

/* True if the step has exactly `count` inputs and one output, and all its attributes have been read. */
static inline bool npuc_operands(npuc_step *step, npuc_buffer *inputs, int32_t count, npuc_buffer *output)
{
    if (step->input_count != count || step->output_count < 1) return false;
    for (int32_t i = 0; i < count; i++) npuc_next_buffer(step->model, &step->inputs, &inputs[i]);
    npuc_next_buffer(step->model, &step->outputs, output);
    return !step->attributes.bad && step->attributes.at == step->attributes.end;
}

#endif
