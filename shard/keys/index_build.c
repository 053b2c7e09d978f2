#include "shard/keys/index_build.h"

#include "shard/keys/layout.h"

/* A bucket has room for at least this many usual entries, and is half full on average. */
#define BUCKET_ENTRIES 6
#define BUCKET_SLACK 2
#define ENTRY_MAX (ENTRY_KEY_AT + KEY_INLINE_MAX)
/* Different keys with one 64-bit hash. */
#define NAMESAKES_MAX 8

struct builder {
    struct index_build *build;
    struct sorter *sorter; /* Entries by their keys' hashes. */
    uint8_t bucket[KEY_BLOCK_MAX];
    size_t bucket_used;
    size_t spills_in_a_row;

    /* The entries so far that have the latest hash. */
    uint64_t hash;
    uint8_t namesakes[NAMESAKES_MAX][ENTRY_MAX];
    size_t namesake_count;
};

bool pack_report(const struct pack_options *options, uint64_t row, double done, struct error *err)
{
    return row % PACK_REPORT_ROWS != 0 || !options->progress ||
           options->progress(options->context, done) ||
           error_set(err, ERROR_CANCELLED, "cancelled");
}

/* `step` is one of the three passes over the keys. */
static bool report(const struct index_build *build, unsigned step, uint64_t row, struct error *err)
{
    static const double marks[] = {0, 0.5, 0.6, 1};
    if (row % PACK_REPORT_ROWS != 0)
        return true;
    double share = (double)row / (double)build->keys->count;
    return pack_report(build->options, row, marks[step] + share * (marks[step + 1] - marks[step]),
                       err);
}

static void plan(struct index_build *build)
{
    const struct key_log *keys = build->keys;
    /* The mean by bytes rather than by entries, since the large ones decide what fits. */
    uint64_t usual_entry = keys->entry_squares / keys->entry_bytes;
    build->bucket_size = KEY_BLOCK_MIN;
    while (build->bucket_size < KEY_BLOCK_MAX &&
           build->bucket_size - BUCKET_ENTRIES_AT < BUCKET_ENTRIES * usual_entry)
        build->bucket_size *= 2;
    build->home_count =
        divide_up(BUCKET_SLACK * keys->entry_bytes, build->bucket_size - BUCKET_ENTRIES_AT);
    /* Following from all the keys, it cannot be known to someone who picks a few to collide. */
    build->seed = keys->digest;

    uint64_t starts_size = (keys->count + 1) * sizeof(uint64_t);
    build->text_offset = spool_position(build->out);
    build->buckets_offset = round_up(build->text_offset + keys->text_size + starts_size, KEYS_PAGE);
    build->starts_offset = build->buckets_offset - starts_size;
}

static bool sort_key(struct builder *builder, struct text key, uint64_t row, uint64_t start,
                     struct error *err)
{
    uint8_t entry[ENTRY_MAX];
    uint64_t hash = checksum(key.data, key.length, builder->build->seed);
    field_put(entry + ENTRY_ROW_AT, 4, row);
    if (key.length <= KEY_INLINE_MAX) {
        entry[0] = (uint8_t)key.length;
        memcpy(entry + ENTRY_KEY_AT, key.data, key.length);
    } else {
        entry[0] = ENTRY_APART;
        field_put(entry + APART_LENGTH_AT, 2, key.length);
        field_put(entry + APART_TAG_AT, 4, hash);
        field_put(entry + APART_CHECK_AT, 4, text_check(TEXT_CHECK_START, key.data, key.length));
        field_put(entry + APART_START_AT, 8, start);
    }
    struct sort_record record = {hash, entry, (uint8_t)entry_size(key.length)};
    return sorter_add(builder->sorter, &record, err);
}

static bool write_text(struct builder *builder, struct error *err)
{
    static const uint8_t zeros[KEYS_PAGE];
    const struct index_build *build = builder->build;
    struct spool_reader reader;
    bool ok = key_log_read(build->keys, &reader, err);
    for (uint64_t row = 0, place; ok && row < build->keys->count; row++) {
        struct text key;
        ok = report(build, 0, row, err) && key_log_next(&reader, &key, &place, err) &&
             sort_key(builder, key, row, spool_position(build->out) - build->text_offset, err) &&
             spool_append(build->out, key.data, key.length, err);
    }
    spool_reader_free(&reader);
    return ok &&
           spool_append(build->out, zeros, build->starts_offset - spool_position(build->out), err);
}

static bool append_u64(struct spool *out, uint64_t value, struct error *err)
{
    value = htole64(value);
    return spool_append(out, &value, sizeof value, err);
}

static bool write_starts(const struct index_build *build, struct error *err)
{
    struct spool_reader reader;
    bool ok = key_log_read(build->keys, &reader, err) && append_u64(build->out, 0, err);
    for (uint64_t row = 0, end = 0, place; ok && row < build->keys->count; row++) {
        struct text key;
        ok = report(build, 1, row, err) && key_log_next(&reader, &key, &place, err) &&
             append_u64(build->out, end += key.length, err);
    }
    spool_reader_free(&reader);
    return ok && spool_flush(build->out, err);
}

static bool too_many_collisions(struct error *err)
{
    return error_set(err, ERROR_LIMIT,
                     "too many keys have similar hashes; put the rows in another order");
}

