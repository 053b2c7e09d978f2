#include "server/tables/listing.h"

#include <stdlib.h>

#include "shard/format/json.h"

/* What listing a tensor takes beyond the memory of its parsed entry and its file's name. */
#define ENTRY_OVERHEAD 100

struct listing {
    struct offload offload;
    size_t count;
    /* The head, then the shards. The versions keep the files alive. */
    const struct tensor_file **files;
    struct version *versions[];
};

static void write_tensor(struct buffer *out, const struct tensor *tensor, struct text file)
{
    buffer_append_text(out, TEXT("{\"name\":"));
    json_write_string(out, tensor->name);
    buffer_append_text(out, TEXT(",\"dtype\":"));
    json_write_string(out, text_of(tensor->dtype->name));
    buffer_append_text(out, TEXT(",\"shape\":["));
    json_write_u64s(out, tensor->shape, tensor->rank);
    buffer_append_text(out, TEXT("],\"file\":"));
    json_write_string(out, file);
    buffer_append_text(out, TEXT(",\"offset\":"));
    buffer_append_u64(out, tensor->offset);
    buffer_append_text(out, TEXT(",\"size\":"));
    buffer_append_u64(out, tensor->size);
    buffer_append_text(out, TEXT("}"));
}

static struct text file_name(const struct version *version)
{
    const char *path = version_path(version).data, *slash = strrchr(path, '/');
    return text_of(slash ? slash + 1 : path);
}

static bool write_model(const struct tensor_file *model, struct text own_name, struct buffer *out,
                        struct error *err)
{
    buffer_append_text(out, TEXT("{\"tensors\":["));
    for (size_t i = 0; i < model->count && out->length <= LISTING_SIZE_MAX; i++) {
        const struct tensor *tensor = &model->tensors[i];
        buffer_append_text(out, i == 0 ? TEXT("\n") : TEXT(",\n"));
        write_tensor(out, tensor, model->shard_count ? model->shards[tensor->shard] : own_name);
    }
    buffer_append_text(out, TEXT("\n],\"metadata\":"));
    buffer_append_text(out, model->metadata);
    buffer_append_text(out, TEXT("}\n"));
    return out->length <= LISTING_SIZE_MAX ||
           error_set(err, ERROR_LIMIT, "the listing is over the limit of %d MiB",
                     (int)(LISTING_SIZE_MAX / MIB));
}

static bool produce(struct offload *offload, struct buffer *out, struct error *err)
{
    struct listing *listing = CONTAINER_OF(offload, struct listing, offload);
    struct text own_name = file_name(listing->versions[0]);
    if (listing->count == 1)
        return write_model(listing->files[0], own_name, out, err);
    struct tensor_file *model = tensor_file_join(listing->files[0], listing->files + 1, err);
    bool ok = model && write_model(model, own_name, out, err);
    tensor_file_free(model);
    return ok;
}

static void destroy(struct offload *offload)
{
    struct listing *listing = CONTAINER_OF(offload, struct listing, offload);
    for (size_t i = 0; i < listing->count; i++)
        version_release(listing->versions[i]);
    free(listing->files);
    free(listing);
}

struct offload *listing_start(const struct model *model, struct error *err)
{
    size_t count = 1 + model->shard_count;
    struct listing *listing = calloc(1, sizeof *listing + count * sizeof(struct version *));
    const struct tensor_file **files = calloc(count, sizeof(struct tensor_file *));
    if (!listing || !files) {
        free(listing);
        free(files);
        error_no_memory(err);
        return NULL;
    }
    listing->offload.produce = produce;
    listing->offload.destroy = destroy;
    listing->count = count;
    listing->files = files;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        const struct header *header = i == 0 ? model->head : model->shards[i - 1];
        listing->versions[i] = version_retain(header_version(header));
        files[i] = header_file(header);
        uint64_t entry = ENTRY_OVERHEAD + file_name(listing->versions[i]).length;
        size += files[i]->format == FORMAT_INDEX ? files[i]->metadata.length
                                                 : files[i]->count * entry + files[i]->memory;
    }
    offload_start(&listing->offload, model->node, model->options.wake, size, PRIORITY_BULK);
    return &listing->offload;
}

struct key listing_key(const struct model *model)
{
    struct key key = *version_key(header_version(model->head));
    for (size_t i = 0; i < model->shard_count; i++)
        table_key_mix(&key, version_key(header_version(model->shards[i])), sizeof key);
    return key;
}
