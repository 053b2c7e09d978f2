#include "shard/keys/packer.h"

#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "shard/compute/compute.h"
#include "shard/format/json.h"
#include "shard/keys/index_build.h"
#include "shard/keys/layout.h"

/* The header is padded to a page, so the vectors can be written before it and start on one. */
#define HEADER_SIZE KEYS_PAGE
#define TENSOR_NAME_SIZE 256
#define KEY_SHOWN 80

struct packer {
    struct pack_options options;
    char path[PATH_MAX], folder[PATH_MAX], scratch[PATH_MAX], tensor[TENSOR_NAME_SIZE];
    struct spool *out;
    struct key_log keys;
    uint64_t width, row_size;
    const char *place_name; /* "line" or "row". */
    struct error failure;
};

bool pack_duplicates_by_name(struct text name, enum pack_duplicates *out, struct error *err)
{
    static const char *const names[] = {"error", "first", "last"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (text_equals(name, text_of(names[i]))) {
            *out = (enum pack_duplicates)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID, "'%.*s' is not error, first or last", TEXT_ARGS(name));
}

static bool is_utf8(struct text text)
{
    for (size_t at = 0, length; at < text.length; at += length) {
        length = (uint8_t)text.data[at] < 0x80
                     ? 1
                     : text_utf8_length((struct text){text.data + at, text.length - at});
        if (length == 0)
            return false;
    }
    return true;
}

static bool take_options(struct packer *packer, const char *path, struct error *err)
{
    struct pack_options *options = &packer->options;
    struct text tensor = text_of(options->tensor ? options->tensor : PACK_TENSOR_DEFAULT);
    if (tensor.length == 0 || !is_utf8(tensor) || key_index_owns(tensor) ||
        text_equals(tensor, TEXT("__metadata__")) ||
        !text_copy(tensor, packer->tensor, sizeof packer->tensor))
        return error_set(err, ERROR_INVALID,
                         "a tensor's name is 1 to %d bytes of UTF-8, and is neither __metadata__ "
                         "nor starts with " KEYS_PREFIX,
                         TENSOR_NAME_SIZE - 1);
    if (options->dtype &&
        !compute_target_by_name(text_of(options->dtype->name), &options->dtype, err))
        return false;
    if (!text_ends_with(text_of(path), TEXT(".safetensors")))
        return error_set(
            err, ERROR_INVALID,
            "the name '%.200s' must end in .safetensors, by which a node knows a table", path);
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s exists, and is not a regular file", path);
    char copy[PATH_MAX];
    if (!text_copy(text_of(path), packer->path, PATH_MAX) ||
        !text_copy(text_of(path), copy, PATH_MAX) ||
        !text_copy(text_of(dirname(copy)), packer->folder, PATH_MAX) ||
        !text_copy(text_of(options->scratch ? options->scratch : packer->folder), packer->scratch,
                   PATH_MAX))
        return error_set(err, ERROR_INVALID, "a path is longer than %d bytes", PATH_MAX - 1);
    options->tensor = packer->tensor;
    options->scratch = packer->scratch;
    options->memory =
        options->memory ? max_u64(options->memory, PACK_MEMORY_MIN) : PACK_MEMORY_DEFAULT;
    return true;
}

struct packer *packer_open(const char *path, const struct pack_options *options, struct error *err)
{
    struct packer *packer = calloc(1, sizeof *packer);
    if (!packer) {
        error_no_memory(err);
        return NULL;
    }
    packer->options = *options;
    if (take_options(packer, path, err) && (packer->out = spool_open(packer->folder, true, err)) &&
        (packer->keys.spool = spool_open(packer->scratch, false, err)) &&
        spool_seek(packer->out, HEADER_SIZE, err))
        return packer;
    packer_close(packer);
    return NULL;
}

void packer_close(struct packer *packer)
{
    if (!packer)
        return;
    spool_close(packer->keys.spool);
    spool_close(packer->out);
    free(packer);
}

/* The bits that are all set in a NaN or an infinity; 0 for a type that cannot be packed. */
static uint64_t exponent_mask(const struct dtype *dtype)
{
    switch (dtype->codec) {
    case CODEC_F64:
        return 0x7ff0000000000000;
    case CODEC_F32:
        return 0x7f800000;
    case CODEC_F16:
        return 0x7c00;
    case CODEC_BF16:
        return 0x7f80;
    default:
        return 0;
    }
}

static bool is_finite(const struct dtype *dtype, const uint8_t *numbers, size_t i)
{
    uint64_t mask = exponent_mask(dtype);
    return (field_get(numbers + i * dtype->block_bytes, dtype->block_bytes) & mask) != mask;
}

/* Eight bytes at a time: adding 1 to an exponent of all ones carries into the sign. */
static bool all_finite(const struct dtype *dtype, const uint8_t *numbers, size_t size)
{
    uint64_t lanes = dtype->block_bytes == 2 ? 0x0001000100010001 : 0x0000000100000001;
    uint64_t mask = exponent_mask(dtype), ones = (mask & -mask) * lanes, carries = 0;
    mask *= lanes;
    size_t at = 0;
    for (; at + 8 <= size; at += 8)
        carries |= (field_get(numbers + at, 8) & mask) + ones;
    carries |= (field_get(numbers + at, size - at) & mask) + ones;
    return (carries & ~mask) == 0;
}

static bool check_values(const struct packer *packer, const struct dtype *given_as,
                         const uint8_t *given, const uint8_t *stored, struct error *err)
{
    const struct dtype *dtype = packer->options.dtype;
    if (all_finite(dtype, stored, packer->row_size))
        return true;
    for (size_t i = 0; i < packer->width; i++) {
        if (is_finite(dtype, stored, i))
            continue;
        if (is_finite(given_as, given, i))
            return error_set(err, ERROR_INVALID, "value %zu is too large for %s", i + 1,
                             dtype->name);
        if (!packer->options.allow_nonfinite)
            return error_set(err, ERROR_INVALID,
                             "value %zu is NaN or infinite; mend it, or allow that with "
                             "--allow-nonfinite",
                             i + 1);
    }
    return true;
}

static bool check_key(struct text key, struct error *err)
{
    if (key.length == 0)
        return error_set(err, ERROR_INVALID, "the key is empty");
    if (key.length > KEY_LENGTH_MAX)
        return error_set(err, ERROR_LIMIT, "the key has %zu bytes, and the limit is %d", key.length,
                         KEY_LENGTH_MAX);
    return is_utf8(key) || error_set(err, ERROR_INVALID, "the key is not UTF-8");
}

static bool check_batch(struct packer *packer, const struct pack_batch *batch, struct error *err)
{
    if (!exponent_mask(batch->dtype))
        return error_set(err, ERROR_INVALID,
                         "vectors of %s cannot be packed; give F64, F32, F16 or BF16",
                         batch->dtype->name);
    if (batch->width == 0 || batch->width > PACK_WIDTH_MAX)
        return error_set(err, ERROR_LIMIT, "a vector has 1 to %d values, not %" PRIu64,
                         PACK_WIDTH_MAX, batch->width);
    if (packer->width == 0) {
        if (!packer->options.dtype)
            packer->options.dtype =
                batch->dtype->codec == CODEC_F64 ? dtype_by_name(TEXT("F32")) : batch->dtype;
        packer->width = batch->width;
        packer->row_size = batch->width * packer->options.dtype->block_bytes;
        packer->place_name = batch->lines ? "line" : "row";
    }
    if (batch->width != packer->width)
        return error_set(err, ERROR_INVALID,
                         "row %" PRIu64 " has %" PRIu64 " values, but those before have %" PRIu64,
                         packer->keys.count, batch->width, packer->width);
    if (batch->count > KEY_ROWS_MAX - packer->keys.count)
        return error_set(err, ERROR_LIMIT, "a table has at most %" PRIu32 " rows", KEY_ROWS_MAX);
    return true;
}

static bool add_rows(struct packer *packer, const struct pack_batch *batch, struct error *err)
{
    const struct kernels *kernels = kernels_best();
    const uint8_t *given = batch->vectors;
    for (size_t i = 0; i < batch->count; i++, given += batch->width * batch->dtype->block_bytes) {
        uint64_t place = batch->lines ? batch->lines[i] : packer->keys.count;
        uint8_t *stored = spool_extend(packer->out, packer->row_size, err);
        if (!stored)
            return false;
        compute_convert(kernels, batch->dtype, given, packer->options.dtype, stored, packer->width);
        if (!check_key(batch->keys[i], err) ||
            !check_values(packer, batch->dtype, given, stored, err))
            return error_wrap(err, "%s %" PRIu64, packer->place_name, place);
        if (!key_log_append(&packer->keys, batch->keys[i], place, err))
            return false;
    }
    return true;
}

bool packer_add(struct packer *packer, const struct pack_batch *batch, struct error *err)
{
    struct error *failure = &packer->failure;
    if (failure->kind == ERROR_NONE && (batch->count == 0 || (check_batch(packer, batch, failure) &&
                                                              add_rows(packer, batch, failure))))
        return true;
    *err = *failure;
    return false;
}

static bool refuse_duplicates(struct packer *packer, const struct index_build *build,
                              struct error *err)
{
    struct spool_reader reader;
    struct text key = {0};
    uint64_t places[2] = {0};
    bool ok = key_log_read(&packer->keys, &reader, err);
    for (uint64_t row = 0; ok && row <= build->first_duplicate[1]; row++)
        ok = key_log_next(&reader, &key, &places[row > build->first_duplicate[0]], err);
    if (ok)
        error_set(err, ERROR_INVALID,
                  "%s %" PRIu64 ": the key '%.*s' is also on %s %" PRIu64 " (%" PRIu64
                  " repeated in all); --duplicates first or last says which to keep",
                  packer->place_name, places[1], (int)min_u64(key.length, KEY_SHOWN), key.data,
                  packer->place_name, places[0], build->duplicates);
    spool_reader_free(&reader);
    return false;
}

/* In place, since the writing never overtakes the reading. */
static bool drop_rows(struct packer *packer, struct sorter *dropped, struct error *err)
{
    uint64_t count = packer->keys.count;
    struct spool_reader keys, vectors = {.spool = packer->out,
                                         .offset = HEADER_SIZE,
                                         .end = HEADER_SIZE + count * packer->row_size,
                                         .capacity = SPOOL_BUFFER};
    struct sort_record next;
    enum flow flow = FLOW_ERROR;
    bool ok = key_log_read(&packer->keys, &keys, err) && key_log_rewind(&packer->keys, err) &&
              spool_seek(packer->out, HEADER_SIZE, err) &&
              (flow = sorter_next(dropped, &next, err)) != FLOW_ERROR;
    for (uint64_t row = 0, place; ok && row < count; row++) {
        struct text key;
        const uint8_t *vector = spool_take(&vectors, packer->row_size, err);
        ok = vector && key_log_next(&keys, &key, &place, err) &&
             pack_report(&packer->options, row, 0, err);
        if (ok && flow == FLOW_DATA && next.order == row)
            ok = (flow = sorter_next(dropped, &next, err)) != FLOW_ERROR;
        else if (ok)
            ok = key_log_append(&packer->keys, key, place, err) &&
                 spool_append(packer->out, vector, packer->row_size, err);
    }
    spool_reader_free(&keys);
    spool_reader_free(&vectors);
    return ok;
}

/* Duplicates show only once the keys are sorted, so a table that has them is indexed twice. */
static bool write_index(struct packer *packer, struct index_build *build, struct error *err)
{
    *build = (struct index_build){
        .options = &packer->options, .keys = &packer->keys, .out = packer->out};
    if (packer->options.duplicates == PACK_DUPLICATES_ERROR)
        return index_build(build, err) &&
               (build->duplicates == 0 || refuse_duplicates(packer, build, err));
    build->dropped = sorter_open(packer->scratch, packer->options.memory / 4, err);
    bool ok = build->dropped && index_build(build, err) &&
              (build->duplicates == 0 ||
               (drop_rows(packer, build->dropped, err) && index_build(build, err)));
    sorter_close(build->dropped);
    return ok;
}

static void describe_tensor(struct buffer *out, const char *name, const char *dtype,
                            const uint64_t *shape, size_t rank, uint64_t start, uint64_t end)
{
    buffer_append_text(out, TEXT(","));
    json_write_string(out, text_of(name));
    buffer_printf(out, ":{\"dtype\":\"%s\",\"shape\":[", dtype);
    json_write_u64s(out, shape, rank);
    buffer_printf(out, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", start - HEADER_SIZE,
                  end - HEADER_SIZE);
}

static bool write_header(struct packer *packer, const struct index_build *build, uint64_t size,
                         struct error *err)
{
    uint64_t rows = packer->keys.count;
    struct buffer json = {0};
    buffer_printf(&json,
                  "{\"__metadata__\":{\"" KEYS_META_VERSION "\":\"%d\",\"" KEYS_META_SEED
                  "\":\"%" PRIu64 "\",\"" KEYS_META_HOMES "\":\"%" PRIu64 "\"}",
                  KEYS_VERSION, build->seed, build->home_count);
    describe_tensor(&json, packer->tensor, packer->options.dtype->name,
                    (uint64_t[]){rows, packer->width}, 2, HEADER_SIZE, build->text_offset);
    describe_tensor(&json, KEYS_TEXT, "U8", (uint64_t[]){build->starts_offset - build->text_offset},
                    1, build->text_offset, build->starts_offset);
    describe_tensor(&json, KEYS_STARTS, "U64", (uint64_t[]){rows + 1}, 1, build->starts_offset,
                    build->buckets_offset);
    describe_tensor(&json, KEYS_BUCKETS, "U8",
                    (uint64_t[]){build->bucket_count, build->bucket_size}, 2, build->buckets_offset,
                    size);
    buffer_append_text(&json, TEXT("}"));

    uint8_t *header = NULL;
    if (json.failed)
        error_no_memory(err);
    else if (spool_seek(packer->out, 0, err))
        header = spool_extend(packer->out, HEADER_SIZE, err);
    if (header) {
        memset(header, ' ', HEADER_SIZE);
        field_put(header, sizeof(uint64_t), HEADER_SIZE - sizeof(uint64_t));
        memcpy(header + sizeof(uint64_t), json.data, json.length);
    }
    buffer_free(&json);
    return header != NULL;
}

static bool finish(struct packer *packer, struct pack_summary *summary, struct error *err)
{
    uint64_t given = packer->keys.count;
    if (given == 0)
        return error_set(err, ERROR_INVALID, "there are no rows, so no table was written");
    struct index_build build;
    if (!write_index(packer, &build, err))
        return false;
    uint64_t size = spool_position(packer->out);
    *summary = (struct pack_summary){.rows = packer->keys.count,
                                     .width = packer->width,
                                     .dtype = packer->options.dtype,
                                     .dropped = given - packer->keys.count,
                                     .size = size,
                                     .index_size = size - build.text_offset};
    return write_header(packer, &build, size, err) && pack_report(&packer->options, 0, 1, err) &&
           spool_publish(packer->out, size, packer->path, err);
}

bool packer_finish(struct packer *packer, struct pack_summary *summary, struct error *err)
{
    struct error *failure = &packer->failure;
    if (failure->kind != ERROR_NONE || !finish(packer, summary, failure)) {
        *err = *failure;
        return false;
    }
    error_set(failure, ERROR_INVALID, "the table is finished already");
    return true;
}
