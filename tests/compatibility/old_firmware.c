/* Firmware that takes an update: it loads update.npu, and prints the outputs for each call in inputs.bin. */
#include <stdio.h>

#include "npuc.h"

#define ROOM (1 << 20)

static _Alignas(64) uint8_t artifact[ROOM], arena[ROOM], fast[ROOM];

int main(void)
{
    const npuc_memory memory = {arena, ARENA_BYTES, fast, FAST_BYTES};
    FILE *inputs = fopen(FOLDER "/inputs.bin", "rb");
    size_t size = fread(artifact, 1, ROOM, fopen(FOLDER "/update.npu", "rb"));
    npuc_model model;
    npuc_tensor tensor;
    npuc_status status = npuc_load(&model, artifact, size, &memory);
    while (!status) {
        for (int32_t i = 0; npuc_input(&model, i, &tensor) == NPUC_OK; i++)
            if (!fread(tensor.data, tensor.bytes, 1, inputs)) return NPUC_OK;
        status = npuc_invoke(&model);
        for (int32_t i = 0; npuc_output(&model, i, &tensor) == NPUC_OK; i++)
            for (size_t at = 0; at < tensor.bytes; at++) printf("%02x", ((uint8_t *)tensor.data)[at]);
    }
    return (int)status;
}
