#include "cache/hot_set.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "cache/parts.h"
#include "cache/ram/rows.h"

#define MAGIC TEXT("nearrows")
#define WORD sizeof(uint64_t)

enum {
    HEATS = UINT8_MAX + 1,
    VERSIONS_MAX = 1 << 24
};

struct entry {
    uint64_t offset;
    uint32_t size;
    uint32_t version : 24; /* In the census's list. */
    uint32_t heat : 8;
};

/* The rows are walked twice: to count those of each heat, and to collect the hottest. */
struct census {
    struct version **versions; /* Retained, and sorted by serial. */
    size_t version_count;
    size_t by_heat[HEATS]; /* Counted; and then, still to be collected. */
    struct entry *entries;
    size_t count;
};

static int compare_versions(const void *a, const void *b)
{
    return compare_u64((*(struct version *const *)a)->serial,
                       (*(struct version *const *)b)->serial);
}

static int compare_serial(const void *serial, const void *version)
{
    return compare_u64(*(const uint64_t *)serial, (*(struct version *const *)version)->serial);
}

/* Rows are found through a parsed header, so a version without one has none. */
static bool may_have_rows(const struct version *version)
{
    return version->attachment && !version_is_obsolete(version);
}

static bool list_versions(struct census *census, struct version_registry *registry)
{
    pthread_mutex_lock(&registry->lock);
    size_t most = min_u64(registry->table.count, VERSIONS_MAX);
    census->versions = malloc((most + 1) * sizeof(struct version *));
    for (size_t i = 0; census->versions && i <= registry->table.mask; i++) {
        for (struct hash_link *link = registry->table.buckets[i];
             link && census->version_count < most; link = link->next) {
            struct version *version = CONTAINER_OF(link, struct version, link);
            if (may_have_rows(version) && ref_try_retain(&version->ref))
                census->versions[census->version_count++] = version;
        }
    }
    pthread_mutex_unlock(&registry->lock);
    return census->versions != NULL;
}

static void keep_wanted(struct census *census, hot_set_filter *wants, const void *state)
{
    size_t kept = 0;
    for (size_t i = 0; i < census->version_count; i++) {
        if (!wants || wants(census->versions[i], state))
            census->versions[kept++] = census->versions[i];
        else
            version_release(census->versions[i]);
    }
    census->version_count = kept;
    qsort(census->versions, kept, sizeof(struct version *), compare_versions);
}

static void visit(void *state, const struct hot_row *rows, size_t count)
{
    struct census *census = state;
    for (const struct hot_row *row = rows; row < rows + count; row++) {
        struct version **found =
            bsearch(&row->version_serial, census->versions, census->version_count,
                    sizeof(struct version *), compare_serial);
        if (found && !census->entries) {
            census->by_heat[row->heat]++;
        } else if (found && census->by_heat[row->heat] > 0) {
            census->by_heat[row->heat]--;
            census->entries[census->count++] = (struct entry){
                row->offset, row->size, (uint32_t)(found - census->versions), row->heat};
        }
    }
}

static bool collect(struct census *census, struct cache *cache, uint64_t most)
{
    if (census->version_count > 0)
        cache_visit_rows(cache, visit, census);
    size_t total = 0;
    for (size_t heat = HEATS; heat-- > 0;) {
        census->by_heat[heat] = min_u64(census->by_heat[heat], most - total);
        total += census->by_heat[heat];
    }
    census->entries = malloc((total + 1) * sizeof *census->entries);
    if (census->entries && total > 0)
        cache_visit_rows(cache, visit, census);
    return census->entries != NULL;
}

static int compare_runs(const struct entry *a, const struct entry *b)
{
    return a->heat != b->heat         ? compare_u64(b->heat, a->heat)
           : a->version != b->version ? compare_u64(a->version, b->version)
                                      : compare_u64(a->size, b->size);
}

static int compare_entries(const void *a, const void *b)
{
    const struct entry *left = a, *right = b;
    int order = compare_runs(left, right);
    return order ? order : compare_u64(left->offset, right->offset);
}

static bool make_room(struct hot_set *set, size_t runs, size_t rows)
{
    set->runs = malloc((runs + 1) * sizeof *set->runs);
    set->offsets = malloc((rows + 1) * sizeof *set->offsets);
    return set->runs && set->offsets;
}

/* Takes over the version. */
static void begin_run(struct hot_set *set, struct version *version, uint64_t row_size)
{
    set->runs[set->run_count++] =
        (struct hot_run){version, row_size, set->offsets + set->row_count, 0};
}

static void add_row(struct hot_set *set, uint64_t offset)
{
    set->offsets[set->row_count++] = offset;
    set->runs[set->run_count - 1].count++;
}