static bool close_bucket(struct builder *builder, bool spills, struct error *err)
{
    struct index_build *build = builder->build;
    builder->spills_in_a_row = spills ? builder->spills_in_a_row + 1 : 0;
    if (builder->spills_in_a_row + NAMESAKES_MAX >= BUCKET_VISITS_MAX)
        return too_many_collisions(err);
    uint8_t *bucket = builder->bucket;
    uint64_t seed = bucket_check_seed(build->seed, build->home_count, build->keys->count);
    bucket[BUCKET_SPILLS_AT] = spills;
    memset(bucket + builder->bucket_used, 0, build->bucket_size - builder->bucket_used);
    field_put(bucket, 4, bucket_check(bucket, build->bucket_size, seed, build->bucket_count++));
    builder->bucket_used = BUCKET_ENTRIES_AT;
    return spool_append(build->out, bucket, build->bucket_size, err);
}

static bool place_entry(struct builder *builder, const struct sort_record *entry, struct error *err)
{
    struct index_build *build = builder->build;
    uint64_t home = home_bucket(entry->order, build->home_count);
    while (build->bucket_count < home)
        if (!close_bucket(builder, false, err))
            return false;
    if (builder->bucket_used + entry->length > build->bucket_size &&
        !close_bucket(builder, true, err))
        return false;
    memcpy(builder->bucket + builder->bucket_used, entry->data, entry->length);
    builder->bucket_used += entry->length;
    return true;
}

static bool compare_keys(const struct index_build *build, const uint8_t *a, const uint8_t *b,
                         bool *same, struct error *err)
{
    bool apart = a[0] == ENTRY_APART;
    size_t compared = (apart ? APART_START_AT : entry_size(a[0])) - ENTRY_KEY_AT;
    *same = a[0] == b[0] && memcmp(a + ENTRY_KEY_AT, b + ENTRY_KEY_AT, compared) == 0;
    if (!*same || !apart)
        return true;
    char texts[2][KEY_LENGTH_MAX];
    size_t length = min_u64(field_get(a + APART_LENGTH_AT, 2), KEY_LENGTH_MAX);
    for (size_t i = 0; i < 2; i++) {
        uint64_t start = field_get((i ? b : a) + APART_START_AT, 8);
        if (!spool_read_at(build->out, texts[i], length, build->text_offset + start, err))
            return false;
    }
    *same = memcmp(texts[0], texts[1], length) == 0;
    return true;
}

static bool note_duplicate(struct index_build *build, uint8_t *kept, const uint8_t *later,
                           struct error *err)
{
    uint64_t kept_row = field_get(kept + ENTRY_ROW_AT, 4);
    uint64_t later_row = field_get(later + ENTRY_ROW_AT, 4);
    if (build->duplicates++ == 0 || later_row < build->first_duplicate[1]) {
        build->first_duplicate[0] = kept_row;
        build->first_duplicate[1] = later_row;
    }
    if (build->options->duplicates == PACK_DUPLICATES_ERROR)
        return true;
    bool keep_last = build->options->duplicates == PACK_DUPLICATES_LAST;
    if (keep_last)
        field_put(kept + ENTRY_ROW_AT, 4, later_row);
    return sorter_add(build->dropped,
                      &(struct sort_record){.order = keep_last ? kept_row : later_row}, err);
}

static bool take_entry(struct builder *builder, const struct sort_record *entry, struct error *err)
{
    if (entry->order != builder->hash)
        builder->namesake_count = 0;
    builder->hash = entry->order;
    for (size_t i = 0; i < builder->namesake_count; i++) {
        bool same;
        if (!compare_keys(builder->build, builder->namesakes[i], entry->data, &same, err))
            return false;
        if (same)
            return note_duplicate(builder->build, builder->namesakes[i], entry->data, err);
    }
    if (builder->namesake_count == NAMESAKES_MAX)
        return too_many_collisions(err);
    memcpy(builder->namesakes[builder->namesake_count++], entry->data, entry->length);
    return builder->build->duplicates > 0 || place_entry(builder, entry, err);
}

static bool write_buckets(struct builder *builder, struct error *err)
{
    struct index_build *build = builder->build;
    struct sort_record entry;
    enum flow flow;
    for (uint64_t done = 0; (flow = sorter_next(builder->sorter, &entry, err)) == FLOW_DATA; done++)
        if (!report(build, 2, done, err) || !take_entry(builder, &entry, err))
            return false;
    bool ok = flow == FLOW_END;
    while (ok && build->duplicates == 0 &&
           (builder->bucket_used > BUCKET_ENTRIES_AT || build->bucket_count < build->home_count))
        ok = close_bucket(builder, false, err);
    return ok;
}

bool index_build(struct index_build *build, struct error *err)
{
    plan(build);
    build->duplicates = build->bucket_count = 0;
    struct builder builder = {.build = build, .bucket_used = BUCKET_ENTRIES_AT};
    builder.sorter = sorter_open(build->options->scratch, build->options->memory, err);
    bool ok = builder.sorter && write_text(&builder, err) && write_starts(build, err) &&
              write_buckets(&builder, err);
    sorter_close(builder.sorter);
    return ok;
}
