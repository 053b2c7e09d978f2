#include "shard/loader/source.h"

#include <sched.h>
#include <stdlib.h>

#include "base/task.h"

static struct loader_source *create_from_file_url(struct text path, struct loader_options *options,
                                                  struct error *err)
{
    text_skip(&path, TEXT("localhost"));
    char *decoded = calloc(1, path.length + 1);
    struct text result;
    struct loader_source *source = NULL;
    if (!decoded)
        error_no_memory(err);
    else if (!text_percent_decode(path, decoded, &result) || strlen(decoded) != result.length ||
             decoded[0] != '/')
        error_set(err, ERROR_INVALID, "a file URL has the form file:///absolute/path");
    else
        source = local_source_create(decoded, options, err);
    free(decoded);
    return source;
}

struct loader_source *source_create(const char *location, bool as_folder,
                                    struct loader_options *options, struct error *err)
{
    if (!location[0]) {
        error_set(err, ERROR_INVALID, "the location is empty; give a path or a URL");
        return NULL;
    }
    struct text scheme = {location, strcspn(location, ":/")};
    struct text rest = text_of(location + scheme.length);
    if (!text_skip(&rest, TEXT("://")))
        return local_source_create(location, options, err);
    if (text_equals_nocase(scheme, TEXT("file")))
        return create_from_file_url(rest, options, err);
    if (text_equals_nocase(scheme, TEXT("http")) || text_equals_nocase(scheme, TEXT("https")))
        return http_source_create(location, as_folder, options, err);
    if (text_equals_nocase(scheme, TEXT("s3")))
        return s3_source_create(location, as_folder, options, err);
    if (text_equals_nocase(scheme, TEXT("hf")))
        return hub_source_create(rest.data, as_folder, options, err);
    error_set(
        err, ERROR_INVALID,
        "cannot load from %.*s://; give a path, an http(s) URL, s3://BUCKET/KEY or hf://ORG/MODEL",
        TEXT_ARGS(scheme));
    return NULL;
}

void source_destroy(struct loader_source *source)
{
    if (!source)
        return;
    free(source->folder);
    free(source->leaf);
    source->ops->destroy(source);
}

bool source_lacks_file(const struct loader_source *source, const struct error *err)
{
    return err->kind == ERROR_NOT_FOUND || (err->kind == ERROR_FORBIDDEN && source->may_hide_files);
}

size_t source_pick_workers(uint64_t asked, uint64_t stand_in, size_t per_core, size_t least,
                           size_t most)
{
    if (asked || stand_in)
        return asked ? asked : stand_in;
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return most; /* There are more than the set can hold. */
    return min_u64(max_u64((uint64_t)CPU_COUNT(&cores) * per_core, least), most);
}

struct source_file *source_open(struct loader_source *source, const char *name,
                                const struct cancel *cancel, struct error *err)
{
    char *copy = strdup(name);
    if (!copy) {
        error_no_memory(err);
        return NULL;
    }
    struct source_file *file = source->ops->open(source, name, cancel, err);
    if (file && file->size > SOURCE_FILE_SIZE_MAX) {
        source->ops->close(file);
        file = NULL;
        error_set(err, ERROR_LIMIT, "it is larger than 64 TiB, which is the limit");
    }
    if (!file) {
        free(copy);
        error_wrap(err, "%s%s", source->folder, name);
        return NULL;
    }
    file->source = source;
    file->name = copy;
    return file;
}

void source_close(struct source_file *file)
{
    if (!file)
        return;
    free(file->name);
    file->source->ops->close(file);
}

bool source_read(struct source_file *file, uint64_t offset, uint64_t length, void *into,
                 const struct cancel *cancel, struct error *err)
{
    struct want want = want_of_range(file, offset, length);
    want.data = into;
    struct parcel parcel = {
        .wants = &want, .count = 1, .start = offset, .end = offset + length, .cancel = cancel};
    return file->source->ops->read(file, &parcel, err) || source_blame(file, err);
}

bool source_blame(const struct source_file *file, struct error *err)
{
    return error_wrap(err, "%s%s", file->source->folder, file->name);
}

struct crew {
    bool (*job)(void *context, size_t number, const struct cancel *cancel, struct error *err);
    void *context;
    size_t count;
    atomic_size_t next;
    struct cancel failed;
    struct error *err; /* Written by whoever sets `failed` first. */
};

static void *do_jobs(void *argument)
{
    struct crew *crew = argument;
    for (size_t number; (number = atomic_fetch_add(&crew->next, 1)) < crew->count;) {
        struct error err;
        if (cancel_check(&crew->failed, &err) &&
            crew->job(crew->context, number, &crew->failed, &err))
            continue;
        if (!atomic_exchange(&crew->failed.requested, true))
            *crew->err = err;
        break;
    }
    return NULL;
}

bool source_in_parallel(const struct loader_source *source, size_t count,
                        bool (*job)(void *context, size_t number, const struct cancel *cancel,
                                    struct error *err),
                        void *context, const struct cancel *cancel, struct error *err)
{
    struct crew crew = {
        .job = job, .context = context, .count = count, .failed.parent = cancel, .err = err};
    pthread_t threads[LOADER_WORKERS_MAX];
    size_t started = 0;
    struct error ignored; /* This thread works too, so fewer helpers only cost time. */
    while (started + 1 < min_u64(count, source->workers) &&
           thread_start(&threads[started], "nearshard-open", do_jobs, &crew, &ignored))
        started++;
    do_jobs(&crew);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return !atomic_load(&crew.failed.requested);
}

bool name_list_add(struct name_list *list, const char *name, struct error *err)
{
    if (list->count == SOURCE_FILES_MAX)
        return error_set(err, ERROR_LIMIT, "there are over %d files; name a smaller folder",
                         SOURCE_FILES_MAX);
    if ((list->count & (list->count - 1)) == 0) {
        char **names = reallocarray(list->names, max_u64(2 * list->count, 1), sizeof *names);
        if (!names)
            return error_no_memory(err);
        list->names = names;
    }
    if (!(list->names[list->count] = strdup(name)))
        return error_no_memory(err);
    list->count++;
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void name_list_sort(struct name_list *list)
{
    if (list->count)
        qsort(list->names, list->count, sizeof *list->names, compare_names);
}

void name_list_free(struct name_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct name_list){0};
}
