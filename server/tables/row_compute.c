#include "server/tables/row_compute.h"

#include <stdlib.h>

#include "shard/compute/compute.h"

#define WAVE_BYTES (4 * MIB)
#define WAVE_ROWS 16384
/* So many take the vector kernels about as long as a change of threads would. */
#define ELEMENTS_ON_LOOP (256 * KIB)

/* What a row is to its bag. */
struct term {
    float weight;
    uint32_t bag;
    uint32_t ends_bag_of; /* The bag's size if this is its last row, or else 0. */
};

/* A compute thread may outlast the request. It reads only this, and what `memory` and `owner` hold,
 * and the loop leaves all that alone meanwhile. */
struct row_compute {
    struct span memory; /* Holds this, and the three arrays. */
    struct ref *owner;
    uint8_t *into;
    struct row_conversion conversion;
    const struct dtype *f32;
    enum pooling pooling;
    size_t row_elements, result_row_size, capacity;
    size_t first, count; /* The wave, among the look-up's rows. */
    struct term *terms;
    float *sums; /* Of the bag under way, which may span waves. */
    uint8_t *rows;

    /* Only for the loop. */
    struct node *node;
    struct wake wake;
    const struct lookup_spec *spec;
    size_t bag;
    struct offload *offload;
};

struct wave_work {
    struct offload offload;
    struct row_compute *compute;
};

struct row_compute *row_compute_open(struct node *node, struct wake wake,
                                     const struct lookup_spec *spec,
                                     const struct row_conversion *conversion, uint8_t *into,
                                     struct ref *owner, struct error *err)
{
    const struct dtype *from = conversion->from;
    size_t elements = conversion->row_size / from->block_bytes * from->block_elements;
    size_t capacity =
        min_u64(min_u64(spec->count, WAVE_ROWS), max_u64(WAVE_BYTES / conversion->row_size, 1));
    size_t term_count = spec->pooling ? capacity : 0, sum_count = spec->pooling ? elements : 0;
    size_t size = sizeof(struct row_compute) + term_count * sizeof(struct term) +
                  sum_count * sizeof(float) + capacity * conversion->row_size;
    struct span memory;
    struct row_compute *compute = (void *)cache_alloc_span(node->cache, size, &memory, err);
    if (!compute)
        return NULL;
    ref_retain(owner);
    *compute = (struct row_compute){.memory = memory,
                                    .owner = owner,
                                    .conversion = *conversion,
                                    .f32 = dtype_by_name(TEXT("F32")),
                                    .pooling = spec->pooling,
                                    .row_elements = elements,
                                    .result_row_size = elements * conversion->to->block_bytes,
                                    .capacity = capacity,
                                    .terms = (void *)(compute + 1),
                                    .node = node,
                                    .wake = wake,
                                    .spec = spec};
    compute->into = into;
    compute->sums = (void *)(compute->terms + term_count);
    compute->rows = (void *)(compute->sums + sum_count);
    memset(compute->sums, 0, sum_count * sizeof(float));
    return compute;
}

static void pool_wave(const struct row_compute *compute, const struct kernels *kernels)
{
    const struct row_conversion *conversion = &compute->conversion;
    size_t elements = compute->row_elements;
    for (size_t i = 0; i < compute->count; i++) {
        const struct term *term = &compute->terms[i];
        compute_accumulate(kernels, conversion->from, compute->rows + i * conversion->row_size,
                           term->weight, compute->sums, elements);
        if (!term->ends_bag_of)
            continue;
        if (compute->pooling == POOLING_MEAN)
            compute_divide(kernels, compute->sums, (float)term->ends_bag_of, elements);
        compute_convert(kernels, compute->f32, compute->sums, conversion->to,
                        compute->into + term->bag * compute->result_row_size, elements);
        memset(compute->sums, 0, elements * sizeof(float));
    }
}

static void run_wave(const struct row_compute *compute)
{
    if (compute->pooling)
        pool_wave(compute, kernels_best());
    else
        compute_convert(kernels_best(), compute->conversion.from, compute->rows,
                        compute->conversion.to,
                        compute->into + compute->first * compute->result_row_size,
                        compute->count * compute->row_elements);
}

static bool run_work(struct offload *offload, struct buffer *out, struct error *err)
{
    (void)out;
    (void)err;
    run_wave(CONTAINER_OF(offload, struct wave_work, offload)->compute);
    return true;
}

static void release(struct row_compute *compute)
{
    ref_release(compute->owner);
    ref_release(compute->memory.owner);
}

static void free_work(struct offload *offload)
{
    struct wave_work *work = CONTAINER_OF(offload, struct wave_work, offload);
    release(work->compute);
    free(work);
}

static size_t bag_end(const struct lookup_spec *spec, size_t bag)
{
    return bag + 1 < spec->bag_count ? spec->offsets[bag + 1] : spec->count;
}

static void write_terms(struct row_compute *compute)
{
    const struct lookup_spec *spec = compute->spec;
    for (size_t i = 0, at = compute->first; i < compute->count; i++, at++) {
        while (bag_end(spec, compute->bag) <= at)
            compute->bag++;
        size_t end = bag_end(spec, compute->bag);
        compute->terms[i] = (struct term){
            .weight = spec->weights ? spec->weights[at] : 1,
            .bag = (uint32_t)compute->bag,
            .ends_bag_of = at + 1 == end ? (uint32_t)(end - spec->offsets[compute->bag]) : 0};
    }
}

uint8_t *row_compute_room(struct row_compute *compute, size_t *count)
{
    *count = min_u64(*count, compute->capacity);
    return compute->rows;
}

bool row_compute_feed(struct row_compute *compute, size_t count, struct error *err)
{
    compute->first += compute->count;
    compute->count = count;
    if (compute->pooling)
        write_terms(compute);
    if (count * compute->row_elements <= ELEMENTS_ON_LOOP) {
        run_wave(compute);
        return true;
    }
    struct wave_work *work = malloc(sizeof *work);
    if (!work)
        return error_no_memory(err);
    *work = (struct wave_work){{.produce = run_work, .destroy = free_work}, compute};
    ref_retain(compute->owner);
    ref_retain(compute->memory.owner);
    compute->offload = &work->offload;
    offload_submit(compute->offload, compute->node, compute->wake, PRIORITY_URGENT);
    return true;
}

enum flow row_compute_poll(struct row_compute *compute, struct error *err)
{
    struct span nothing;
    enum flow flow = compute->offload ? offload_poll(compute->offload, &nothing, err) : FLOW_END;
    if (flow == FLOW_END) {
        offload_close(compute->offload);
        compute->offload = NULL;
    }
    return flow;
}

void row_compute_close(struct row_compute *compute)
{
    if (!compute)
        return;
    offload_close(compute->offload);
    release(compute);
}
