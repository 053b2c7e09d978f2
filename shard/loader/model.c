#include "shard/loader/model.h"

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

static bool read_header(struct model_file *entry, const struct cancel *cancel, struct error *err)
{
    struct source_file *file = entry->file;
    struct buffer start = {0};
    enum parse_result result;
    uint64_t needed;
    while ((result = tensor_file_parse(text_of(file->name), buffer_text(&start), file->size,
                                       &entry->header, &needed, err)) == PARSE_MORE) {
        size_t have = start.length;
        char *room = buffer_extend(&start, needed - have);
        if (room ? !source_read(file, have, needed - have, room, cancel, err)
                 : !error_no_memory(err))
            break;
    }
    buffer_free(&start);
    return result == PARSE_DONE || (result == PARSE_FAILED && source_blame(file, err));
}

static bool open_shard(void *context, size_t number, const struct cancel *cancel, struct error *err)
{
    struct model *model = context;
    struct model_file *shard = &model->shards[number];
    const struct model_file *head = &model->head;
    struct buffer name = {0};
    tensor_file_shard_path(head->header, text_of(head->file->name), number, &name);
    bool ok = !name.failed || error_no_memory(err);
    if (ok && strcmp(name.data, head->file->name) == 0)
        *shard = *head;
    else
        ok = ok && (shard->file = source_open(model->source, name.data, cancel, err)) &&
             read_header(shard, cancel, err);
    buffer_free(&name);
    return ok;
}

static bool join_shards(struct model *model, struct error *err)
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

bool model_open_head(struct model *model, const struct cancel *cancel, struct error *err)
{
    if (!read_header(&model->head, cancel, err))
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
    struct error ignored;
    if (!tensor_format_of(text_of(name), &format, &ignored) || format != wanted)
        return false;
    if (format == FORMAT_INDEX)
        return text_ends_with(text_of(name), TEXT(".safetensors.index.json"));
    return format != FORMAT_GGUF || !is_later_gguf_part(name);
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

static bool find_by_listing(struct model *model, const struct cancel *cancel, struct error *err)
{
    struct source *source = model->source;
    struct name_list list = {0};
    const char *found = NULL;
    bool ok = source->ops->list(source, false, &list, err);
    name_list_sort(&list);
    ok = ok && (pick_only_head(&list, &found, err) || error_wrap(err, "%s", source->folder));
    if (ok && !found)
        ok = error_set(err, ERROR_NOT_FOUND, "%s holds no .safetensors, .gguf or .npy file",
                       source->folder);
    ok = ok && (model->head.file = source_open(source, found, cancel, err));
    name_list_free(&list);
    return ok;
}

static bool find_head(struct model *model, const struct cancel *cancel, struct error *err)
{
    bool refused = true;
    for (size_t i = 0; i < COUNT_OF(usual_names); i++) {
        if ((model->head.file = source_open(model->source, usual_names[i], cancel, err)))
            return true;
        /* Where files can be listed, a refusal hides nothing. */
        if (model->source->ops->list ? err->kind != ERROR_NOT_FOUND : !source_error_is_absence(err))
            return false;
        refused = refused && err->kind == ERROR_FORBIDDEN;
    }
    if (model->source->ops->list)
        return find_by_listing(model, cancel, err);
    if (refused)
        return error_set(err, ERROR_FORBIDDEN,
                         "%s: the server refuses access to every usual file of a model; is a "
                         "header missing?",
                         model->source->folder);
    return error_set(err, ERROR_NOT_FOUND,
                     "%s has no model.safetensors, index or other usual file of a model, and a "
                     "server's folder cannot be listed; give the URL of the file",
                     model->source->folder);
}

bool model_open_folder(struct model *model, const struct cancel *cancel, struct error *err)
{
    return find_head(model, cancel, err) && model_open_head(model, cancel, err);
}

/* A URL that ends neither in a slash nor like a tensor file may still be a folder. */
static bool open_unknown(struct model *model, const char *location, const struct cancel *cancel,
                         struct error *err)
{
    struct error as_file = *err;
    error_wrap(&as_file, "%s%s", model->source->folder, model->source->leaf);
    struct source_file *file = source_open(model->source, model->source->leaf, cancel, err);
    source_close(file);
    if (file)
        *err = as_file;
    if (file || !source_error_is_absence(err))
        return false;
    const struct loader_options *options = model->source->options;
    source_destroy(model->source);
    model->source = source_create(location, true, options, err);
    return model->source && model_open_folder(model, cancel, err);
}

bool model_open(struct model *model, const char *location, const struct loader_options *options,
                const struct cancel *cancel, struct error *err)
{
    if (!cancel_check(cancel, err) ||
        !(model->source = source_create(location, false, options, err)))
        return false;
    const char *leaf = model->source->leaf;
    if (!leaf)
        return model_open_folder(model, cancel, err);
    enum tensor_format format;
    if (!tensor_format_of(text_of(leaf), &format, err))
        return open_unknown(model, location, cancel, err);
    model->head.file = source_open(model->source, leaf, cancel, err);
    return model->head.file && model_open_head(model, cancel, err);
}

static void close_file(struct model_file *entry)
{
    tensor_file_free(entry->header);
    source_close(entry->file);
}

void model_close(struct model *model)
{
    tensor_file_free(model->joined);
    for (size_t i = 0; i < model->shard_count; i++)
        if (model->shards[i].file != model->head.file)
            close_file(&model->shards[i]);
    free(model->shards);
    close_file(&model->head);
    source_destroy(model->source);
    *model = (struct model){0};
}

struct source_file *model_file_of(const struct model *model, const struct tensor *tensor)
{
    return model->shards ? model->shards[tensor->shard].file : model->head.file;
}
