/* Stops the program at an input that would send the NPU's DMA astray. See primitives/indexed.py. */
#include "npuc_step.h"

npuc_status npuc_kernel_check_indices(npuc_step *step)
{
    npuc_buffer in;
    int32_t count, high_count;
    const int32_t *lows = npuc_list(&step->attributes, &count);
    const int32_t *highs = npuc_list(&step->attributes, &high_count);
    NPUC_REQUIRE(!step->attributes.bad && step->attributes.at == step->attributes.end);
    NPUC_REQUIRE(step->input_count == 1 && !step->output_count);
    npuc_next_buffer(step->model, &step->inputs, &in);
    NPUC_REQUIRE(in.type == NPUC_INT32 && count == high_count && (count == 1 || count == in.size));
    if (step->checking) return NPUC_OK;

    const int32_t *values = in.data;
    for (int32_t i = 0; i < in.size; i++)
        if (values[i] < lows[i % count] || values[i] > highs[i % count]) return NPUC_ERROR_INDEX;
    return NPUC_OK;
}
