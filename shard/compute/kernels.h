/* What the sets of kernels share. Only for this folder. */
#ifndef SHARD_COMPUTE_KERNELS_H
#define SHARD_COMPUTE_KERNELS_H

#include <string.h>

#include "shard/compute/compute.h"

/* A fused multiply-add would round differently on each processor. GCC makes none in ISO C. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

/* A fused multiply-add rounds once, so the sets would disagree. GCC fuses none under -std=c17. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

/* Turns `count` elements into F32, or from it. */
typedef void kernel(const uint8_t *restrict from, uint8_t *restrict to, size_t count);

struct kernels {
    /* Where a set has none, the portable one serves. F32 needs none. */
    kernel *widen[CODEC_COUNT], *narrow[CODEC_COUNT];
    void (*accumulate)(const uint8_t *restrict from, float weight, uint8_t *restrict sums,
                       size_t count);
    void (*divide)(uint8_t *sums, float divisor, size_t count);
};

/* F64 to F32 with any lost bits left in the last place, so that rounding again is exact. */
kernel kernel_f64_to_odd;

/* A block of Q4_K is two F16 factors, 12 bytes with a 6-bit scale and minimum for each group of 32
 * values, and then the values. */
static inline void q4_k_group(const uint8_t *block, size_t group, int *scale, int *minimum)
{
    const uint8_t *packed = block + 4;
    if (group < 4) {
        *scale = packed[group] & 63;
        *minimum = packed[group + 4] & 63;
    } else {
        *scale = (packed[group + 4] & 15) | (packed[group - 4] >> 6) << 4;
        *minimum = packed[group + 4] >> 4 | (packed[group] >> 6) << 4;
    }
}

static inline uint16_t bits16_at(const uint8_t *at)
{
    uint16_t bits;
    memcpy(&bits, at, sizeof bits);
    return bits;
}

#endif
