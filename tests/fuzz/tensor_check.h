/* What holds for a parsed tensor file of any format. */
#ifndef TESTS_FUZZ_TENSOR_CHECK_H
#define TESTS_FUZZ_TENSOR_CHECK_H

#include "base/json_scan.h"
#include "shard/format/tensor_file.h"
#include "tests/fuzz/target.h"

static inline void check_tensor(const struct tensor *tensor, uint64_t file_size)
{
    REQUIRE(tensor->rank <= TENSOR_RANK_MAX);
    REQUIRE(tensor->offset <= file_size && tensor->size <= file_size - tensor->offset);
    uint64_t elements = 1, size;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        elements *= tensor->shape[i];
        observe_number(tensor->shape[i]);
    }
    REQUIRE(dtype_size(tensor->dtype, elements, &size) && size == tensor->size);
    observe(text_of(tensor->dtype->name));
    observe_number(tensor->offset);
}

static inline void check_file(const struct tensor_file *file, uint64_t size)
{
    for (size_t i = 0; i < file->count; i++) {
        const struct tensor *tensor = &file->tensors[i];
        REQUIRE(strlen(tensor->name.data) == tensor->name.length);
        REQUIRE(tensor_file_find(file, tensor->name) == tensor);
        observe(tensor->name);
        observe_number(tensor->shard);
        if (file->format == FORMAT_INDEX)
            REQUIRE(tensor->shard < file->shard_count);
        else
            check_tensor(tensor, size);
    }
    for (size_t i = 0; i < file->shard_count; i++) {
        observe(file->shards[i]);
        for (struct text rest = file->shards[i], part; text_split(&rest, '/', &part);)
            REQUIRE(part.length > 0 && !text_equals(part, TEXT(".")) &&
                    !text_equals(part, TEXT("..")));
    }
    struct error err;
    struct json_scan scan;
    json_scan_open(&scan, file->metadata, ERROR_DAMAGED, &err);
    REQUIRE(json_scan_peek(&scan) == '{');
    json_scan_skip(&scan, 2 * TENSOR_NESTING_MAX);
    REQUIRE(json_scan_close(&scan) || memory_is_short());
    observe(file->metadata);
}

/* The input is a number, of the bytes that the file has beyond the rest of the input, and that
 * rest. It is fed as a reader would: only as much as the parser asks for. */
static inline bool parse_tensor_file(struct text path, struct text input)
{
    struct decoder in = {input, false};
    uint64_t size = decode_u64(&in) % (UINT64_MAX / 2) + in.rest.length, needed = 0;
    struct tensor_file *file = NULL;
    struct error err = {0};
    for (enum parse_result result = PARSE_MORE; result != PARSE_DONE;) {
        struct text start = {in.rest.data, min_u64(needed, in.rest.length)};
        result = tensor_file_parse(path, start, size, &file, &needed, &err);
        if (result == PARSE_FAILED)
            return refused(&err);
        REQUIRE(result == PARSE_DONE || (needed > start.length && needed <= size));
        if (result == PARSE_MORE && start.length == in.rest.length)
            return false;
    }
    check_file(file, size);
    tensor_file_free(file);
    return true;
}

#endif
