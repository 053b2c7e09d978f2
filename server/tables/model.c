#include "server/tables/model.h"

#include <stdlib.h>

#include "base/checksum.h"

#define NAMES_SUGGESTED 3

static enum flow poll_head(struct model *model, struct error *err)
{
    if (!model->head)
        model->head =
            header_open(model->node, &model->target, model->target.path, &model->options, err);
    enum flow flow = model->head ? header_poll(model->head, err) : FLOW_ERROR;
    if (flow != FLOW_END || model->shards || header_file(model->head)->shard_count == 0)
        return flow;
    model->shards = calloc(header_file(model->head)->shard_count, sizeof(struct header *));
    if (!model->shards) {
        error_no_memory(err);
        return FLOW_ERROR;
    }
    model->shard_count = header_file(model->head)->shard_count;
    /* Opening it a second time could find another version. */
    if (header_file(model->head)->format == FORMAT_GGUF)
        model->shards[0] = model->head;
    return FLOW_END;
}

static bool open_shard(struct model *model, size_t shard, struct error *err)
{
    struct buffer path = {0};
    tensor_file_shard_path(header_file(model->head), model->target.path, shard, &path);
    if (path.failed)
        error_no_memory(err);
    else
        model->shards[shard] =
            header_open(model->node, &model->target, buffer_text(&path), &model->options, err);
    buffer_free(&path);
    return model->shards[shard] != NULL;
}

static enum flow poll_shard(struct model *model, size_t shard, struct error *err)
{
    bool is_open = model->shards[shard] || open_shard(model, shard, err);
    enum flow flow = is_open ? header_poll(model->shards[shard], err) : FLOW_ERROR;
    if (flow == FLOW_ERROR && err->kind != ERROR_DAMAGED) /* That names the file already. */
        error_wrap(err, "shard %s", header_file(model->head)->shards[shard].data);
    return flow;
}

/* While it waits, it moves the following shards along. Their failures show when their turn comes.
 */
static enum flow poll_next_shard(struct model *model, struct error *err)
{
    enum flow flow = poll_shard(model, model->scanned, err);
    size_t end = min_u64(model->scanned + MODEL_SHARDS_AT_ONCE, model->shard_count);
    struct error later;
    for (size_t shard = model->scanned + 1; flow == FLOW_WAIT && shard < end; shard++)
        poll_shard(model, shard, &later);
    return flow;
}

enum flow model_open_all(struct model *model, struct error *err)
{
    enum flow flow = poll_head(model, err);
    while (flow == FLOW_END && model->scanned < model->shard_count) {
        flow = poll_next_shard(model, err);
        model->scanned += flow == FLOW_END;
    }
    return flow;
}

static enum flow no_such_tensor(const struct model *model, struct text name, struct error *err)
{
    error_set(err, ERROR_NOT_FOUND, "there is no tensor '%.*s' in %.*s; /v1/tensors lists them",
              (int)min_u64(name.length, 200), name.data, TEXT_ARGS(model->target.path));
    return FLOW_ERROR;
}

static const struct tensor *only_candidate(const struct tensor_file *file)
{
    if (file->format == FORMAT_GGUF && file->shard_count > 0)
        return NULL;
    const struct tensor *candidate = NULL;
    for (size_t i = 0; i < file->count; i++) {
        if (file->count > 1 && (file->tensors[i].rank < 2 || key_index_owns(file->tensors[i].name)))
            continue;
        if (candidate)
            return NULL;
        candidate = &file->tensors[i];
    }
    return candidate;
}

static enum flow ask_for_name(const struct tensor_file *file, struct error *err)
{
    struct buffer names = {0};
    for (size_t i = 0; i < min_u64(file->count, NAMES_SUGGESTED); i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a file with a count has tensors. */
        const char *name = file->tensors[i].name.data;
        buffer_printf(&names, "%s'%.100s'", i == 0 ? ", such as " : " or ", name);
    }
    if (file->count == 0 && file->shard_count == 0)
        error_set(err, ERROR_NOT_FOUND, "the file holds no tensors");
    else
        error_set(err, ERROR_INVALID, "there are several tensors; choose one with tensor=NAME%.*s",
                  TEXT_ARGS(buffer_text(&names)));
    buffer_free(&names);
    return FLOW_ERROR;
}

