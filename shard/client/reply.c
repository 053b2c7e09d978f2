#include "shard/client/reply.h"

#include <inttypes.h>
#include <stdio.h>

static bool parse_head(const struct reply_head *head, struct client_rows *rows, struct error *err)
{
    *rows = (struct client_rows){.dtype = dtype_by_name(text_of(head->dtype))};
    bool ok = rows->dtype != NULL;
    for (struct text rest = text_of(head->shape), part; ok && text_split(&rest, ',', &part);)
        ok = rows->rank < TENSOR_RANK_MAX && text_to_u64(part, &rows->shape[rows->rank++]);
    return ok || error_set(err, ERROR_DAMAGED,
                           "it states the type '%s' and the shape '%s'; is this a nearshard node?",
                           head->dtype, head->shape);
}

static bool take_raw(struct buffer *body, struct client_rows *rows, struct error *err)
{
    uint64_t elements = 1;
    bool ok = true;
    for (size_t i = 0; ok && i < rows->rank; i++)
        ok = !__builtin_mul_overflow(elements, rows->shape[i], &elements);
    rows->data = (uint8_t *)body->data;
    return (ok && dtype_size(rows->dtype, elements, &rows->size) && rows->size == body->length) ||
           error_set(err, ERROR_DAMAGED, "its %zu bytes do not fit its type and shape",
                     body->length);
}

static bool check_rows(const struct client_lookup *lookup, const struct client_rows *rows,
                       struct error *err)
{
    bool is_pooled = lookup->options[CLIENT_POOL] != NULL;
    uint64_t count = !is_pooled ? lookup->count : lookup->bags.length ? lookup->bag_count : 1;
    if (rows->rank == 0 || rows->shape[0] != count)
        return error_set(err, ERROR_DAMAGED, "it has %" PRIu64 " rows instead of %" PRIu64,
                         rows->shape[0], count);
    const char *dtype = lookup->options[CLIENT_DTYPE];
    if (!dtype && is_pooled)
        dtype = "F32";
    if (dtype && !text_equals_nocase(text_of(dtype), text_of(rows->dtype->name)))
        return error_set(err, ERROR_DAMAGED, "its rows are %s instead of %s", rows->dtype->name,
                         dtype);
    for (size_t i = 0; i < rows->missing_count; i++)
        if (rows->missing[i] >= lookup->count)
            return error_set(err, ERROR_DAMAGED, "it lists a missing key that was not asked for");
    return true;
}

static bool take_tensors(const struct client_lookup *lookup, const struct tensor *tensor,
                         const struct tensor *missing, struct buffer *body,
                         struct client_rows *rows, struct error *err)
{
    if (!tensor || (!missing && client_lookup_lists_missing(lookup)))
        return error_set(err, ERROR_DAMAGED, "it lacks a tensor for %s", lookup->path.data);
    *rows = (struct client_rows){.dtype = tensor->dtype,
                                 .rank = tensor->rank,
                                 .data = (uint8_t *)body->data + tensor->offset,
                                 .size = tensor->size};
    for (size_t i = 0; i < tensor->rank; i++)
        rows->shape[i] = tensor->shape[i];
    if (!missing || missing->size == 0)
        return true;
    if (missing->dtype != dtype_by_name(TEXT("I64")) || missing->offset % sizeof(uint64_t) != 0)
        return error_set(err, ERROR_DAMAGED, "its list of missing keys is malformed");
    rows->missing = (const uint64_t *)(const void *)(body->data + missing->offset);
    rows->missing_count = missing->size / sizeof(uint64_t);
    return true;
}

static bool take_one(const struct tensor_file *file, struct buffer *body,
                     const struct client_lookup *lookup, struct client_rows *rows,
                     struct error *err)
{
    const struct tensor *missing = tensor_file_find(file, TEXT("missing"));
    const struct tensor *other = file->count == 2 ? &file->tensors[missing == file->tensors] : NULL;
    return take_tensors(lookup, other, missing, body, rows, err);
}

static bool take_numbered(const struct tensor_file *file, struct buffer *body, size_t number,
                          const struct client_lookup *lookup, struct client_rows *rows,
                          struct error *err)
{
    char name[40];
    snprintf(name, sizeof name, "%zu.missing", number);
    const struct tensor *tensor = tensor_file_find(file, (struct text){name, strcspn(name, ".")});
    return take_tensors(lookup, tensor, tensor_file_find(file, text_of(name)), body, rows, err);
}

static bool parse_file(enum reply_form form, struct buffer *body,
                       const struct client_lookup *const *lookups, size_t count,
                       struct client_rows *rows, struct error *err)
{
    struct tensor_file *file = NULL;
    uint64_t needed;
    if (tensor_file_parse(TEXT("reply.safetensors"), buffer_text(body), body->length, &file,
                          &needed, err) != PARSE_DONE)
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = form == REPLY_TABLES ? take_numbered(file, body, i, lookups[i], &rows[i], err)
                                  : take_one(file, body, lookups[i], &rows[i], err);
    tensor_file_free(file);
    return ok;
}

bool client_reply_parse(enum reply_form form, const struct reply_head *head, struct buffer *body,
                        const struct client_lookup *const *lookups, size_t count,
                        struct client_rows *rows, struct error *err)
{
    bool ok = form == REPLY_SHAPE ? parse_head(head, rows, err)
              : form == REPLY_RAW ? parse_head(head, rows, err) && take_raw(body, rows, err)
                                  : parse_file(form, body, lookups, count, rows, err);
    for (size_t i = 0; ok && form != REPLY_SHAPE && i < count; i++)
        ok = check_rows(lookups[i], &rows[i], err);
    return ok || error_wrap(err, "the reply is wrong");
}
