#include "server/s3/release_keys.h"

#include <stdio.h>
#include <stdlib.h>

#include "cache/origin/origin.h"
#include "config/change.h"
#include "server/hub/clearance.h"
#include "server/rollout/alias.h"

struct folder {
    char path[DOCUMENT_NAME_MAX + 2]; /* With its slash, by which "a-b/" sorts before "a/". */
    const struct document *release;
    bool is_alias;
};

static const struct origin_settings *source_of(const struct document *release, size_t index)
{
    const struct object *object = release->sources[index]->object;
    const struct origin *origin = object ? version_origin(object->version) : NULL;
    return origin && !origin->is_retired ? origin->settings : NULL;
}

/* A reload may have come after the rights were worked out, and given the name to another place. */
static bool may_read(const struct release_rights *rights, const struct origin_settings *origin)
{
    const struct origin_list *origins = &rights->settings->origin;
    for (size_t i = 0; i < origins->count; i++)
        if (strcmp(origins->items[i].name, origin->name) == 0)
            return rights->readable[i] && origins_share_place(&origins->items[i], origin);
    return false;
}

static bool shows_name(const struct document *release, const struct release_rights *rights)
{
    if (!release || !release->is_complete)
        return false;
    for (size_t i = 0; i < release->source_count; i++) {
        const struct origin_settings *origin = source_of(release, i);
        if (!origin || !may_read(rights, origin))
            return false;
    }
    return true;
}

static bool shows_files(const struct document *release, const struct release_rights *rights)
{
    for (size_t i = 0; release != rights->admitted && i < release->source_count; i++) {
        const struct origin_settings *origin = source_of(release, i);
        if (!origin || hub_decides_access(origin))
            return false;
    }
    return true;
}

static int compare_folders(const void *a, const void *b)
{
    return strcmp(((const struct folder *)a)->path, ((const struct folder *)b)->path);
}

static bool offer_files(const struct folder *folder, struct listing *listing, struct error *err)
{
    const struct plan *plan = folder->release->plan;
    char path[sizeof folder->path + OBJECT_PATH_MAX];
    char *relative = stpcpy(path, folder->path);
    for (size_t i = 0; i < plan->file_count && !listing->has_more; i++) {
        const struct plan_file *file = &plan->files[i];
        text_copy(file->path, relative, OBJECT_PATH_MAX + 1);
        struct listing_entry entry = {.path = text_of(path), .size = file->size};
        if (!listing_wants(listing, entry.path, false))
            continue;
        if (listing_group_of(listing, entry.path).data) {
            listing_add(listing, &entry);
            continue;
        }
        struct object *object = release_object(folder->release, file->path, folder->is_alias, err);
        if (!object)
            return false;
        entry.etag = object->headers[OBJECT_ETAG];
        if (!http_date_parse(object->headers[OBJECT_LAST_MODIFIED], &entry.modified))
            entry.modified = folder->release->completed_ms / (int64_t)SECOND_MS;
        listing_add(listing, &entry);
        object_release(object);
    }
    return true;
}

bool release_keys_list(const struct documents *documents, const struct release_rights *rights,
                       struct listing *listing, struct error *err)
{
    struct folder *folders = calloc(documents->count + 1, sizeof *folders);
    if (!folders)
        return error_no_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < documents->count; i++) {
        const struct document *document = documents->items[i];
        struct folder *folder = &folders[count];
        if (document->is_deleted || document->kind == DOCUMENT_JOB)
            continue;
        snprintf(folder->path, sizeof folder->path, "%s/", document->name);
        folder->is_alias = document->kind == DOCUMENT_ALIAS;
        folder->release = folder->is_alias ? documents_find(documents, DOCUMENT_RELEASE,
                                                            text_of(alias_target(document)))
                                           : document;
        count += listing_wants(listing, text_of(folder->path), true) &&
                 shows_name(folder->release, rights);
    }
    qsort(folders, count, sizeof *folders, compare_folders);
    bool ok = true;
    for (size_t i = 0; ok && i < count && !listing->has_more; i++) {
        struct listing_entry whole = {.path = text_of(folders[i].path)};
        if (listing_group_of(listing, whole.path).data)
            listing_add(listing, &whole);
        else if (shows_files(folders[i].release, rights))
            ok = offer_files(&folders[i], listing, err);
    }
    free(folders);
    return ok && (!listing->failed || error_no_memory(err));
}
