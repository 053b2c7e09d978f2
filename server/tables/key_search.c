/* A batch of searches goes in rounds, each of which gathers the next block for all that are not
 * done. So a cold batch waits two or three times, not once for each key. */
#include "server/tables/key_search.h"

#define BATCH 2048

struct slot {
    union {
        struct key_probe probe;
        struct key_recall recall;
    };
    struct text key;        /* That is looked for. */
    struct buffer recalled; /* Or that is being read. */
    char digits[20];
};

struct key_search {
    struct span memory; /* Holds this, and the four arrays. */
    struct version *version;
    struct key_index index;
    struct read_options options;
    struct task resume;
    struct gather *gather;
    enum tier tier;
    bool is_hot;

    struct key_list keys; /* Those not yet begun. */
    uint64_t *rows_found;
    const uint64_t *rows_given;
    struct buffer *keys_found; /* NULL in a search for rows. */

    struct buffer *blocks_read; /* Or NULL. */

    size_t count, first, batch_size; /* The batch is that many, from `first` of `count`. */
    struct slot *slots;
    size_t pending_count;
    uint64_t *wanted;  /* For each pending search its block's number, */
    uint32_t *pending; /* its slot, */
    uint8_t *blocks;   /* and that block. */
};

void key_list_append(struct buffer *texts, struct text key)
{
    uint32_t length = (uint32_t)key.length;
    char *at = buffer_extend(texts, sizeof length + length);
    if (at)
        memcpy(mempcpy(at, &length, sizeof length), key.data ? key.data : "", length);
}

struct text key_list_take(struct key_list *list, char digits[static 20])
{
    list->count--;
    if (list->numbers)
        return text_from_u64(*list->numbers++, digits);
    uint32_t length;
    memcpy(&length, list->texts, sizeof length);
    struct text key = {list->texts + sizeof length, length};
    list->texts = key.data + length;
    return key;
}

static void on_resume(struct task *task)
{
    struct wake *wake = &CONTAINER_OF(task, struct key_search, resume)->options.wake;
    wake->call(wake->state);
}

static struct key_search *create(struct cache *cache, struct version *version,
                                 const struct key_index *index, size_t count,
                                 const struct read_options *options, struct error *err)
{
    size_t most = min_u64(count, BATCH);
    size_t each = sizeof(struct slot) + sizeof(uint64_t) + sizeof(uint32_t) + index->block_size;
    struct span memory;
    struct key_search *search =
        (void *)cache_alloc_span(cache, sizeof *search + most * each, &memory, err);
    if (!search)
        return NULL;
    *search = (struct key_search){.memory = memory,
                                  .version = version_retain(version),
                                  .index = *index,
                                  .options = *options,
                                  .resume.run = on_resume,
                                  .count = count,
                                  .slots = (void *)(search + 1)};
    search->wanted = (void *)(search->slots + most);
    search->blocks = (void *)(search->wanted + most);
    search->pending = (void *)(search->blocks + most * index->block_size);
    return search;
}

struct key_search *key_search_rows(struct cache *cache, struct version *version,
                                   const struct key_index *index, struct key_list keys,
                                   uint64_t *rows, const struct read_options *options,
                                   struct error *err)
{
    struct key_search *search = create(cache, version, index, keys.count, options, err);
    if (search) {
        search->keys = keys;
        search->rows_found = rows;
    }
    return search;
}

struct key_search *key_search_keys(struct cache *cache, struct version *version,
                                   const struct key_index *index, const uint64_t *rows,
                                   size_t count, struct buffer *texts,
                                   const struct read_options *options, struct error *err)
{
    struct key_search *search = create(cache, version, index, count, options, err);
    if (search) {
        search->rows_given = rows;
        search->keys_found = texts;
    }
    return search;
}

void key_search_mark_hot(struct key_search *search)
{
    search->is_hot = true;
}

void key_search_list_blocks(struct key_search *search, struct buffer *numbers)
{
    search->blocks_read = numbers;
}

