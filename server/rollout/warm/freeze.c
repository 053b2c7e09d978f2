/* Fixes each selected file at the version that its origin has now. */
#include <inttypes.h>

#include "cache/origin/origin.h"
#include "server/rollout/warm/selection.h"
#include "server/routes/route.h"

enum {
    LOOKUPS_AT_ONCE = 32
};

struct slot {
    struct selected *file;
    struct resolve *resolve;
    struct reader *measurer;
};

struct freezer {
    struct errand errand;
    struct selection *selection;
    size_t next;
    struct slot slots[LOOKUPS_AT_ONCE];
    const struct selected *failed;
};

static void clear_slot(struct slot *slot)
{
    reader_close(slot->measurer);
    resolve_close(slot->resolve);
    *slot = (struct slot){0};
}

static enum flow poll_slot(struct slot *slot, const struct errand *errand, struct error *err)
{
    struct resolve_options options = {
        .wake = errand->wake, .trace = errand->place->trace, .age_limit = AGE_LIMIT_CONFIRMED};
    if (!slot->resolve)
        slot->resolve =
            resolve_open(slot->file->origin, text_of(slot->file->source), &options, err);
    enum flow flow = slot->resolve ? resolve_poll(slot->resolve, err) : FLOW_ERROR;
    if (flow != FLOW_END)
        return flow;
    struct object *object = (struct object *)resolve_object(slot->resolve);
    struct read_options reading = {
        .wake = errand->wake, .trace = errand->place->trace, .priority = PRIORITY_BACKGROUND};
    flow = route_await_size(object->version, &slot->measurer, &reading, err);
    if (flow == FLOW_END) {
        slot->file->object = object_retain(object);
        clear_slot(slot);
    }
    return flow;
}

static bool fill_slot(struct freezer *freezer, struct slot *slot)
{
    while (!slot->file && freezer->next < freezer->selection->count) {
        struct selected *file = &freezer->selection->files[freezer->next++];
        slot->file = file->object ? NULL : file;
    }
    return slot->file != NULL;
}

static enum flow poll_freezer(struct errand *errand, struct error *err)
{
    struct freezer *freezer = CONTAINER_OF(errand, struct freezer, errand);
    enum flow outcome = FLOW_END;
    for (struct slot *slot = freezer->slots; slot < freezer->slots + LOOKUPS_AT_ONCE; slot++) {
        enum flow flow = FLOW_END;
        while (flow == FLOW_END && fill_slot(freezer, slot))
            flow = poll_slot(slot, errand, err);
        if (flow == FLOW_ERROR) {
            freezer->failed = slot->file;
            return FLOW_ERROR;
        }
        outcome = flow == FLOW_WAIT ? FLOW_WAIT : outcome;
    }
    return outcome;
}

static void close_freezer(struct errand *errand)
{
    for (size_t i = 0; i < LOOKUPS_AT_ONCE; i++)
        clear_slot(&CONTAINER_OF(errand, struct freezer, errand)->slots[i]);
}

static bool is_folder(const struct selected *file)
{
    struct buffer folder = {0};
    struct error ignored;
    buffer_printf(&folder, "%s/", file->source);
    struct listing listing = {.prefix = buffer_text(&folder), .limit = 1};
    bool has_files = !folder.failed && origin_list(file->origin, &listing, &ignored) &&
                     (listing.count > 0 || listing.has_more);
    listing_free(&listing);
    buffer_free(&folder);
    return has_files;
}

static bool explain(const struct selected *file, struct error *err)
{
    const char *origin = file->origin->name.data;
    if (file->line > 0)
        return error_wrap(err, "manifest line %zu", file->line);
    if (err->kind == ERROR_NOT_FOUND && is_folder(file))
        return error_set(err, ERROR_NOT_FOUND, "%s/%s is a folder; add a final slash to warm it",
                         origin, file->source);
    return strstr(err->message, file->source) ? false
                                              : error_wrap(err, "%s/%s", origin, file->source);
}

bool selection_freeze(struct selection *selection, struct error *err)
{
    struct freezer freezer = {.errand = {.poll = poll_freezer, .close = close_freezer},
                              .selection = selection};
    if (!errand_run(&freezer.errand, selection->place, err))
        return freezer.failed && !freezer.failed->is_aside && explain(freezer.failed, err);
    for (size_t i = 0; i < selection->count; i++) {
        const struct selected *file = &selection->files[i];
        uint64_t size = version_size(file->object->version);
        if (file->size != SIZE_UNKNOWN && file->size != size)
            return error_set(err, ERROR_CHANGED,
                             "%s/%s has %" PRIu64 " bytes, but the manifest says %" PRIu64,
                             file->origin->name.data, file->source, size, file->size);
    }
    return true;
}
