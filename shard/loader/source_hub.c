/* A repository of a hub. The first use fixes the commit; its listing then says which files there
 * are, and an http source at that commit reads them. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/hub_location.h"
#include "base/secret.h"
#include "shard/loader/hub_revision.h"
#include "shard/loader/source.h"

#define PUBLIC_HUB "https://huggingface.co"

struct hub_source {
    struct loader_source base;
    char *endpoint;
    struct buffer spelled;
    struct hub_name name; /* Its path is the folder. */

    pthread_mutex_t lock; /* Held until the rest is set, which then never changes. */
    struct hub_revision revision;
    struct loader_source *files;
    struct error failure; /* Of the Hub's documents. It is final. */
};

struct opened {
    struct source_file base;
    struct source_file *inner;
};

static struct loader_source *source_at(const struct hub_source *source, struct text revision,
                                       struct error *err)
{
    struct hub_name folder = source->name;
    folder.revision = revision;
    struct buffer url = {0};
    buffer_printf(&url, "%s/", source->endpoint);
    hub_name_append_target(&url, &folder);
    struct loader_source *files = NULL;
    if (url.failed)
        error_no_memory(err);
    else
        files = http_source_create(url.data, true, source->base.options, err);
    buffer_free(&url);
    return files;
}

/* The usual advice names a token that is never sent to a hub. */
static void explain(struct error *err)
{
    char *advice = strstr(err->message, "; " CREDENTIALS_ADVICE);
    if (advice)
        *advice = '\0';
    struct error said = *err;
    if (err->kind == ERROR_FORBIDDEN)
        error_set(err, said.kind, "%s; check the name, and set HF_TOKEN if it is private or gated",
                  said.message);
}

static bool pin(struct hub_source *source, const struct cancel *cancel, struct error *err)
{
    pthread_mutex_lock(&source->lock);
    if (!source->files && !source->failure.kind &&
        !(hub_revision_fetch(&source->revision, source->endpoint, &source->name,
                             source->base.options, cancel, err) &&
          (source->files = source_at(source, text_of(source->revision.commit), err))))
        source->failure = *err;
    pthread_mutex_unlock(&source->lock);
    if (source->files)
        return true;
    *err = source->failure;
    explain(err);
    return false;
}

static bool find_listed(const struct hub_source *source, const char *name, uint64_t *size,
                        struct error *err)
{
    struct buffer path = {0};
    buffer_printf(&path, "%.*s%s", TEXT_ARGS(source->name.path), name);
    bool failed = path.failed;
    const struct hub_file *listed = hub_tree_find(&source->revision.tree, buffer_text(&path));
    buffer_free(&path);
    if (failed)
        return error_no_memory(err);
    *size = listed ? listed->size : 0;
    return listed ||
           error_set(err, ERROR_NOT_FOUND, "commit %s has no such file", source->revision.commit);
}

static void hub_close(struct source_file *base)
{
    struct opened *file = CONTAINER_OF(base, struct opened, base);
    source_close(file->inner);
    free(file);
}

static struct source_file *hub_open(struct loader_source *base, const char *name,
                                    const struct cancel *cancel, struct error *err)
{
    struct hub_source *source = CONTAINER_OF(base, struct hub_source, base);
    uint64_t size = 0;
    if (!pin(source, cancel, err) || !find_listed(source, name, &size, err))
        return NULL;
    struct opened *file = calloc(1, sizeof *file);
    if (!file) {
        error_no_memory(err);
        return NULL;
    }
    file->inner = source_open(source->files, name, cancel, err);
    if (file->inner && file->inner->size == size) {
        file->base = *file->inner;
        return &file->base;
    }
    if (file->inner)
        error_set(err, ERROR_UPSTREAM, "its size is not the one that the Hub lists");
    explain(err);
    hub_close(&file->base);
    return NULL;
}

static bool hub_read(struct source_file *base, struct parcel *parcel, struct error *err)
{
    struct source_file *inner = CONTAINER_OF(base, struct opened, base)->inner;
    return inner->source->ops->read(inner, parcel, err);
}

/* Also keeps out what would leave a folder that the files are written to. */
static bool is_shown(struct text path, bool deep)
{
    if (strlen(path.data) != path.length || (!deep && strchr(path.data, '/')))
        return false;
    for (struct text part; text_split(&path, '/', &part);)
        if (part.length == 0 || part.data[0] == '.')
            return false;
    return true;
}