static void follow(struct key_search *search, uint32_t at, enum key_step step)
{
    const struct slot *slot = &search->slots[at];
    if (step == KEY_READ) {
        search->wanted[search->pending_count] =
            search->keys_found ? slot->recall.block : slot->probe.block;
        search->pending[search->pending_count++] = at;
    } else if (!search->keys_found) {
        search->rows_found[search->first + at] = step == KEY_FOUND ? slot->probe.row : ROW_MISSING;
    }
}

static void begin_batch(struct key_search *search)
{
    search->batch_size = min_u64(search->count - search->first, BATCH);
    for (uint32_t at = 0; at < search->batch_size; at++) {
        struct slot *slot = &search->slots[at];
        if (search->keys_found) {
            uint64_t row = search->rows_given[search->first + at];
            slot->recalled = (struct buffer){0};
            follow(search, at, key_recall_start(&search->index, row, &slot->recall));
        } else {
            slot->key = key_list_take(&search->keys, slot->digits);
            follow(search, at, key_probe_start(&search->index, slot->key, &slot->probe));
        }
    }
}

static bool feed_blocks(struct key_search *search, struct error *err)
{
    const struct key_index *index = &search->index;
    size_t count = search->pending_count;
    search->pending_count = 0;
    if (search->blocks_read)
        buffer_append(search->blocks_read, search->wanted, count * sizeof *search->wanted);
    for (size_t i = 0; i < count; i++) {
        struct slot *slot = &search->slots[search->pending[i]];
        const uint8_t *block = search->blocks + i * index->block_size;
        enum key_step step =
            search->keys_found ? key_recall_feed(index, &slot->recall, block, &slot->recalled, err)
                               : key_probe_feed(index, slot->key, &slot->probe, block, err);
        if (step == KEY_DAMAGED)
            return error_wrap(err, "%.*s", TEXT_ARGS(version_path(search->version)));
        follow(search, search->pending[i], step);
    }
    return true;
}

static enum flow run_round(struct key_search *search, struct error *err)
{
    const struct key_index *index = &search->index;
    struct row_table blocks = {index->blocks_offset, index->block_size, index->block_count};
    if (!search->gather)
        search->gather = (search->is_hot ? gather_hot_rows : gather_rows)(
            search->version, &blocks, search->wanted, search->pending_count, search->blocks,
            &search->options, err);
    enum flow flow = search->gather ? gather_poll(search->gather, err) : FLOW_ERROR;
    if (flow != FLOW_END)
        return flow;
    search->tier = key_search_tier(search);
    gather_close(search->gather);
    search->gather = NULL;
    return feed_blocks(search, err) ? FLOW_END : FLOW_ERROR;
}

static bool end_batch(struct key_search *search, struct error *err)
{
    bool failed = false;
    for (size_t at = 0; search->keys_found && at < search->batch_size; at++) {
        struct buffer *key = &search->slots[at].recalled;
        key_list_append(search->keys_found, buffer_text(key));
        failed = failed || key->failed || search->keys_found->failed;
        buffer_free(key);
    }
    search->first += search->batch_size;
    search->batch_size = 0;
    return !failed || error_no_memory(err);
}

enum flow key_search_poll(struct key_search *search, struct error *err)
{
    if (search->batch_size == 0)
        begin_batch(search);
    while (search->pending_count > 0) {
        enum flow flow = run_round(search, err);
        if (flow != FLOW_END)
            return flow;
    }
    if (!end_batch(search, err))
        return FLOW_ERROR;
    if (search->first == search->count)
        return FLOW_END;
    loop_post(search->options.wake.loop, &search->resume);
    return FLOW_WAIT;
}

enum tier key_search_tier(const struct key_search *search)
{
    return (enum tier)max_u64(search->tier, search->gather ? gather_tier(search->gather) : 0);
}

void key_search_close(struct key_search *search)
{
    if (!search)
        return;
    if (search->count > BATCH)
        loop_cancel(search->options.wake.loop, &search->resume);
    gather_close(search->gather);
    for (size_t at = 0; search->keys_found && at < search->batch_size; at++)
        buffer_free(&search->slots[at].recalled);
    version_release(search->version);
    ref_release(search->memory.owner);
}
