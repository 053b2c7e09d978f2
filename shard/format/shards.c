/* A model that lies in several files. */
#include "shard/format/parser.h"

#include <inttypes.h>

void tensor_file_shard_path(const struct tensor_file *head, struct text head_path, size_t shard,
                            struct buffer *out)
{
    const char *slash = memrchr(head_path.data, '/', head_path.length);
    if (slash)
        buffer_append(out, head_path.data, (size_t)(slash + 1 - head_path.data));
    buffer_append_text(out, head->shards[shard]);
}

const struct tensor *tensor_file_follow(const struct tensor_file *index, const struct tensor *entry,
                                        const struct tensor_file *shard, struct error *err)
{
    const struct tensor *tensor = tensor_file_find(shard, entry->name);
    if (!tensor)
        error_set(err, ERROR_DAMAGED, "the index puts tensor '%.*s' in %.*s, which lacks it",
                  NAME_ARGS(entry->name), NAME_ARGS(index->shards[entry->shard]));
    return tensor;
}

static const struct file_storage *storage_of(const struct tensor_file *file)
{
    return CONTAINER_OF(file, struct file_storage, file);
}

bool tensor_file_check_part(const struct tensor_file *head, size_t shard,
                            const struct tensor_file *part, struct error *err)
{
    const struct file_storage *stated = storage_of(part);
    if (stated->split_number == shard && stated->split_count == head->shard_count)
        return true;
    return error_set(err, ERROR_DAMAGED, "%.*s says that it is part %" PRIu64 " of %" PRIu64,
                     NAME_ARGS(head->shards[shard]), stated->split_number + 1,
                     max_u64(stated->split_count, 1));
}

static bool place(struct file_storage *model, const struct tensor *tensor, size_t shard,
                  struct error *err)
{
    struct tensor placed = *tensor;
    placed.shard = (uint32_t)shard;
    return storage_append(model, &placed, err) != NULL;
}

static bool join_index(struct file_storage *model, const struct tensor_file *index,
                       const struct tensor_file *const *shards, struct error *err)
{
    for (size_t i = 0; i < index->count; i++) {
        const struct tensor *entry = &index->tensors[i];
        const struct tensor *tensor = tensor_file_follow(index, entry, shards[entry->shard], err);
        if (!tensor || !place(model, tensor, entry->shard, err))
            return false;
    }
    return true;
}

static bool join_parts(struct file_storage *model, const struct tensor_file *head,
                       const struct tensor_file *const *parts, struct error *err)
{
    for (size_t shard = 0; shard < head->shard_count; shard++) {
        if (!tensor_file_check_part(head, shard, parts[shard], err))
            return false;
        for (size_t i = 0; i < parts[shard]->count; i++)
            if (!place(model, &parts[shard]->tensors[i], shard, err))
                return false;
    }
    uint64_t stated = storage_of(head)->split_tensors;
    if (stated != 0 && stated != model->file.count)
        return error_set(err, ERROR_DAMAGED,
                         "the parts hold %zu tensors, but split.tensors.count is %" PRIu64,
                         model->file.count, stated);
    return true;
}

struct tensor_file *tensor_file_join(const struct tensor_file *head,
                                     const struct tensor_file *const *shards, struct error *err)
{
    struct file_storage *model = storage_create(head->format, err);
    if (!model)
        return NULL;
    model->file.shards = head->shards;
    model->file.shard_count = head->shard_count;
    model->file.metadata = head->metadata;
    bool joined = head->format == FORMAT_INDEX ? join_index(model, head, shards, err)
                                               : join_parts(model, head, shards, err);
    if (joined && storage_finish(model, err))
        return &model->file;
    tensor_file_free(&model->file);
    return NULL;
}
