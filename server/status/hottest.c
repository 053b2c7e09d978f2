#include "server/status/hottest.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/json_build.h"
#include "base/json_read.h"
#include "base/json_text.h"
#include "cache/object.h"
#include "cache/origin/origin.h"
#include "config/settings.h"
#include "server/admin/operation.h"
#include "server/status/activity.h"

#define ENTRIES 128
#define OFFERED 16 /* More than are shown, as nodes differ in their order. */
#define SAMPLES_PER_SECOND 256
#define KEPT_PER_SECOND 0.9 /* So a count is ten seconds' worth of requests. */
#define FORGOTTEN_BELOW 0.1

/* This is the Space-Saving algorithm: a newcomer takes the place and the count of the least. */
struct entry {
    double count, inherited;
    const struct origin *origin; /* Lives as long as the process. */
    bool is_protected;
    uint64_t size;
    size_t name_length;
    char name[SHOWN_NAME_MAX];
};

/* A request is sampled if its random number has none of these bits. */
static _Atomic uint32_t skip_mask;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards all below. */
static uint64_t hashes[ENTRIES];
static struct entry entries[ENTRIES];
static uint64_t samples, requests; /* In this second. */

static bool continues_character(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* The end of a path tells files apart, and its start tells models apart. */
static struct text shorten(struct text name, char out[static SHOWN_NAME_MAX])
{
    const struct text gap = TEXT("...");
    if (name.length <= SHOWN_NAME_MAX)
        return (struct text){memcpy(out, name.data, name.length), name.length};
    size_t head = (SHOWN_NAME_MAX - gap.length) / 2;
    size_t tail = name.length - head;
    while (head > 0 && continues_character(name.data[head]))
        head--;
    while (tail < name.length && continues_character(name.data[tail]))
        tail++;
    char *end = mempcpy(mempcpy(out, name.data, head), gap.data, gap.length);
    end = mempcpy(end, name.data + tail, name.length - tail);
    return (struct text){out, (size_t)(end - out)};
}

json_t *shown_name_to_json(struct text name)
{
    char shown[SHOWN_NAME_MAX];
    return json_from_text(shorten(name, shown));
}

static struct entry *find_or_evict(uint64_t hash, const struct object *object)
{
    size_t least = 0;
    for (size_t i = 0; i < ENTRIES; i++) {
        if (hashes[i] == hash && entries[i].count > 0)
            return &entries[i];
        if (entries[i].count < entries[least].count)
            least = i;
    }
    struct entry *entry = &entries[least];
    hashes[least] = hash;
    *entry = (struct entry){entry->count, entry->count, .origin = version_origin(object->version)};
    entry->name_length = shorten(object->path, entry->name).length;
    return entry;
}

static void count_sample(const struct object *object, bool is_private, uint32_t mask)
{
    const struct origin *origin = version_origin(object->version);
    uint64_t hash = checksum(object->path.data, object->path.length,
                             checksum(origin->name.data, origin->name.length, 0));
    pthread_mutex_lock(&lock);
    struct entry *entry = find_or_evict(hash, object);
    entry->count += mask + 1.0;
    entry->is_protected |= is_private;
    entry->size = version_size(object->version);
    requests += mask + (uint64_t)1;
    /* A burst must not have to wait for the next second to be thinned. */
    if (++samples % SAMPLES_PER_SECOND == 0)
        skip_mask = skip_mask << 1 | 1;
    pthread_mutex_unlock(&lock);
}

void hottest_note(const struct object *object, bool is_private)
{
    static _Thread_local uint64_t random;
    uint32_t mask = atomic_load_explicit(&skip_mask, memory_order_relaxed);
    random = random * 6364136223846793005U + ((uintptr_t)&random | 1);
    if (((random >> 32) & mask) == 0)
        count_sample(object, is_private, mask);
}

void hottest_age(uint64_t seconds)
{
    double kept = pow(KEPT_PER_SECOND, (double)seconds);
    pthread_mutex_lock(&lock);
    for (struct entry *entry = entries; entry < entries + ENTRIES; entry++) {
        entry->count = entry->count * kept < FORGOTTEN_BELOW ? 0 : entry->count * kept;
        entry->inherited *= kept;
    }
    uint32_t mask = 0;
    while (requests / seconds / (mask + (uint64_t)1) > SAMPLES_PER_SECOND && mask < UINT32_MAX)
        mask = mask << 1 | 1;
    skip_mask = mask;
    samples = requests = 0;
    pthread_mutex_unlock(&lock);
}

static double rate_of(const json_t *object)
{
    return json_real_at(object, "requests_per_second");
}

static int hotter_first(const void *left, const void *right)
{
    double a = rate_of(*(json_t *const *)left);
    double b = rate_of(*(json_t *const *)right);
    return (a < b) - (a > b);
}

/* Takes over an object of objects, and returns an array of the hottest of them. */
static json_t *keep_hottest(json_t *by_id, size_t most)
{
    json_t **sorted = by_id ? calloc(json_object_size(by_id) + 1, sizeof(json_t *)) : NULL;
    json_t *kept = sorted ? json_array() : NULL;
    size_t count = 0;
    for (void *at = json_object_iter(by_id); kept && at; at = json_object_iter_next(by_id, at))
        sorted[count++] = json_object_iter_value(at);
    if (kept)
        qsort(sorted, count, sizeof(json_t *), hotter_first);
    for (size_t i = 0; i < min_u64(count, most); i++)
        json_push(&kept, json_incref(sorted[i]));
    free(sorted);
    json_decref(by_id);
    return kept;
}

/* What a newcomer inherited was not its own, so a rate errs on the low side. */
static json_t *describe(const struct entry *entry, const char *id, bool names_protected)
{
    bool is_protected = entry->is_protected || origin_is_protected(entry->origin->settings);
    bool is_named = names_protected || !is_protected;
    return json_pack(
        "{ss so so sb so sf}", "id", id, "origin", json_from_text(entry->origin->name), "path",
        is_named ? json_from_text((struct text){entry->name, entry->name_length}) : json_null(),
        "protected", is_protected, "size",
        is_named && entry->size != SIZE_UNKNOWN ? json_integer((json_int_t)entry->size)
                                                : json_null(),
        "requests_per_second", (entry->count - entry->inherited) * (1 - KEPT_PER_SECOND));
}

json_t *hottest_here(bool names_protected)
{
    struct copy {
        uint64_t hashes[ENTRIES];
        struct entry entries[ENTRIES];
    } *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    pthread_mutex_lock(&lock);
    memcpy(copy->hashes, hashes, sizeof hashes);
    memcpy(copy->entries, entries, sizeof entries);
    pthread_mutex_unlock(&lock);
    json_t *by_id = json_object();
    for (size_t i = 0; i < ENTRIES; i++) {
        char id[17];
        snprintf(id, sizeof id, "%016" PRIx64, copy->hashes[i]);
        if (copy->entries[i].count > 0)
            json_put(&by_id, id, describe(&copy->entries[i], id, names_protected));
    }
    free(copy);
    return keep_hottest(by_id, OFFERED);
}

/* If any node holds an object to be protected, that node's description is the one to show. */
static void merge_one(json_t **by_id, json_t *object)
{
    const char *id = json_string_at(object, "id");
    if (!id)
        return;
    json_t *known = json_object_get(*by_id, id);
    json_t *merged =
        json_incref(json_is_true(json_object_get(known, "protected")) ? known : object);
    json_put(&merged, "requests_per_second", figure_to_json(rate_of(known) + rate_of(object)));
    json_put(by_id, id, merged);
}

json_t *hottest_merge(const struct outcomes *outcomes)
{
    json_t *by_id = json_object();
    for (size_t i = 0; i < outcomes->count; i++) {
        const json_t *list = json_object_get(outcomes->items[i].result, "hottest");
        for (size_t j = 0; j < min_u64(json_array_size(list), OFFERED); j++)
            merge_one(&by_id, json_array_get(list, j));
    }
    json_t *hottest = keep_hottest(by_id, HOTTEST_SHOWN);
    /* With its hash, a guess at a hidden name could be confirmed. */
    for (size_t i = 0; i < json_array_size(hottest); i++)
        json_object_del(json_array_get(hottest, i), "id");
    return hottest;
}
