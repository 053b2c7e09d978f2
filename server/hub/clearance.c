#include "server/hub/clearance.h"

#include "cache/origin/origin.h"
#include "server/routes/route.h"

static const struct clearance *find(const struct request *request, const struct origin *origin,
                                    const struct hub_name *name)
{
    const struct clearance *each = request->clearances;
    while (each && !(each->origin == origin && is_same_repository(&each->name, name)))
        each = each->next;
    return each;
}

/* Absent if memory runs out. */
static struct text keep(struct request *request, struct text text)
{
    char *copy = request_alloc(request, text.length);
    return (struct text){copy ? memcpy(copy, text.data, text.length) : NULL, text.length};
}

bool clearance_want(struct request *request, struct origin *origin, struct text path)
{
    struct hub_name name;
    struct error ignored;
    if (!hub_decides_access(origin->settings) || !hub_name_parse(path, &name, &ignored) ||
        find(request, origin, &name))
        return true;
    struct clearance *wanted = request_alloc(request, sizeof *wanted);
    name = (struct hub_name){.type = keep(request, name.type),
                             .repository = keep(request, name.repository)};
    if (!wanted || !name.type.data || !name.repository.data)
        return false;
    *wanted = (struct clearance){.next = request->clearances, .origin = origin, .name = name};
    request->clearances = wanted;
    return true;
}

bool clearance_check(const struct request *request, const struct origin *origin, struct text path,
                     struct error *err)
{
    struct hub_name name;
    if (!hub_decides_access(origin->settings) || request_is_admin(request) ||
        !hub_name_parse(path, &name, err))
        return true;
    const struct clearance *found = find(request, origin, &name);
    return (found && found->is_granted) ||
           error_set(err, ERROR_FORBIDDEN,
                     "the Hub has not said that this request may read its files of origin %s",
                     origin->name.data);
}

bool hub_decode_path(struct request *request, struct text encoded, struct text *path,
                     struct error *err)
{
    struct hub_name name;
    struct error ignored;
    if (encoded.length == 0 || !memchr(encoded.data, '%', encoded.length) ||
        !hub_name_parse(encoded, &name, &ignored))
        return route_decode_path(request, encoded, path, err);
    if (name.kind != HUB_FILE) {
        *path = encoded;
        return true;
    }
    /* An S3 client encodes a revision's %2F once more. */
    if (!route_decode_path(request, name.revision, &name.revision, err) ||
        !route_decode_path(request, name.path, &name.path, err))
        return false;
    struct buffer spelled = {0};
    hub_name_append(&spelled, &name);
    *path = spelled.failed ? (struct text){0} : keep(request, buffer_text(&spelled));
    buffer_free(&spelled);
    return path->data || error_no_memory(err);
}