static bool group(struct hot_set *set, const struct census *census)
{
    struct entry *entries = census->entries;
    qsort(entries, census->count, sizeof *entries, compare_entries);
    size_t runs = 0;
    for (size_t i = 0; i < census->count; i++)
        runs += i == 0 || compare_runs(&entries[i - 1], &entries[i]) != 0;
    if (!make_room(set, runs, census->count))
        return false;
    for (size_t i = 0; i < census->count; i++) {
        if (i == 0 || compare_runs(&entries[i - 1], &entries[i]) != 0)
            begin_run(set, version_retain(census->versions[entries[i].version]), entries[i].size);
        else if (entries[i - 1].offset == entries[i].offset)
            continue; /* It moved during the walk. */
        add_row(set, entries[i].offset);
    }
    return true;
}

bool hot_set_take(struct hot_set *set, struct cache *cache, uint64_t most, hot_set_filter *wants,
                  const void *state, struct error *err)
{
    struct census census = {0};
    if (!list_versions(&census, &cache->versions))
        return error_no_memory(err);
    keep_wanted(&census, wants, state);
    bool ok = collect(&census, cache, most) && group(set, &census);
    for (size_t i = 0; i < census.version_count; i++)
        version_release(census.versions[i]);
    free(census.versions);
    free(census.entries);
    return ok || error_no_memory(err);
}

void hot_set_free(struct hot_set *set)
{
    for (size_t i = 0; i < set->run_count; i++)
        version_release(set->runs[i].version);
    free(set->runs);
    free(set->offsets);
    *set = (struct hot_set){0};
}

void hot_set_encode(const struct hot_set *set, struct buffer *out)
{
    size_t start = out->length;
    buffer_append_text(out, MAGIC);
    encode_u64(out, HOT_SET_FORMAT);
    for (const struct hot_run *run = set->runs; run < set->runs + set->run_count; run++) {
        if (out->length - start + version_encoded_length(run->version) + (run->count + 3) * WORD >
            HOT_SET_ENCODED_MAX)
            break;
        version_encode(run->version, out);
        encode_u64(out, run->row_size);
        encode_u64(out, run->count);
        for (size_t i = 0; i < run->count; i++)
            encode_u64(out, run->offsets[i]);
    }
    if (!out->failed)
        encode_u64(out, checksum(out->data + start, out->length - start, 0));
}

static bool damaged(struct error *err)
{
    return error_set(err, ERROR_DAMAGED, "it is damaged");
}

static bool decode_run(struct hot_set *set, struct cache *cache, struct decoder *in,
                       struct error *err)
{
    struct version_spec spec;
    bool is_known = version_decode(cache, in, &spec, err);
    if (!is_known && err->kind != ERROR_NOT_FOUND)
        return false;
    uint64_t row_size = decode_u64(in), count = decode_u64(in);
    if (row_size == 0 || row_size > min_u64(CACHED_ROW_SIZE_MAX, spec.size) || count == 0 ||
        count > in->rest.length / WORD)
        return damaged(err);
    struct decoder offsets = {.rest = decode_bytes(in, count * WORD)};
    if (!is_known)
        return true;
    struct version *version = version_open(&spec, true, err);
    if (!version)
        return false;
    begin_run(set, version, row_size);
    for (uint64_t least = 0; count-- > 0;) {
        uint64_t offset = decode_u64(&offsets);
        if (offset < least || offset > spec.size - row_size)
            return damaged(err);
        add_row(set, offset);
        least = offset + 1;
    }
    return true;
}

bool hot_set_decode(struct hot_set *set, struct cache *cache, struct text encoded,
                    struct error *err)
{
    enum {
        RUN_WORDS_LEAST = 9
    };
    if (encoded.length < MAGIC.length + 2 * WORD)
        return damaged(err);
    struct text content = {encoded.data, encoded.length - WORD};
    struct decoder in = {.rest = content}, end = {.rest = {content.data + content.length, WORD}};
    if (!text_skip(&in.rest, MAGIC))
        return damaged(err);
    uint64_t format = decode_u64(&in);
    if (decode_u64(&end) != checksum(content.data, content.length, 0) || format == 0)
        return damaged(err);
    if (format > HOT_SET_FORMAT)
        return error_set(err, ERROR_INVALID,
                         "it has format %" PRIu64 ", and this version reads up to %d", format,
                         HOT_SET_FORMAT);
    size_t words = in.rest.length / WORD;
    if (!make_room(set, words / RUN_WORDS_LEAST, words))
        return error_no_memory(err);
    bool ok = true;
    while (ok && in.rest.length > 0)
        ok = decode_run(set, cache, &in, err);
    return ok;
}

uint64_t hot_set_room(const struct cache *cache)
{
    return budget_room(&cache->budget, RAM_ROWS);
}
