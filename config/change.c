#include "config/change.h"

bool setting_reloads(const struct setting_spec *spec)
{
#define IS_THIS(field) || spec->offset == offsetof(struct settings, field)
    return spec->per_origin RELOADED_SETTINGS(IS_THIS);
}

static bool same_string(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_strings(const struct string_list *a, const struct string_list *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = same_string(a->items[i], b->items[i]);
    return same;
}

static bool same_addresses(const struct address_list *a, const struct address_list *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same =
            same_string(a->items[i].host, b->items[i].host) && a->items[i].port == b->items[i].port;
    return same;
}

static bool same_disks(const struct disk_list *a, const struct disk_list *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = same_string(a->items[i].path, b->items[i].path) &&
               a->items[i].size == b->items[i].size &&
               a->items[i].is_capacity == b->items[i].is_capacity &&
               a->items[i].daily_writes == b->items[i].daily_writes;
    return same;
}

static bool same_peers(const struct peer_list *a, const struct peer_list *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = same_string(a->items[i].id, b->items[i].id) &&
               same_string(a->items[i].url, b->items[i].url);
    return same;
}

static bool same_field(const struct setting_spec *spec, const void *one, const void *other)
{
    const void *a = (const char *)one + spec->offset, *b = (const char *)other + spec->offset;
    switch (spec->type) {
    case SETTING_COUNT:
    case SETTING_SIZE:
    case SETTING_DURATION:
        return *(const uint64_t *)a == *(const uint64_t *)b;
    case SETTING_STRING:
    case SETTING_PATH:
    case SETTING_URL:
        return same_string(*(char *const *)a, *(char *const *)b);
    case SETTING_LOG_FORMAT:
        return *(const enum log_format *)a == *(const enum log_format *)b;
    case SETTING_LOG_LEVEL:
        return *(const enum log_level *)a == *(const enum log_level *)b;
    case SETTING_SWITCH:
        return *(const bool *)a == *(const bool *)b;
    case SETTING_URLS:
    case SETTING_PATHS:
    case SETTING_STRINGS:
    case SETTING_HEADERS:
        return same_strings(a, b);
    case SETTING_ADDRESSES:
        return same_addresses(a, b);
    case SETTING_DISKS:
        return same_disks(a, b);
    case SETTING_PEERS:
        return same_peers(a, b);
    case SETTING_ORIGINS:
        break;
    }
    return false;
}

bool origins_share_place(const struct origin_settings *a, const struct origin_settings *b)
{
    return same_string(a->url, b->url) && same_string(a->endpoint, b->endpoint);
}

/* Who may read an origin, and how fast, is set for directories too. How it is reached is not. */
bool origins_connect_alike(const struct origin_settings *a, const struct origin_settings *b)
{
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++)
        if (setting_is_for(spec, a->kind) && !setting_is_for(spec, ORIGIN_DIRECTORY) &&
            !same_field(spec, a, b))
            return false;
    return true;
}

static bool same_origin(const struct origin_settings *a, const struct origin_settings *b)
{
    bool same = same_string(a->name, b->name) && same_string(a->url, b->url);
    for (const struct setting_spec *spec = setting_specs; same && spec->name; spec++)
        same = !spec->per_origin || same_field(spec, a, b);
    return same;
}

bool setting_differs(const struct setting_spec *spec, const struct settings *a,
                     const struct settings *b)
{
    if (spec->type != SETTING_ORIGINS)
        return !same_field(spec, a, b);
    bool same = a->origin.count == b->origin.count;
    for (size_t i = 0; same && i < a->origin.count; i++)
        same = same_origin(&a->origin.items[i], &b->origin.items[i]);
    return !same;
}

bool settings_differ(const struct settings *a, const struct settings *b)
{
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++)
        if (!spec->per_origin && setting_differs(spec, a, b))
            return true;
    return false;
}

struct settings settings_after_reload(const struct settings *running, const struct settings *loaded)
{
    struct settings next = *running;
#define TAKE(field) next.field = loaded->field;
    RELOADED_SETTINGS(TAKE)
    if ((running->peer.count == 0) != (loaded->peer.count == 0))
        next.peer = running->peer;
    return next;
}