static void close_shards_from(struct model *model, size_t first)
{
    for (size_t i = first; i < model->shard_count; i++) {
        if (model->shards[i] != model->head)
            header_close(model->shards[i]);
        model->shards[i] = NULL;
    }
}

/* Only each part's own header says what it holds. */
static enum flow search_parts(struct model *model, struct text name, struct located_tensor *out,
                              struct error *err)
{
    for (; model->scanned < model->shard_count; model->scanned++) {
        enum flow flow = poll_next_shard(model, err);
        if (flow != FLOW_END)
            return flow;
        out->holder = model->shards[model->scanned];
        const struct tensor_file *part = header_file(out->holder);
        if (!tensor_file_check_part(header_file(model->head), model->scanned, part, err))
            return FLOW_ERROR;
        out->tensor = tensor_file_find(part, name);
        if (out->tensor) {
            /* They are not polled again, and other requests may be waiting for their reading. */
            close_shards_from(model, model->scanned + 1);
            return FLOW_END;
        }
    }
    return no_such_tensor(model, name, err);
}

static enum flow follow_index(struct model *model, const struct tensor *entry,
                              struct located_tensor *out, struct error *err)
{
    enum flow flow = poll_shard(model, entry->shard, err);
    if (flow != FLOW_END)
        return flow;
    out->holder = model->shards[entry->shard];
    out->tensor =
        tensor_file_follow(header_file(model->head), entry, header_file(out->holder), err);
    return out->tensor ? FLOW_END : FLOW_ERROR;
}

enum flow model_find(struct model *model, struct text name, struct located_tensor *out,
                     struct error *err)
{
    enum flow flow = poll_head(model, err);
    if (flow != FLOW_END)
        return flow;
    const struct tensor_file *head = header_file(model->head);
    if (name.data && head->format == FORMAT_GGUF && head->shard_count > 0)
        return search_parts(model, name, out, err);
    const struct tensor *tensor = name.data ? tensor_file_find(head, name) : only_candidate(head);
    if (!tensor)
        return name.data ? no_such_tensor(model, name, err) : ask_for_name(head, err);
    if (head->format == FORMAT_INDEX)
        return follow_index(model, tensor, out, err);
    *out = (struct located_tensor){model->head, tensor};
    return FLOW_END;
}

/* A search through the parts of a split GGUF closes those that it does not need. */
bool model_can_share(struct text path)
{
    return !text_ends_with(path, TEXT(".gguf")) || !memmem(path.data, path.length, "-of-", 4);
}

struct read_options model_read_options(const struct model *model, enum priority priority)
{
    return (struct read_options){.wake = model->options.wake,
                                 .priority = priority,
                                 .reach = model->options.reach,
                                 .trace = model->options.trace};
}

bool model_key_index(const struct located_tensor *found, struct key_index *index, struct error *err)
{
    const struct tensor_file *file = header_file(found->holder);
    struct text path = version_path(header_version(found->holder));
    if (!key_index_present(file))
        return error_set(err, ERROR_INVALID,
                         "%.*s has no keys; ask for row positions with ids, or build a keyed table "
                         "with 'nearshard pack'",
                         TEXT_ARGS(path));
    if (!key_index_open(file, index, err))
        return error_wrap(err, "%.*s", TEXT_ARGS(path));
    return found->tensor == index->table ||
           error_set(err, ERROR_INVALID, "the keys name rows of tensor '%.200s', not of '%.200s'",
                     index->table->name.data, found->tensor->name.data);
}

void table_key_mix(struct key *key, const void *bytes, size_t length)
{
    XXH128_hash_t pair[] = {XXH3_128bits(key, sizeof *key), XXH3_128bits(bytes, length)};
    XXH128_canonical_t hash;
    XXH128_canonicalFromHash(&hash, XXH3_128bits(pair, sizeof pair));
    memcpy(key->bytes, hash.digest, sizeof key->bytes);
}

void model_close(struct model *model)
{
    close_shards_from(model, 0);
    free(model->shards);
    header_close(model->head);
    model->head = NULL;
    model->shards = NULL;
    model->shard_count = model->scanned = 0;
}