static bool hub_list(struct loader_source *base, bool deep, const struct cancel *cancel,
                     struct name_list *out, struct error *err)
{
    struct hub_source *source = CONTAINER_OF(base, struct hub_source, base);
    if (!pin(source, cancel, err))
        return error_wrap(err, "%s", base->folder);
    const struct hub_tree *tree = &source->revision.tree;
    for (size_t i = hub_tree_seek(tree, source->name.path); i < tree->count; i++) {
        struct text path = tree->files[i].path;
        if (!text_skip(&path, source->name.path))
            break;
        if (is_shown(path, deep) && !name_list_add(out, path.data, err))
            return false;
    }
    return true;
}

static void hub_destroy(struct loader_source *base)
{
    struct hub_source *source = CONTAINER_OF(base, struct hub_source, base);
    source_destroy(source->files);
    hub_tree_free(&source->revision.tree);
    pthread_mutex_destroy(&source->lock);
    buffer_free(&source->spelled);
    free(source->endpoint);
    free(source);
}

/* A commit's files never change, so there is nothing to confirm. */
static const struct loader_source_ops hub_ops = {
    .open = hub_open,
    .close = hub_close,
    .read = hub_read,
    .list = hub_list,
    .destroy = hub_destroy,
};

static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* Where `hf auth login` leaves it. */
static bool find_saved_token(struct buffer *token, struct error *err)
{
    static const char *const places[][2] = {{"HF_TOKEN_PATH", ""},
                                            {"HF_HOME", "/token"},
                                            {"XDG_CACHE_HOME", "/huggingface/token"},
                                            {"HOME", "/.cache/huggingface/token"}};
    size_t i = 0;
    while (i < COUNT_OF(places) && !variable(places[i][0]))
        i++;
    if (i == COUNT_OF(places))
        return true;
    struct buffer path = {0};
    struct stat status;
    buffer_printf(&path, "%s%s", variable(places[i][0]), places[i][1]);
    bool ok = path.failed ? error_no_memory(err)
                          : stat(path.data, &status) != 0 || status.st_size == 0 ||
                                token_find(path.data, "HF_TOKEN", token, err);
    buffer_free(&path);
    return ok;
}

static bool read_environment(struct hub_source *source, struct error *err)
{
    struct loader_options *options = source->base.options;
    const char *given = variable("HF_ENDPOINT");
    struct text endpoint = text_trim(text_of(given ? given : PUBLIC_HUB)), rest = endpoint;
    if (!text_skip(&rest, TEXT("https://")) && !text_skip(&rest, TEXT("http://")))
        return error_set(err, ERROR_INVALID, "HF_ENDPOINT must start with https:// or http://");
    while (text_ends_with(endpoint, TEXT("/")))
        endpoint.length--;
    if (!(source->endpoint = strndup(endpoint.data, endpoint.length)))
        return error_no_memory(err);
    options->token_variable = "HF_TOKEN";
    return loader_options_find_credentials(options, err) &&
           (options->token.length > 0 || find_saved_token(&options->token, err));
}

static bool read_location(struct hub_source *source, struct text location, bool as_folder,
                          struct error *err)
{
    struct buffer slashed = {0};
    buffer_append_text(&slashed, location);
    buffer_append(&slashed, "/", as_folder && !text_ends_with(location, TEXT("/")));
    bool ok = slashed.failed
                  ? error_no_memory(err)
                  : hub_location_parse(buffer_text(&slashed), &source->spelled, &source->name, err);
    buffer_free(&slashed);
    if (!ok)
        return false;
    struct text *path = &source->name.path;
    const char *slash = memrchr(path->data, '/', path->length);
    const char *leaf = slash ? slash + 1 : path->data;
    path->length = (size_t)(leaf - path->data);
    location.length -= strlen(leaf);
    if ((*leaf && !(source->base.leaf = strdup(leaf))) ||
        asprintf(&source->base.folder, "hf://%.*s%s", TEXT_ARGS(location),
                 text_ends_with(location, TEXT("/")) ? "" : "/") < 0) {
        source->base.folder = NULL;
        return error_no_memory(err);
    }
    return true;
}

struct loader_source *hub_source_create(const char *location, bool as_folder,
                                        struct loader_options *options, struct error *err)
{
    struct hub_source *source = calloc(1, sizeof *source);
    if (!source) {
        error_no_memory(err);
        return NULL;
    }
    pthread_mutex_init(&source->lock, NULL);
    source->base.ops = &hub_ops;
    source->base.options = options;
    /* One at the revision as it was typed checks the endpoint, and knows how many workers suit. */
    struct loader_source *trial =
        read_location(source, text_of(location), as_folder, err) && read_environment(source, err)
            ? source_at(source, source->name.revision, err)
            : NULL;
    if (!trial) {
        source_destroy(&source->base);
        return NULL;
    }
    source->base.workers = trial->workers;
    source_destroy(trial);
    return &source->base;
}
