#include "server/rollout/release.h"

#include <openssl/evp.h>
#include <time.h>

#include "base/clock.h"
#include "base/json_build.h"
#include "cache/origin/origin.h"
#include "server/rollout/alias.h"

/* As sha256sum writes it, which escapes what would make two lines of one. */
static void append_digest_line(const struct plan_file *file, struct buffer *out)
{
    char digits[SHA256_HEX_SIZE];
    hex_encode(file->sha256, sizeof file->sha256, digits);
    buffer_printf(out, "%s%s  ", strpbrk(file->path.data, "\\\n\r") ? "\\" : "", digits);
    for (const char *at = file->path.data; *at; at++)
        buffer_append_text(out, *at == '\\'   ? TEXT("\\\\")
                                : *at == '\n' ? TEXT("\\n")
                                : *at == '\r' ? TEXT("\\r")
                                              : (struct text){at, 1});
    buffer_append_text(out, TEXT("\n"));
}

bool release_digest(const struct plan *plan, char out[static RELEASE_DIGEST_SIZE],
                    struct error *err)
{
    for (size_t i = 0; i < plan->file_count; i++)
        if (!plan->files[i].has_sha256)
            return error_set(err, ERROR_INVALID, "%s has no SHA-256", plan->files[i].path.data);
    struct buffer lines = {0};
    for (size_t i = 0; i < plan->file_count; i++)
        append_digest_line(&plan->files[i], &lines);
    uint8_t sum[PLAN_SHA256_SIZE];
    bool ok = !lines.failed &&
              EVP_Digest(buffer_text(&lines).data, lines.length, sum, NULL, EVP_sha256(), NULL);
    buffer_free(&lines);
    if (ok)
        hex_encode(sum, sizeof sum, stpcpy(out, "sha256:"));
    return ok || error_no_memory(err);
}

struct document *release_open(struct registry *registry, struct text name, struct error *err)
{
    bool is_ready = registry_is_ready(registry);
    struct document *release = registry_resolve(registry, name);
    /* Until it has caught up, an alias may be where it was before a rollback. */
    if (!is_ready && !(release && text_equals(name, text_of(release->name)))) {
        document_release(release);
        error_set(err, ERROR_OVERLOAD, "this node is still learning the cluster's releases; retry");
        return NULL;
    }
    struct document *alias = release ? NULL : registry_find(registry, DOCUMENT_ALIAS, name);
    name.length = min_u64(name.length, DOCUMENT_NAME_MAX);
    if (alias)
        error_set(err, ERROR_OVERLOAD,
                  "alias %s points to release %s, which this node does not know; retry, or if its "
                  "log reports a damaged file, warm that release again",
                  alias->name, alias_target(alias));
    else if (!release)
        error_set(err, ERROR_NOT_FOUND,
                  "there is no release or alias '%.*s'; 'nearshard release list' shows them",
                  TEXT_ARGS(name));
    document_release(alias);
    return release;
}

bool release_check_origins(const struct document *release, struct error *err)
{
    for (size_t i = 0; i < release->source_count; i++)
        if (!release->sources[i]->object ||
            version_origin(release->sources[i]->object->version)->is_retired)
            return error_set(err, ERROR_UPSTREAM,
                             "release %s stays pinned but is not served here, since origin %.*s is "
                             "not in this node's settings with the URL that it had; put it back, "
                             "even if nothing answers there",
                             release->name, TEXT_ARGS(release->sources[i]->origin));
    return true;
}

bool release_check_complete(const struct document *release, struct error *err)
{
    return release->is_complete ||
           error_set(err, ERROR_NOT_FOUND, "release %s is still being warmed; wait for that to end",
                     release->name);
}

struct object *release_object(const struct document *release, struct text path, bool is_by_alias,
                              struct error *err)
{
    const struct plan_file *file = plan_find(release->plan, path);
    if (!file || !file->object) {
        error_set(err, ERROR_NOT_FOUND,
                  "release %s has no file '%.*s'; /v1/resolve/%s?files lists what it has",
                  release->name, (int)min_u64(path.length, 150), path.data, release->name);
        return NULL;
    }
    /* Behind an alias, files of two releases can have one ETag at their origin, and dates can go
     * back. */
    char etag[SHA256_HEX_SIZE + 1] = "\"";
    hex_encode(file->sha256, sizeof file->sha256, etag + 1);
    etag[SHA256_HEX_SIZE] = '"';
    struct text headers[OBJECT_HEADER_COUNT];
    memcpy(headers, file->object->headers, sizeof headers);
    headers[OBJECT_ETAG] = (struct text){etag, sizeof etag};
    headers[OBJECT_CACHE_CONTROL] =
        is_by_alias ? TEXT("no-cache") : TEXT("max-age=31536000, immutable");
    headers[OBJECT_EXPIRES] = headers[OBJECT_VARY] = (struct text){0};
    if (is_by_alias)
        headers[OBJECT_LAST_MODIFIED] = (struct text){0};
    struct freshness fresh = {.born = clock_wall_ms(), .storable = true};
    struct object *object = object_create(file->object->version, &fresh, headers);
    if (!object)
        error_no_memory(err);
    return object;
}

const char *release_state_name(const struct document *release, uint64_t short_bytes)
{
    struct error problem;
    if (!release->is_complete)
        return "warming";
    return release_check_origins(release, &problem) && short_bytes == 0 ? "complete" : "degraded";
}

json_t *release_aliases_json(const struct documents *documents, const char *release,
                             bool previously)
{
    json_t *names = json_array();
    for (size_t i = 0; i < documents->count; i++)
        if (alias_points_to(documents->items[i], release, previously))
            json_push(&names, json_string(documents->items[i]->name));
    return names;
}

json_t *release_time_json(int64_t wall_ms)
{
    time_t seconds = wall_ms / (int64_t)SECOND_MS;
    struct tm parts;
    char text[40] = "";
    if (gmtime_r(&seconds, &parts))
        strftime(text, sizeof text, "%FT%TZ", &parts);
    return json_string(text);
}
