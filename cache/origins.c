#include "cache/origins.h"

#include <stdlib.h>

#include "cache/origin/driver.h"
#include "cache/parts.h"
#include "cache/throttle.h"

struct origin_change {
    const struct origin_list *list;
    size_t slots; /* In use, with the new ones. */
    struct prepared {
        struct origin *origin;
        struct driver *driver; /* NULL if the one that it has will do. */
    } items[];
};

struct origin *cache_origin(const struct cache *cache, struct text name)
{
    for (size_t i = 0, count = cache->name_count; i < count; i++) {
        struct origin *origin = cache->named[i];
        if (origin && text_equals(origin->name, name))
            return origin;
    }
    return NULL;
}

struct origin *origins_at(const struct cache *cache, size_t slot)
{
    return slot < cache->origin_count ? &cache->origins[slot] : NULL;
}

struct origin *origins_find(const struct cache *cache, struct text name, struct text identity)
{
    struct origin *origin;
    for (size_t slot = 0; (origin = origins_at(cache, slot)); slot++)
        if (text_equals(origin->name, name) && text_equals(key_text(&origin->identity), identity))
            break;
    return origin;
}

/* Preparing */

/* A slot's throttle outlasts an abandoned change, since only a stopped loop lets go of one. */
static struct origin *take_slot(struct cache *cache, const struct origin_settings *settings,
                                struct key identity, struct error *err)
{
    size_t slot = cache->change->slots;
    if (slot == ORIGIN_SLOTS) {
        error_set(err, ERROR_LIMIT,
                  "origin %s: a node has room for %d origins, those that were removed or repointed "
                  "included; restart it",
                  settings->name, ORIGIN_SLOTS);
        return NULL;
    }
    struct origin *origin = &cache->origins[slot];
    *origin = (struct origin){.cache = cache,
                              .settings = settings,
                              .name = text_of(settings->name),
                              .identity = identity,
                              .slot = slot,
                              .is_retired = true,
                              .source = &origin->relay};
    struct approach *approach = approach_to(origin);
    if (!approach->throttle &&
        !(approach->throttle = throttle_create(origin->source, cache->loop))) {
        error_no_memory(err);
        return NULL;
    }
    cache->change->slots++;
    return origin;
}

static bool prepare(struct cache *cache, const struct origin_settings *settings,
                    struct prepared *out, struct error *err)
{
    struct key identity;
    struct text place[] = {text_of(settings->url), text_of(settings->endpoint)};
    if (!key_derive(&identity, place, settings->endpoint ? 2 : 1))
        return error_no_memory(err);
    out->origin = origins_find(cache, text_of(settings->name), key_text(&identity));
    if (out->origin && driver_fits(out->origin->driver, settings))
        return true;
    if (out->origin && cache->replaced_count >= REPLACED_DRIVERS_MAX)
        return error_set(err, ERROR_OVERLOAD,
                         "origin %s: too many reads from before earlier reloads are still under "
                         "way; try again later",
                         settings->name);
    if (!out->origin && !(out->origin = take_slot(cache, settings, identity, err)))
        return false;
    out->driver = driver_open(out->origin, settings, err);
    return out->driver != NULL;
}

bool origins_prepare(struct cache *cache, const struct origin_list *list, struct error *err)
{
    cache->change = calloc(1, sizeof *cache->change + list->count * sizeof(struct prepared));
    if (!cache->change)
        return error_no_memory(err);
    *cache->change = (struct origin_change){list, cache->origin_count};
    for (size_t i = 0; i < list->count; i++)
        if (!prepare(cache, &list->items[i], &cache->change->items[i], err))
            return false;
    return true;
}

const struct origin *origins_prepared(const struct cache *cache, size_t index)
{
    return cache->change->items[index].origin;
}

static struct origin *successor_of(const struct origin_change *change, const struct origin *origin)
{
    for (size_t i = 0; i < change->list->count; i++)
        if (text_equals(change->items[i].origin->name, origin->name))
            return change->items[i].origin;
    return NULL;
}

void origins_log_prepared(const struct cache *cache)
{
    const struct origin_change *change = cache->change;
    for (size_t i = 0; i < cache->name_count; i++) {
        const struct origin *origin = cache->named[i];
        if (origin && !successor_of(change, origin))
            log_info("origin %s is removed", origin->name.data);
    }
    for (size_t i = 0; i < change->list->count; i++) {
        const struct prepared *item = &change->items[i];
        const struct origin *former = cache_origin(cache, item->origin->name);
        if (former != item->origin || item->driver)
            log_info("origin %s %s", item->origin->name.data,
                     !former                  ? "is added"
                     : former != item->origin ? "now stands for another place"
                                              : "is reached anew, and keeps its cache");
    }
}

void origins_abandon(struct cache *cache)
{
    for (size_t i = 0; cache->change && i < cache->change->list->count; i++)
        driver_close(cache->change->items[i].driver);
    free(cache->change);
    cache->change = NULL;
}

/* Committing */

static void install(struct cache *cache, const struct prepared *item,
                    const struct origin_settings *settings)
{
    struct origin *origin = item->origin;
    origin->settings = settings;
    throttle_set_rate(approach_to(origin)->throttle, settings->bulk_rate);
    struct driver *former = item->driver ? driver_install(item->driver) : NULL;
    if (former) {
        former->next = cache->replaced;
        cache->replaced = former;
        cache->replaced_count++;
    }
    origin->is_retired = false;
}

static void add_name(struct cache *cache, struct origin *origin)
{
    size_t free_place = 0;
    while (cache->named[free_place])
        free_place++;
    cache->named[free_place] = origin;
    cache->name_count = max_u64(cache->name_count, free_place + 1);
}

/* A name that stays keeps its place among the names, so no search for it ever fails. */
void origins_commit(struct cache *cache)
{
    struct origin_change *change = cache->change;
    for (size_t i = 0; i < change->list->count; i++)
        install(cache, &change->items[i], &change->list->items[i]);
    cache->origin_count = change->slots;
    for (size_t i = 0; i < cache->name_count; i++) {
        struct origin *former = cache->named[i];
        struct origin *successor = former ? successor_of(change, former) : NULL;
        cache->named[i] = successor;
        if (former != successor)
            former->is_retired = true;
    }
    for (size_t i = 0; i < change->list->count; i++)
        if (!cache_origin(cache, change->items[i].origin->name))
            add_name(cache, change->items[i].origin);
    free(change);
    cache->change = NULL;
}

/* Closing */

static void close_replaced(struct cache *cache, bool even_if_busy)
{
    for (struct driver **link = &cache->replaced; *link;) {
        struct driver *driver = *link;
        if (!even_if_busy && !driver_is_spent(driver)) {
            link = &driver->next;
            continue;
        }
        *link = driver->next;
        cache->replaced_count--;
        driver_close(driver);
    }
}

bool origins_tidy(struct cache *cache)
{
    close_replaced(cache, false);
    return cache->replaced != NULL;
}

void origins_stop(struct cache *cache)
{
    origins_abandon(cache);
    for (struct driver *driver = cache->replaced; driver; driver = driver->next)
        driver_stop(driver);
    for (size_t i = 0; i < cache->origin_count; i++)
        driver_stop(cache->origins[i].driver);
}

/* What a replaced driver ends may still call the one in its place. */
void origins_close(struct cache *cache)
{
    close_replaced(cache, true);
    for (size_t i = 0; cache->approaches && i < ORIGIN_SLOTS; i++)
        throttle_destroy(cache->approaches[i].throttle);
    for (size_t i = 0; i < cache->origin_count; i++)
        driver_close(cache->origins[i].driver);
}
