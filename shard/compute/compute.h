/* Arithmetic on rows: conversion, dequantisation and pooling. No I/O. Any thread.
 *
 * Every value passes through F32, which holds those of the narrower types exactly. Rounding is to
 * the nearest, ties to even; what is too large becomes an infinity, and a NaN stays one. No pointer
 * need be aligned, and none may overlap another. */
#ifndef SHARD_COMPUTE_COMPUTE_H
#define SHARD_COMPUTE_COMPUTE_H

#include "base/error.h"
#include "shard/format/dtype.h"

/* A set of inner loops; static. All sets give the same bits, but for which NaN two NaNs make. */
struct kernels;

const struct kernels *kernels_portable(void);
/* AVX2 and F16C, or NULL on a processor without them. */
const struct kernels *kernels_vector(void);
const struct kernels *kernels_best(void);

/* Each fails with ERROR_INVALID, listing the types that can be read, or written. The functions
 * below are only for types that pass. */
bool compute_check_source(const struct dtype *dtype, struct error *err);
bool compute_target_by_name(struct text name, const struct dtype **dtype, struct error *err);

/* Here and below, `elements` fills whole blocks of `from`. Equal types, of any kind, are copied. */
void compute_convert(const struct kernels *kernels, const struct dtype *from, const void *source,
                     const struct dtype *to, void *target, size_t elements);

/* Adds weight * source to F32 sums. The product is rounded, and then the sum. */
void compute_accumulate(const struct kernels *kernels, const struct dtype *from, const void *source,
                        float weight, void *sums, size_t elements);
void compute_divide(const struct kernels *kernels, void *sums, float divisor, size_t elements);

#endif
