#include "shard/loader/download.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shard/loader/engine.h"
#include "shard/loader/partial.h"

#define PROGRESS_MS 100

/* What is asked for beside the weights, in a folder that cannot be listed. */
static const char *const companions[] = {
    "adapter_config.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "params.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
};

struct run {
    struct download *download;
    struct checkpoint *model;
    int folder_fd;
    bool guessed; /* The companions' names are in the list. */
};

static bool is_companion(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(companions); i++)
        if (strcmp(name, companions[i]) == 0)
            return true;
    return false;
}

/* Any other file is copied as it is, even if it is damaged. */
static bool may_have_shards(const char *name)
{
    enum tensor_format format;
    return checkpoint_format_of(name, &format) &&
           (format == FORMAT_INDEX || (format == FORMAT_GGUF && strstr(name, "-00001-of-")));
}

static bool add_name(struct name_list *names, const char *name, struct error *err)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->names[i], name) == 0)
            return true;
    struct text rest = text_of(name);
    for (struct text part; text_split(&rest, '/', &part);)
        if (!part.length || text_equals(part, TEXT(".")) || text_equals(part, TEXT("..")))
            return error_set(err, ERROR_INVALID, "'%s' cannot be the name of a file", name);
    return name_list_add(names, name, err);
}

static bool add_head_and_shards(struct run *run, struct error *err)
{
    struct name_list *names = &run->download->names;
    struct checkpoint_file *head = &run->model->head;
    if (!add_name(names, head->file->name, err))
        return false;
    if (!may_have_shards(head->file->name))
        return true;
    bool ok = (head->header = checkpoint_read_header(head->file, run->download->cancel, err));
    for (size_t i = 0; ok && i < head->header->shard_count; i++) {
        struct buffer name = {0};
        tensor_file_shard_path(head->header, text_of(head->file->name), i, &name);
        ok = name.failed ? error_no_memory(err) : add_name(names, name.data, err);
        buffer_free(&name);
    }
    return ok;
}

static bool choose_names(struct run *run, struct error *err)
{
    struct loader_source *source = run->model->source;
    struct name_list *names = &run->download->names;
    if (source->leaf)
        return add_head_and_shards(run, err);
    if (source->ops->list) {
        if (source->ops->list(source, true, run->download->cancel, names, err))
            return names->count || error_set(err, ERROR_NOT_FOUND, "%s is empty", source->folder);
        /* One who may not list may still read. */
        if (!source->may_hide_files || err->kind != ERROR_FORBIDDEN || names->count > 0)
            return false;
    }

    struct checkpoint_file *head = &run->model->head;
    if (!head->file && !(head->file = checkpoint_find_head(source, run->download->cancel, err)))
        return false;
    run->guessed = true;
    bool ok = add_head_and_shards(run, err);
    for (size_t i = 0; i < COUNT_OF(companions); i++)
        ok = ok && add_name(names, companions[i], err);
    return ok;
}

static bool open_file(void *context, size_t number, const struct cancel *cancel, struct error *err)
{
    const struct run *run = context;
    const char *name = run->download->names.names[number];
    struct loader_source *source = run->model->source;
    struct source_file *head = run->model->head.file;
    struct source_file *file =
        head && strcmp(name, head->name) == 0 ? head : source_open(source, name, cancel, err);
    run->download->files[number].file = file;
    return file || (run->guessed && is_companion(name) && source_lacks_file(source, err));
}

static bool open_files(struct run *run, struct error *err)
{
    struct download *download = run->download;
    name_list_sort(&download->names);
    if (!(download->files = calloc(download->names.count, sizeof *download->files)))
        return error_no_memory(err);
    bool ok = source_in_parallel(run->model->source, download->names.count, open_file, run,
                                 download->cancel, err);
    for (size_t i = 0; i < download->names.count; i++)
        if (download->files[i].file == run->model->head.file)
            run->model->head.file = NULL; /* It is ours now. */
    return ok;
}

static bool open_folder(struct run *run, struct error *err)
{
    const char *folder = run->download->folder;
    char parent[PATH_MAX];
    for (const char *slash = folder; (slash = strchr(slash, '/')); slash++)
        if (text_copy((struct text){folder, (size_t)(slash - folder)}, parent, sizeof parent))
            mkdir(parent, 0777);
    if ((mkdir(folder, 0777) != 0 && errno != EEXIST) ||
        (run->folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, errno, "cannot use %s as the output folder", folder);
    return true;
}

static bool open_partial(void *context, size_t number, const struct cancel *cancel,
                         struct error *err)
{
    const struct run *run = context;
    struct download_file *entry = &run->download->files[number];
    return !entry->file ||
           ((entry->partial = partial_open(run->folder_fd, entry->file, cancel, err)) &&
            partial_publish_if_whole(entry->partial, err));
}

/* Fills `wanted` with a want for each missing chunk. */
static bool list_missing(struct download *download, struct buffer *wanted, struct error *err)
{
    for (size_t i = 0; i < download->names.count; i++) {
        struct source_file *file = download->files[i].file;
        for (uint64_t offset = 0; file && offset < file->size; offset += PARTIAL_CHUNK) {
            struct want want =
                want_of_range(file, offset, min_u64(PARTIAL_CHUNK, file->size - offset));
            want.file_number = i;
            download->total += want.slice.size;
            if (partial_has(download->files[i].partial, offset / PARTIAL_CHUNK))
                download->resumed += want.slice.size;
            else
                buffer_append(wanted, &want, sizeof want);
        }
    }
    return !wanted->failed || error_no_memory(err);
}

static bool store_chunks(struct download *download, struct engine *engine, struct error *err)
{
    for (;;) {
        struct want *want;
        enum engine_step step = engine_next(engine, PROGRESS_MS, &want, err);
        if (step == ENGINE_END || step == ENGINE_FAILED)
            return step == ENGINE_END;
        download->on_progress(download, download->resumed + download->tally.placed);
        if (step == ENGINE_PENDING)
            continue;
        struct partial *partial = download->files[want->file_number].partial;
        bool ok = partial_write(partial, want->slice.offset / PARTIAL_CHUNK, want->data, err);
        arena_give_back(engine_arena(engine), want->data, want->slice.size);
        if (!ok || !partial_publish_if_whole(partial, err))
            return false;
    }
}

static bool fetch_missing(const struct run *run, struct error *err)
{
    struct download *download = run->download;
    struct buffer wanted = {0};
    struct engine *engine = NULL;
    if (list_missing(download, &wanted, err))
        engine = engine_start(run->model->source, (struct want *)(void *)wanted.data,
                              wanted.length / sizeof(struct want), download->memory_limit,
                              &download->tally, download->cancel, err);
    bool ok = engine && store_chunks(download, engine, err);
    engine_destroy(engine);
    buffer_free(&wanted);
    return ok;
}

bool download_run(struct download *download, struct checkpoint *model, struct error *err)
{
    struct run run = {.download = download, .model = model, .folder_fd = -1};
    bool ok = choose_names(&run, err) && open_files(&run, err) && open_folder(&run, err) &&
              source_in_parallel(model->source, download->names.count, open_partial, &run,
                                 download->cancel, err) &&
              fetch_missing(&run, err);
    for (size_t i = 0; download->files && i < download->names.count; i++)
        partial_close(download->files[i].partial, ok);
    if (run.folder_fd >= 0)
        close(run.folder_fd);
    return ok;
}

void download_close(struct download *download)
{
    for (size_t i = 0; download->files && i < download->names.count; i++)
        source_close(download->files[i].file);
    free(download->files);
    name_list_free(&download->names);
}
