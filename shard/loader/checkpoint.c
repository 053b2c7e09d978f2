#include "shard/loader/checkpoint.h"

#include <stdlib.h>

/* Where a folder cannot be listed or holds several models, the first of these that exists wins. */
static const char *const usual_names[] = {
    "model.safetensors.index.json",
    "model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "consolidated.safetensors.index.json",
    "consolidated.safetensors",
    "adapter_model.safetensors",
    "model.gguf",
};

struct tensor_file *checkpoint_read_header(struct source_file *file, const struct cancel *cancel,
                                           struct error *err)
{
    struct tensor_file *header = NULL;
    struct buffer start = {0};
    enum parse_result result;
    uint64_t needed;
    while ((result = tensor_file_parse(text_of(file->name), buffer_text(&start), file->size,
                                       &header, &needed, err)) == PARSE_MORE) {
        size_t have = start.length;
        char *room = buffer_extend(&start, needed - have);
        if (!room)
            error_no_memory(err);
        if (!room || !source_read(file, have, needed - have, room, cancel, err))
            break;
    }
    buffer_free(&start);
    if (result == PARSE_FAILED)
        source_blame(file, err);
    return result == PARSE_DONE ? header : NULL;
}

static bool open_shard(void *context, size_t number, const struct cancel *cancel, struct error *err)
{
    struct checkpoint *model = context;
    struct checkpoint_file *shard = &model->shards[number];
    const struct checkpoint_file *head = &model->head;
    struct buffer name = {0};
    tensor_file_shard_path(head->header, text_of(head->file->name), number, &name);
    bool ok = !name.failed || error_no_memory(err);
    if (ok && strcmp(name.data, head->file->name) == 0)
        *shard = *head;
    else
        ok = ok && (shard->file = source_open(model->source, name.data, cancel, err)) &&
             (shard->header = checkpoint_read_header(shard->file, cancel, err));
    buffer_free(&name);
    return ok;
}

static bool join_shards(struct checkpoint *model, struct error *err)
{
    const struct tensor_file **headers = calloc(model->shard_count, sizeof(struct tensor_file *));
    if (!headers)
        return error_no_memory(err);
    for (size_t i = 0; i < model->shard_count; i++)
        headers[i] = model->shards[i].header;
    model->table = model->joined = tensor_file_join(model->head.header, headers, err);
    free(headers);
    return model->joined || source_blame(model->head.file, err);
}

static bool read_headers(struct checkpoint *model, const struct cancel *cancel, struct error *err)
{
    if (!(model->head.header = checkpoint_read_header(model->head.file, cancel, err)))
        return false;
    size_t count = model->head.header->shard_count;
    if (count == 0) {
        model->table = model->head.header;
        return true;
    }
    if (!(model->shards = calloc(count, sizeof *model->shards)))
        return error_no_memory(err);
    model->shard_count = count;
    return source_in_parallel(model->source, count, open_shard, model, cancel, err) &&
           join_shards(model, err);
}

bool checkpoint_format_of(const char *name, enum tensor_format *format)
{
    struct error ignored;
    return tensor_format_of(text_of(name), format, &ignored) &&
           (*format != FORMAT_INDEX || strstr(name, ".safetensors.index."));
}

/* Whether a name ends like "-00002-of-00003.gguf", with a number other than 1. */
static bool is_later_gguf_part(const char *name)
{
    size_t length = strlen(name);
    size_t tail = strlen("-00002-of-00003.gguf");
    return length >= tail && strncmp(name + length - tail + 6, "-of-", 4) == 0 &&
           strncmp(name + length - tail, "-00001", 6) != 0;
}

static bool is_head(const char *name, enum tensor_format wanted)
{
    enum tensor_format format;
    return checkpoint_format_of(name, &format) && format == wanted &&
           (format != FORMAT_GGUF || !is_later_gguf_part(name));
}

/* Leaves *found NULL if there is none. */
static bool pick_only_head(const struct name_list *list, const char **found, struct error *err)
{
    static const enum tensor_format preferred[] = {FORMAT_INDEX, FORMAT_SAFETENSORS, FORMAT_GGUF,
                                                   FORMAT_NPY};
    for (size_t f = 0; f < COUNT_OF(preferred) && !*found; f++) {
        for (size_t i = 0; i < list->count; i++) {
            if (!is_head(list->names[i], preferred[f]))
                continue;
            if (*found)
                return error_set(err, ERROR_INVALID,
                                 "the folder holds both %s and %s, and no index; name one file",
                                 *found, list->names[i]);
            *found = list->names[i];
        }
    }
    return true;
}

