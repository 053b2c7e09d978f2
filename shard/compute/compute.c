#include "base/macros.h"
#include "shard/compute/kernels.h"

/* Elements between two kernels: whole blocks of every type, and well within the L1 cache. */
#define STRETCH 1024

const struct kernels *kernels_best(void)
{
    const struct kernels *vector = kernels_vector();
    return vector ? vector : kernels_portable();
}

bool compute_check_source(const struct dtype *dtype, struct error *err)
{
    return dtype->codec != CODEC_NONE ||
           error_set(err, ERROR_INVALID,
                     "%s cannot be converted or pooled; F64, F32, F16, BF16, the F8 types, Q8_0, "
                     "Q4_0, Q4_K and Q6_K can",
                     dtype->name);
}

bool compute_target_by_name(struct text name, const struct dtype **dtype, struct error *err)
{
    static const char *const targets[] = {"F32", "F16", "BF16"};
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (text_equals_nocase(name, text_of(targets[i]))) {
            *dtype = dtype_by_name(text_of(targets[i]));
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "cannot convert to '%.*s'; use F32, F16 or BF16",
                     (int)min_u64(name.length, 40), name.data);
}

static kernel *widener(const struct kernels *kernels, const struct dtype *from)
{
    kernel *own = kernels->widen[from->codec];
    return own ? own : kernels_portable()->widen[from->codec];
}

static size_t size_of(const struct dtype *dtype, size_t elements)
{
    return elements / dtype->block_elements * dtype->block_bytes;
}

void compute_convert(const struct kernels *kernels, const struct dtype *from, const void *source,
                     const struct dtype *to, void *target, size_t elements)
{
    if (from == to) {
        memcpy(target, source, size_of(from, elements));
    } else if (to->codec == CODEC_F32) {
        widener(kernels, from)(source, target, elements);
    } else if (from->codec == CODEC_F32) {
        kernels->narrow[to->codec](source, target, elements);
    } else {
        _Alignas(32) uint8_t wide[STRETCH * sizeof(float)];
        kernel *widen = from->codec == CODEC_F64 ? kernel_f64_to_odd : widener(kernels, from);
        for (size_t done = 0; done < elements; done += STRETCH) {
            size_t count = min_u64(STRETCH, elements - done);
            widen((const uint8_t *)source + size_of(from, done), wide, count);
            kernels->narrow[to->codec](wide, (uint8_t *)target + size_of(to, done), count);
        }
    }
}

void compute_accumulate(const struct kernels *kernels, const struct dtype *from, const void *source,
                        float weight, void *sums, size_t elements)
{
    if (from->codec == CODEC_F32) {
        kernels->accumulate(source, weight, sums, elements);
        return;
    }
    _Alignas(32) uint8_t wide[STRETCH * sizeof(float)];
    kernel *widen = widener(kernels, from);
    for (size_t done = 0; done < elements; done += STRETCH) {
        size_t count = min_u64(STRETCH, elements - done);
        widen((const uint8_t *)source + size_of(from, done), wide, count);
        kernels->accumulate(wide, weight, (uint8_t *)sums + done * sizeof(float), count);
    }
}

void compute_divide(const struct kernels *kernels, void *sums, float divisor, size_t elements)
{
    kernels->divide(sums, divisor, elements);
}
