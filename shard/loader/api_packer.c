/* The packer's public functions. */
#include <stdlib.h>

#include "base/cancel.h"
#include "shard/keys/packer.h"
#include "shard/loader/api_status.h"
#include "shard/loader/options.h"

struct nearshard_packer {
    struct pack_options options;
    char *tensor, *scratch;
    struct cancel cancel;
    struct packer *packer; /* NULL until it is open. */
    bool has_ended;
    struct pack_summary summary;
};

static bool goes_on(void *packer, double done)
{
    (void)done;
    return !((nearshard_packer *)packer)->cancel.requested;
}

nearshard_packer *nearshard_packer_new(void)
{
    nearshard_packer *packer = api_allocate(sizeof *packer);
    if (packer)
        packer->options = (struct pack_options){.progress = goes_on, .context = packer};
    return packer;
}

static bool find_dtype(const char *name, const struct dtype **dtype)
{
    const struct dtype *found = dtype_by_name(text_of(name));
    if (!found)
        return error_set(&last_error, ERROR_INVALID,
                         "there is no type '%s'; a table is F32, F16 or BF16", name);
    *dtype = found;
    return true;
}

static bool set_option(nearshard_packer *packer, const char *name, const char *value)
{
    struct pack_options *options = &packer->options;
    if (strcmp(name, "tensor") == 0)
        return option_text(&packer->tensor, value, &last_error);
    if (strcmp(name, "scratch") == 0)
        return option_text(&packer->scratch, value, &last_error);
    if (strcmp(name, "dtype") == 0)
        return find_dtype(value, &options->dtype);
    if (strcmp(name, "duplicates") == 0)
        return pack_duplicates_by_name(text_of(value), &options->duplicates, &last_error);
    if (strcmp(name, "memory") == 0)
        return option_number(name, value, PACK_MEMORY_MIN, TIB, &options->memory, &last_error);
    if (strcmp(name, "allow_nonfinite") != 0)
        return error_set(&last_error, ERROR_INVALID,
                         "there is no option '%s'; the options are tensor, dtype, duplicates, "
                         "allow_nonfinite, memory and scratch",
                         name);
    uint64_t allows = options->allow_nonfinite;
    bool ok = option_number(name, value, 0, 1, &allows, &last_error);
    options->allow_nonfinite = allows;
    return ok;
}

nearshard_status nearshard_packer_set(nearshard_packer *packer, const char *option,
                                      const char *value)
{
    return api_status(
        api_require(packer && option && value, "the packer, option or value is NULL") &&
        api_require(!packer->packer, "set options before opening the packer") &&
        set_option(packer, option, value));
}

/* A table that would be over a limit is the caller's to mend, and no damaged file. */
static nearshard_status pack_status(bool ok)
{
    return !ok && last_error.kind == ERROR_LIMIT ? NEARSHARD_INVALID : api_status(ok);
}

nearshard_status nearshard_packer_open(nearshard_packer *packer, const char *path)
{
    if (!api_require(packer && path, "the packer or path is NULL") ||
        !api_require(!packer->packer, "the packer is open already"))
        return api_failure();
    packer->options.tensor = packer->tensor;
    packer->options.scratch = packer->scratch;
    packer->packer = packer_open(path, &packer->options, &last_error);
    return pack_status(packer->packer);
}

static bool is_at_work(const nearshard_packer *packer)
{
    return api_require(packer && packer->packer, "the packer is not open") &&
           api_require(!packer->has_ended, "the packer has finished") &&
           cancel_check(&packer->cancel, &last_error);
}

nearshard_status nearshard_packer_add(nearshard_packer *packer, const char *const *keys,
                                      const size_t *lengths, size_t count, const void *vectors,
                                      const char *dtype, uint64_t width)
{
    struct pack_batch batch = {.count = count, .vectors = vectors, .width = width};
    if (!is_at_work(packer) ||
        !api_require(dtype && (count == 0 || (keys && vectors)),
                     "the keys, the vectors or their type is NULL") ||
        !find_dtype(dtype, &batch.dtype))
        return api_failure();
    struct text *texts = reallocarray(NULL, count + !count, sizeof *texts);
    if (!texts)
        return api_status(error_no_memory(&last_error));
    for (size_t i = 0; i < count; i++)
        texts[i] = lengths && keys[i] ? (struct text){keys[i], lengths[i]} : text_of(keys[i]);
    batch.keys = texts;
    bool ok = packer_add(packer->packer, &batch, &last_error);
    free(texts);
    return pack_status(ok);
}

nearshard_status nearshard_packer_finish(nearshard_packer *packer)
{
    if (!is_at_work(packer))
        return api_failure();
    packer->has_ended = true;
    return pack_status(packer_finish(packer->packer, &packer->summary, &last_error));
}

void nearshard_packer_counts(const nearshard_packer *packer, uint64_t *rows, uint64_t *dropped)
{
    if (rows)
        *rows = packer ? packer->summary.rows : 0;
    if (dropped)
        *dropped = packer ? packer->summary.dropped : 0;
}

void nearshard_packer_cancel(nearshard_packer *packer)
{
    if (packer)
        cancel_request(&packer->cancel);
}

void nearshard_packer_free(nearshard_packer *packer)
{
    if (!packer)
        return;
    packer_close(packer->packer);
    free(packer->tensor);
    free(packer->scratch);
    free(packer);
}