static struct source_file *find_by_listing(struct loader_source *source,
                                           const struct cancel *cancel, struct error *err)
{
    struct name_list list = {0};
    const char *found = NULL;
    bool ok = source->ops->list(source, false, cancel, &list, err);
    name_list_sort(&list);
    ok = ok && (pick_only_head(&list, &found, err) || error_wrap(err, "%s", source->folder));
    if (ok && !found)
        ok = error_set(err, ERROR_NOT_FOUND, "%s holds no .safetensors, .gguf or .npy file",
                       source->folder);
    struct source_file *file = ok ? source_open(source, found, cancel, err) : NULL;
    name_list_free(&list);
    return file;
}

struct source_file *checkpoint_find_head(struct loader_source *source, const struct cancel *cancel,
                                         struct error *err)
{
    bool refused = true;
    for (size_t i = 0; i < COUNT_OF(usual_names); i++) {
        struct source_file *file = source_open(source, usual_names[i], cancel, err);
        if (file || !source_lacks_file(source, err))
            return file;
        refused = refused && err->kind == ERROR_FORBIDDEN;
    }
    if (source->ops->list)
        return find_by_listing(source, cancel, err);
    if (refused)
        error_set(err, ERROR_FORBIDDEN, "%s: the server refuses access; " CREDENTIALS_ADVICE,
                  source->folder);
    else
        error_set(err, ERROR_NOT_FOUND,
                  "%s has no model.safetensors, index or other usual file of a model, and a "
                  "server's folder cannot be listed; give the URL of the file",
                  source->folder);
    return NULL;
}

static bool holds_files(struct loader_source *source, const struct cancel *cancel)
{
    struct name_list list = {0};
    struct error ignored;
    if (source->ops->list)
        source->ops->list(source, true, cancel, &list, &ignored);
    bool found = list.count > 0;
    name_list_free(&list);
    return found;
}

/* A URL with no slash at its end may still be a folder's. If not, the first failure stands. */
static bool look_in_folder(struct checkpoint *model, const char *location,
                           const struct cancel *cancel)
{
    struct error as_folder;
    struct loader_source *folder =
        source_create(location, true, model->source->options, &as_folder);
    if (folder && ((model->head.file = checkpoint_find_head(folder, cancel, &as_folder)) ||
                   holds_files(folder, cancel))) {
        source_destroy(model->source);
        model->source = folder;
        return true;
    }
    source_destroy(folder);
    return false;
}

bool checkpoint_locate(struct checkpoint *model, const char *location,
                       struct loader_options *options, const struct cancel *cancel,
                       struct error *err)
{
    if (!cancel_check(cancel, err) ||
        !(model->source = source_create(location, false, options, err)))
        return false;
    const char *leaf = model->source->leaf;
    if (!leaf)
        return true;
    enum tensor_format format;
    model->head.file = source_open(model->source, leaf, cancel, err);
    return model->head.file ||
           (source_lacks_file(model->source, err) && !checkpoint_format_of(leaf, &format) &&
            look_in_folder(model, location, cancel));
}

bool checkpoint_read(struct checkpoint *model, const struct cancel *cancel, struct error *err)
{
    if (!model->head.file)
        model->head.file = checkpoint_find_head(model->source, cancel, err);
    return model->head.file && read_headers(model, cancel, err);
}

static void close_file(struct checkpoint_file *entry)
{
    tensor_file_free(entry->header);
    source_close(entry->file);
}

void checkpoint_close(struct checkpoint *model)
{
    tensor_file_free(model->joined);
    for (size_t i = 0; i < model->shard_count; i++)
        if (model->shards[i].file != model->head.file)
            close_file(&model->shards[i]);
    free(model->shards);
    close_file(&model->head);
    source_destroy(model->source);
    *model = (struct checkpoint){0};
}

struct source_file *checkpoint_file_of(const struct checkpoint *model, const struct tensor *tensor)
{
    return model->shards ? model->shards[tensor->shard].file : model->head.file;
}

struct want checkpoint_want(const struct checkpoint *model, const struct tensor *tensor)
{
    struct want want = {.file = checkpoint_file_of(model, tensor),
                        .file_number = tensor->shard,
                        .name = tensor->name.data};
    slice_whole(tensor, &want.slice);
    return want;
}
