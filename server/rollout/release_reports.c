/* The admin API's descriptions of releases. They come from this node's copy of the registry, so
 * they work while etcd is down. docs/rollout.md has the routes. */
#include "base/json_build.h"
#include "base/json_text.h"
#include "server/admin/operation.h"
#include "server/rollout/alias.h"
#include "server/rollout/coverage.h"

#define MANIFEST_FORMAT 1

static json_t *describe_file(const struct plan_file *file)
{
    char digits[SHA256_HEX_SIZE];
    hex_encode(file->sha256, sizeof file->sha256, digits);
    struct buffer source = {0};
    buffer_printf(&source, "%.*s/%.*s", TEXT_ARGS(file->origin), TEXT_ARGS(plan_file_source(file)));
    static const struct text unknown[OBJECT_HEADER_COUNT];
    const struct text *headers = file->object ? file->object->headers : unknown;
    json_t *entry = json_pack(
        "{s:o, s:o, s:I, s:s?, s:o, s:o}", "path", json_from_text(file->path), "source",
        source.failed ? NULL : json_from_text(buffer_text(&source)), "size", (json_int_t)file->size,
        "sha256", file->has_sha256 ? digits : NULL, "etag", json_from_text(headers[OBJECT_ETAG]),
        "last_modified", json_from_text(headers[OBJECT_LAST_MODIFIED]));
    if (entry && headers[OBJECT_REPO_COMMIT].data)
        json_object_set_new(entry, "commit", json_from_text(headers[OBJECT_REPO_COMMIT]));
    buffer_free(&source);
    return entry;
}

static json_t *describe_files(const struct plan *plan)
{
    json_t *files = json_array();
    for (size_t i = 0; files && i < plan->file_count; i++)
        json_push(&files, describe_file(&plan->files[i]));
    return files;
}

static json_t *name_origins(const struct document *release)
{
    json_t *names = json_array();
    for (size_t i = 0; i < release->source_count; i++) {
        size_t first = 0;
        while (!text_equals(release->sources[first]->origin, release->sources[i]->origin))
            first++;
        if (first == i)
            json_push(&names, json_from_text(release->sources[i]->origin));
    }
    return names;
}

/* Asks every member what it holds. */
static json_t *describe(struct node *node, const struct documents *documents,
                        const struct document *release, bool waits, struct error *err)
{
    struct coverage coverage;
    if (!(waits ? coverage_await(node, release->plan, false, &coverage, err)
                : coverage_check(node, release->plan, &coverage, err)))
        return NULL;
    struct error problem;
    bool is_served = release_check_origins(release, &problem);
    const char *state = release_state_name(release, coverage.short_bytes);
    return json_pack(
        "{s:s, s:s, s:s?, s:s?, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o}", "release", release->name,
        "state", state, "problem", is_served ? NULL : problem.message, "digest",
        release->is_complete ? release->digest : NULL, "file_count",
        (json_int_t)release->plan->file_count, "bytes", (json_int_t)release->plan->bytes, "created",
        release_time_json(release->created_ms), "completed",
        release->is_complete ? release_time_json(release->completed_ms) : json_null(), "origins",
        name_origins(release), "aliases", release_aliases_json(documents, release->name, false),
        "previous_of", release_aliases_json(documents, release->name, true), "status",
        coverage.report);
}

json_t *releases_get(struct node *node, json_t *arguments, struct error *err)
{
    (void)arguments;
    struct documents *documents = registry_documents(node->registry);
    json_t *releases = json_array();
    for (size_t i = 0; releases && i < documents->count; i++)
        if (documents->items[i]->kind == DOCUMENT_RELEASE && !documents->items[i]->is_deleted)
            json_push(&releases, describe(node, documents, documents->items[i], false, err));
    documents_release(documents);
    return json_pack("{s:o}", "releases", releases);
}

json_t *release_get(struct node *node, json_t *arguments, struct error *err)
{
    const char *name;
    if (!operation_unpack(arguments, err, "{s:s}", "name", &name))
        return NULL;
    struct document *release = release_open(node->registry, text_of(name), err);
    if (!release)
        return NULL;
    struct documents *documents = registry_documents(node->registry);
    bool waits = json_object_get(arguments, "wait") != NULL;
    json_t *reply = describe(node, documents, release, waits, err);
    json_put(&reply, "alias", strcmp(name, release->name) ? json_string(name) : json_null());
    json_put(&reply, "lineage", json_deep_copy(release->fields));
    json_put(&reply, "files", describe_files(release->plan));
    documents_release(documents);
    document_release(release);
    return reply;
}

static bool is_utf8(struct text text)
{
    for (size_t length; (length = text.length ? text_utf8_length(text) : 0) > 0;)
        text = (struct text){text.data + length, text.length - length};
    return text.length == 0;
}

static bool check_paths(const struct plan *plan, struct error *err)
{
    for (size_t i = 0; i < plan->file_count; i++)
        if (!is_utf8(plan->files[i].origin_path) || !is_utf8(plan->files[i].path))
            return error_set(err, ERROR_INVALID,
                             "a manifest is JSON, which cannot hold the name of %s, as that is not "
                             "UTF-8; warm the same prefix in the other region and compare digests",
                             plan->files[i].path.data);
    return true;
}

json_t *release_manifest_get(struct node *node, json_t *arguments, struct error *err)
{
    const char *name;
    if (!operation_unpack(arguments, err, "{s:s}", "name", &name))
        return NULL;
    struct document *release = release_open(node->registry, text_of(name), err);
    json_t *reply = NULL;
    if (release && release_check_complete(release, err) && check_paths(release->plan, err))
        reply = json_pack("{s:i, s:s, s:s, s:o, s:o}", "nearshard_manifest", MANIFEST_FORMAT,
                          "release", release->name, "digest", release->digest, "created",
                          release_time_json(release->created_ms), "files",
                          describe_files(release->plan));
    document_release(release);
    return reply;
}
