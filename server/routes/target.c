#include "server/routes/target.h"

#include "cache/origin/origin.h"
#include "server/access/access.h"
#include "server/hub/clearance.h"
#include "server/rollout/release.h"
#include "shard/ring.h"

/* A request is admitted to all of a release's origins, or learns nothing of its files. */
static bool admit(struct node *node, struct request *request, const struct document *release,
                  struct error *err)
{
    for (size_t i = 0; i < release->source_count; i++) {
        const struct plan_file *file = release->sources[i];
        const struct origin *origin = file->object ? version_origin(file->object->version) : NULL;
        if (origin && !origin->is_retired &&
            !(access_admit(node->access, request, origin, err) &&
              clearance_check(request, origin, file->origin_path, err)))
            return false;
    }
    return release_check_origins(release, err);
}

bool target_open_release(struct target *target, struct node *node, struct request *request,
                         struct text name, struct error *err)
{
    struct document *release = release_open(node->registry, name, err);
    if (!release || !admit(node, request, release, err) || !release_check_complete(release, err)) {
        document_release(release);
        return false;
    }
    target->release = release;
    target->is_by_alias = !text_equals(name, text_of(release->name));
    return true;
}

bool target_open(struct target *target, struct node *node, struct request *request,
                 struct text rest, struct error *err)
{
    target->request = request;
    if (!text_skip(&rest, TEXT("releases/")))
        return route_target(node, request, rest, &target->origin, &target->path, err);
    struct text name = TEXT("");
    text_split(&rest, '/', &name);
    return route_decode_path(request, name, &name, err) &&
           route_decode_path(request, rest, &target->path, err) &&
           target_open_release(target, node, request, name, err);
}

void target_close(struct target *target)
{
    document_release(target->release);
    target->release = NULL;
}

struct resolve *target_resolve(const struct target *target, struct text path,
                               const struct resolve_options *options, struct error *err)
{
    if (!target->release)
        return !target->request || clearance_check(target->request, target->origin, path, err)
                   ? resolve_open(target->origin, path, options, err)
                   : NULL;
    struct object *object = origin_check_path(path, err)
                                ? release_object(target->release, path, target->is_by_alias, err)
                                : NULL;
    struct resolve *resolve = object ? resolve_frozen(object, err) : NULL;
    object_release(object);
    return resolve;
}

bool target_can_change(const struct target *target, struct error *err)
{
    return !target->release ||
           error_set(err, ERROR_UPSTREAM,
                     "release %s is degraded: no node that answers has these bytes, and the origin "
                     "no longer has that version; see 'nearshard release show %s'",
                     target->release->name, target->release->name);
}

void target_reply_caching(const struct target *target, struct request *request,
                          const struct object *object)
{
    const char *override = target->origin ? target->origin->settings->cache_control : NULL;
    struct text cache_control =
        override ? text_of(override) : object->headers[OBJECT_CACHE_CONTROL];
    if (cache_control.data)
        reply_header(request, TEXT("cache-control"), cache_control);
    if (!override && object->headers[OBJECT_EXPIRES].data)
        reply_header(request, TEXT("expires"), object->headers[OBJECT_EXPIRES]);
    if (object->headers[OBJECT_VARY].data)
        reply_header(request, TEXT("vary"), object->headers[OBJECT_VARY]);
}

void target_reply_header(const struct target *target, struct request *request)
{
    if (target->release)
        reply_header(request, TEXT("nearshard-release"), text_of(target->release->name));
}

void target_reply_placement(const struct target *target, struct request *request,
                            const struct version *version)
{
    if (!target->release && target->origin->settings->kind != ORIGIN_HUB)
        return;
    char digits[20];
    uint64_t hash = ring_object_hash(version_origin(version)->name, version_path(version));
    reply_header(request, TEXT("nearshard-object-hash"), text_from_u64(hash, digits));
}
