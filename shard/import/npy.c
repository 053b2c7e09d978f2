/* Reads a .npy file's rows, whose keys come from a list. */
#include "shard/import/importer.h"

bool npy_is_next(struct text start)
{
    return text_skip(&start, TEXT("\x93NUMPY"));
}

struct tensor_file *npy_read_header(struct bytes *bytes, struct error *err)
{
    struct tensor_file *file = NULL;
    for (uint64_t needed = 1;;) {
        struct text start;
        if (!bytes_peek(bytes, min_u64(needed, IMPORT_LINE_MAX), &start, err))
            return NULL;
        if (start.length < needed) {
            error_set(err, ERROR_INVALID, "the .npy header is cut short, or too long");
            return NULL;
        }
        /* A stream's size is unknown, so whether the array is whole shows only at its end. */
        enum parse_result result =
            tensor_file_parse(TEXT("input.npy"), start, INT64_MAX, &file, &needed, err);
        if (result == PARSE_DONE) {
            bytes_skip(bytes, file->tensors[0].offset);
            return file;
        }
        if (result == PARSE_FAILED) {
            err->kind = err->kind == ERROR_DAMAGED ? ERROR_INVALID : err->kind;
            return NULL;
        }
    }
}

static bool read_rows(struct importer *importer, const struct tensor *array)
{
    struct error *err = importer->err;
    if (array->rank != 2 || array->shape[1] == 0 || array->shape[1] > PACK_WIDTH_MAX)
        return error_set(err, ERROR_INVALID,
                         "the array must have two dimensions: rows, of 1 to %d values",
                         PACK_WIDTH_MAX);
    if (importer->width && importer->width != array->shape[1])
        return error_set(err, ERROR_INVALID,
                         "the rows have %" PRIu64 " values, but --width is %" PRIu64,
                         array->shape[1], importer->width);
    struct text key, ahead;
    struct pack_batch batch = {
        .count = 1, .keys = &key, .dtype = array->dtype, .width = array->shape[1]};
    size_t size = batch.width * array->dtype->block_bytes;
    for (uint64_t row = 0; row < array->shape[0]; row++) {
        if (!bytes_peek(&importer->bytes, size, &ahead, err))
            return false;
        if (ahead.length < size)
            return error_set(err, ERROR_INVALID,
                             "the file is cut short, after %" PRIu64 " of %" PRIu64 " rows", row,
                             array->shape[0]);
        batch.vectors = ahead.data;
        importer->rows++;
        if (!key_list_next(importer->keys, &key, &batch.lines, err) ||
            !doubts_see_row(importer, key, batch.lines ? *batch.lines : 0) ||
            !importer->options->take(importer->options->context, &batch, err))
            return false;
        bytes_skip(&importer->bytes, size);
    }
    return bytes_peek(&importer->bytes, 1, &ahead, err) &&
           (ahead.length == 0 ||
            error_set(err, ERROR_INVALID, "more follows the array; save one array in the file"));
}

bool import_npy(struct importer *importer)
{
    if (!importer->keys)
        return error_set(importer->err, ERROR_INVALID,
                         "a .npy file has no keys; give a list of them with --keys FILE");
    struct tensor_file *file = npy_read_header(&importer->bytes, importer->err);
    bool ok = file && read_rows(importer, &file->tensors[0]);
    tensor_file_free(file);
    return ok;
}
