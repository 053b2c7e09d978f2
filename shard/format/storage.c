/* The memory behind a tensor_file, and look-up by name. */
#include "shard/format/parser.h"

#include <stdlib.h>

#define CHUNK_MIN 512
#define CHUNK_MAX (256 * KIB)

struct chunk {
    struct chunk *next;
    size_t used, capacity;
    uint64_t bytes[];
};

struct file_storage *storage_create(enum tensor_format format, struct error *err)
{
    struct file_storage *storage = calloc(1, sizeof *storage);
    if (!storage) {
        error_no_memory(err);
        return NULL;
    }
    storage->file =
        (struct tensor_file){.format = format, .metadata = TEXT("{}"), .memory = sizeof *storage};
    return storage;
}

void tensor_file_free(struct tensor_file *file)
{
    if (!file)
        return;
    struct file_storage *storage = CONTAINER_OF(file, struct file_storage, file);
    while (storage->chunks) {
        struct chunk *chunk = storage->chunks;
        storage->chunks = chunk->next;
        free(chunk);
    }
    free(storage->tensors);
    free(storage);
}

void *storage_alloc(struct file_storage *storage, size_t size, struct error *err)
{
    size = round_up(size, sizeof(uint64_t));
    struct chunk *chunk = storage->chunks;
    if (!chunk || chunk->capacity - chunk->used < size) {
        size_t usual = chunk ? min_u64(2 * chunk->capacity, CHUNK_MAX) : CHUNK_MIN;
        size_t capacity = max_u64(size, usual);
        chunk = malloc(sizeof *chunk + capacity);
        if (!chunk) {
            error_no_memory(err);
            return NULL;
        }
        *chunk = (struct chunk){.next = storage->chunks, .capacity = capacity};
        storage->chunks = chunk;
        storage->file.memory += sizeof *chunk + capacity;
    }
    chunk->used += size;
    return (char *)chunk->bytes + chunk->used - size;
}

bool storage_copy(struct file_storage *storage, struct text text, struct text *out,
                  struct error *err)
{
    char *copy = storage_alloc(storage, text.length + 1, err);
    if (!copy)
        return false;
    text_copy(text, copy, text.length + 1);
    *out = (struct text){copy, text.length};
    return true;
}

static bool resize(struct file_storage *storage, size_t capacity, struct error *err)
{
    struct tensor *tensors = realloc(storage->tensors, capacity * sizeof *tensors);
    if (!tensors)
        return error_no_memory(err);
    storage->file.memory -= storage->capacity * sizeof *tensors;
    storage->file.memory += capacity * sizeof *tensors;
    storage->file.tensors = storage->tensors = tensors;
    storage->capacity = capacity;
    return true;
}

struct tensor *storage_append(struct file_storage *storage, const struct tensor *tensor,
                              struct error *err)
{
    size_t count = storage->file.count;
    if (count == TENSOR_COUNT_MAX) {
        error_set(err, ERROR_DAMAGED, "there are more tensors than the limit of %d",
                  TENSOR_COUNT_MAX);
        return NULL;
    }
    if (count == storage->capacity && !resize(storage, max_u64(2 * count, 8), err))
        return NULL;
    storage->tensors[count] = *tensor;
    storage->file.count++;
    return &storage->tensors[count];
}

static bool check_name(struct text name, struct error *err)
{
    if (name.length > TENSOR_NAME_MAX)
        return error_set(err, ERROR_DAMAGED, "tensor name '%.*s...' is over the limit of %d bytes",
                         NAME_ARGS(name), TENSOR_NAME_MAX);
    for (size_t i = 0, length; i < name.length; i += length) {
        length = text_utf8_length((struct text){name.data + i, name.length - i});
        if (length == 0 || name.data[i] == '\0')
            return error_set(err, ERROR_DAMAGED,
                             "a tensor name has a NUL or invalid UTF-8 after '%.*s'",
                             NAME_ARGS(((struct text){name.data, i})));
    }
    return true;
}

struct tensor *storage_add(struct file_storage *storage, struct text name, struct error *err)
{
    struct tensor tensor = {0};
    if (!check_name(name, err) || !storage_copy(storage, name, &tensor.name, err))
        return NULL;
    return storage_append(storage, &tensor, err);
}

bool storage_describe(struct file_storage *storage, struct tensor *tensor,
                      const struct dtype *dtype, const uint64_t *shape, size_t rank,
                      struct error *err)
{
    /* Zeros are left out, so that no product of some of the lengths can overflow later. */
    uint64_t elements = 1;
    bool empty = false;
    for (size_t i = 0; i < rank; i++) {
        empty |= shape[i] == 0;
        if (__builtin_mul_overflow(elements, max_u64(shape[i], 1), &elements) ||
            elements > UINT64_MAX / 16)
            return error_set(err, ERROR_DAMAGED, "its shape has too many elements");
    }
    if (!dtype_size(dtype, empty ? 0 : elements, &tensor->size))
        return error_set(err, ERROR_DAMAGED, "its %s elements do not fill whole bytes",
                         dtype->name);
    uint64_t *copy = storage_alloc(storage, rank * sizeof *copy, err);
    if (!copy)
        return false;
    memcpy(copy, shape, rank * sizeof *copy);
    tensor->dtype = dtype;
    tensor->shape = copy;
    tensor->rank = (uint32_t)rank;
    return true;
}

static int compare_names(struct text a, struct text b)
{
    if (a.length != b.length)
        return compare_u64(a.length, b.length);
    return a.length == 0 ? 0 : memcmp(a.data, b.data, a.length);
}

static int compare_by_place(const void *left, const void *right)
{
    const struct tensor *a = left, *b = right;
    if (a->shard != b->shard)
        return compare_u64(a->shard, b->shard);
    if (a->offset != b->offset)
        return compare_u64(a->offset, b->offset);
    if (a->size != b->size)
        return compare_u64(a->size, b->size);
    return strcmp(a->name.data, b->name.data);
}

static int compare_by_name(const void *left, const void *right)
{
    const struct tensor *const *a = left, *const *b = right;
    return compare_names((*a)->name, (*b)->name);
}

bool storage_finish(struct file_storage *storage, struct error *err)
{
    size_t count = storage->file.count;
    if (count == 0)
        return true;
    const struct tensor **by_name = storage_alloc(storage, count * sizeof(void *), err);
    if (!by_name || !resize(storage, count, err))
        return false;
    qsort(storage->tensors, count, sizeof *storage->tensors, compare_by_place);
    for (size_t i = 0; i < count; i++)
        by_name[i] = &storage->tensors[i];
    qsort(by_name, count, sizeof(void *), compare_by_name);
    for (size_t i = 1; i < count; i++)
        if (text_equals(by_name[i - 1]->name, by_name[i]->name))
            return error_set(err, ERROR_DAMAGED, "tensor '%.*s' appears twice",
                             NAME_ARGS(by_name[i]->name));
    storage->by_name = by_name;
    return true;
}

const struct tensor *tensor_file_find(const struct tensor_file *file, struct text name)
{
    const struct file_storage *storage = CONTAINER_OF(file, struct file_storage, file);
    size_t low = 0, high = file->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        int order = compare_names(name, storage->by_name[middle]->name);
        if (order == 0)
            return storage->by_name[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}
