#include "server/tables/rows_json.h"

#include <inttypes.h>
#include <stdlib.h>

#include "config/settings.h"

#define NUMBER_SIZE 16 /* Roughly. */

struct work {
    struct offload offload;
    struct array_layout arrays[2];
    size_t count;
    struct span bytes;
    uint64_t limit;
};

bool rows_too_large(const char *what, uint64_t limit, struct error *err)
{
    return error_set(err, ERROR_LIMIT,
                     "%s would be over the limit of %" PRIu64
                     " bytes; ask for fewer rows, or raise --max-reply-size",
                     what, limit);
}

static bool write_json(struct offload *offload, struct buffer *out, struct error *err)
{
    struct work *work = CONTAINER_OF(offload, struct work, offload);
    return encode_json(out, work->arrays, work->count, work->bytes.data, work->limit) ||
           rows_too_large("the reply", work->limit, err);
}

/* An empty dimension still takes brackets. */
static uint64_t estimate(const struct array_layout *array, uint64_t limit)
{
    uint64_t size = NUMBER_SIZE;
    for (size_t i = 0; i < array->rank && array->shape[i] > 0; i++)
        if (__builtin_mul_overflow(size, array->shape[i], &size))
            return limit;
    return min_u64(size, limit);
}

static void free_work(struct offload *offload)
{
    struct work *work = CONTAINER_OF(offload, struct work, offload);
    ref_release(work->bytes.owner);
    free(work);
}

struct offload *rows_json_start(struct node *node, struct wake wake,
                                const struct array_layout *arrays, size_t count, struct span bytes,
                                struct error *err)
{
    struct work *work = malloc(sizeof *work);
    if (!work) {
        error_no_memory(err);
        return NULL;
    }
    ref_retain(bytes.owner);
    *work = (struct work){.offload = {.produce = write_json, .destroy = free_work},
                          .count = count,
                          .bytes = bytes,
                          .limit = node->settings->max_reply_size};
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        work->arrays[i] = arrays[i];
        size += estimate(&arrays[i], work->limit);
    }
    offload_start(&work->offload, node, wake, size, PRIORITY_URGENT);
    return &work->offload;
}
