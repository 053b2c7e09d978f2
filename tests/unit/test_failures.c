/* The store and the fills, with each allocation and each disk call failing in turn. A start makes
 * hundreds, so those are sampled. An argument, such as '*', runs in full the scenarios that match
 * it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/file.h"
#include "base/metrics.h"
#include "cache/disk/pins.h"
#include "cache/disk/store.h"
#include "cache/hot_set.h"
#include "cache/parts.h"
#include "cache/purges.h"
#include "server/rollout/plan.h"
#include "server/rollout/registry/folders.h"
#include "server/rollout/registry/head.h"
#include "tests/faults/cache/reads.h"
#include "tests/faults/cache/trials.h"
#include "tests/faults/cache/web_origin.h"
#include "tests/unit/cache_fixture.h"

/* Origins name their objects by size. */
#define TINY 1000
#define SMALL 210000  /* Into a fourth chunk. */
#define LARGE 4200000 /* Into a second block. */
#define DIGITS(size) #size
#define NAMED(folder, size) folder DIGITS(size)
#define READ_WHOLE(folder, size) read_whole(cache, NAMED(folder, size), size)
#define TWO_CHUNKS 3

static struct settings *in_ram, *from_web, *on_disk, *on_small_disk, *web_on_disk;
static const struct settings *settings;
static struct cache *cache;
static struct object *held;

/* What the cache has said that a restart would find. */
static struct promises {
    bool pin, purge, hot_rows;
    uint64_t chunks, revision;
} promised;

static bool start(void)
{
    struct error err = {0};
    if (!cache && !trial_step((cache = cache_open(settings, &err)), "opening", &err))
        return false;
    while (cache->store && store_is_scanning(cache->store))
        usleep(100);
    return true;
}

static void await_rest(void)
{
    while (metric_value(METRIC_FILLS) > 0 || metric_value(METRIC_DISK_WRITES_PENDING) > 0)
        usleep(100);
}

static void stop(void)
{
    object_release(held);
    cache_close(cache);
    held = NULL;
    cache = NULL;
}

static bool restart(void)
{
    stop();
    return start();
}

static void begin_with(const struct settings *chosen)
{
    settings = chosen;
    promised = (struct promises){0};
    web_origin_publish(0);
    remove_tree("disk");
}

static void start_with(const struct settings *chosen)
{
    begin_with(chosen);
    start();
    must(cache, NULL);
}

static void prepare_nothing(void)
{
    begin_with(web_on_disk);
}

static void prepare_ram(void)
{
    start_with(in_ram);
}

static void prepare_web(void)
{
    start_with(from_web);
}

static void prepare_disk(void)
{
    start_with(on_disk);
}

static void open_and_close(void)
{
    start();
    stop();
}

static void read_directory(void)
{
    READ_WHOLE("m/", SMALL);
}

static void read_web_ranges(void)
{
    READ_WHOLE("web/ranges/", TINY);
    READ_WHOLE("web/ranges/", LARGE);
}

static void read_web_stream(void)
{
    READ_WHOLE("web/whole/", LARGE);
}

static void read_bare_stream(void)
{
    READ_WHOLE("web/bare/", SMALL);
}

static void gather_web_rows(void)
{
    read_rows(cache, NAMED("web/ranges/", SMALL));
}

static void evict_all_ram(void)
{
    for (enum ram_use use = 0; use < RAM_USE_COUNT; use++) {
        const struct evictor *evictor = &cache->budget.evictors[use];
        while (evictor->evict && evictor->evict(evictor->state)) {
        }
    }
}

static void write_and_read_back(void)
{
    READ_WHOLE("m/", SMALL);
    await_rest();
    evict_all_ram();
    READ_WHOLE("m/", SMALL);
}

static void prepare_stored(void)
{
    prepare_disk();
    READ_WHOLE("m/", SMALL);
    await_rest();
    stop();
}

static void restart_and_read(void)
{
    int64_t fetched = metric_value(METRIC_ORIGIN_BYTES);
    if (!restart())
        return;
    read_rows(cache, NAMED("m/", SMALL));
    READ_WHOLE("m/", SMALL);
    trial_expect(trial_is_faulty() || trial_breaks_disk() ||
                     metric_value(METRIC_ORIGIN_BYTES) == fetched,
                 "what the disk had is lost");
}

/* Of a version with a block for each index, the start of that block. */
static void write_block(unsigned index, size_t length)
{
    store_write(cache->store, held->version, index * BLOCK_SIZE,
                (struct span){.data = web_origin_content() + index * PAGE_BYTES, .length = length},
                NULL);
    await_rest();
}

static bool has_block(unsigned index, size_t length)
{
    static _Alignas(PAGE_BYTES) uint8_t bytes[MIB];
    uint64_t offset = index * BLOCK_SIZE;
    return store_read(cache->store, held->version, offset, offset + length, bytes, NULL) ==
               STORE_READ &&
           trial_expect(memcmp(bytes, web_origin_content() + index * PAGE_BYTES, length) == 0,
                        "the disk gave wrong bytes");
}

static void hold_table(void)
{
    held = made_up_object(cache, "table", 4 * BLOCK_SIZE);
}

static void prepare_table(void)
{
    prepare_disk();
    hold_table();
}

static void prepare_small_disk(void)
{
    start_with(on_small_disk);
    READ_WHOLE("m/", SMALL);
    await_rest();
    hold_table();
}

/* The disk has room for two. The object that was there goes as a file, and these as holes. */
static void overfill(void)
{
    const unsigned blocks = 3;
    int64_t evictions = metric_value(METRIC_EVICTIONS_DISK);
    const size_t length = 6 * CHUNK_SIZE;
    for (unsigned i = 0; i < blocks; i++)
        write_block(i, length);
    size_t kept = 0;
    for (unsigned i = 0; i < blocks; i++)
        kept += has_block(i, length);
    if (!trial_is_faulty())
        trial_expect(kept == 2 && metric_value(METRIC_EVICTIONS_DISK) > evictions,
                     "%zu blocks are kept", kept);
}

static void pin_and_verify(void)
{
    struct pin pin = {held->version, 0, TWO_CHUNKS, false};
    struct pin_request request = {{{1}}, PINS_DURABLE, PIN_ALL_OR_NONE, 50, &pin, 1};
    struct pin_fit fit;
    struct error err = {0};
    promised.pin = trial_step(store_pin(cache->store, &request, &fit, &err), "pinning", &err) &&
                   fit.shortfall == 0;
    unsigned failed_syncs = trial_is_faulty() ? trial_failed_calls("sync") : 0;
    trial_expect(!promised.pin || failed_syncs == 0, "a pin counts as saved without a sync");
    write_block(0, 2 * CHUNK_SIZE);
    promised.chunks = store_verify(cache->store, held->version, 0, TWO_CHUNKS);
    if (trial_is_faulty())
        trial_expect(!promised.chunks || trial_failed_calls("sync") == failed_syncs,
                     "chunks count as verified without a sync");
    else
        trial_expect(promised.pin && promised.chunks == TWO_CHUNKS, "a release cannot be held");
}

/* A disk that is full or keeps failing takes nothing for a while. A write that broke off leaves a
 * head that names missing chunks, which count as stored until they are read. */
static void restart_with_table(void)
{
    restart();
    must(cache, NULL);
    hold_table();
    for (uint64_t offset = 0; offset < held->version->size; offset += BLOCK_SIZE)
        store_verify(cache->store, held->version, offset, UINT64_MAX);
}

static void find_pins(void)
{
    restart_with_table();
    trial_expect(promised.chunks != TWO_CHUNKS || has_block(0, 2 * CHUNK_SIZE),
                 "verified chunks are lost");
    write_block(0, 2 * CHUNK_SIZE);
    trial_expect(!promised.pin ||
                     store_block_state(cache->store, held->version, 0).pinned == TWO_CHUNKS,
                 "a pin is lost");
}

static void bring_disk_back(void)
{
    if (trial_breaks_disk())
        restart_with_table();
}

static void prepare_pinned(void)
{
    prepare_table();
    pin_and_verify();
    stop();
}

static void unpin(void)
{
    store_unpin(cache->store, &(struct key){{1}});
    trial_expect(metric_value(METRIC_DISK_PINNED_BYTES) == 0, "a pin stays");
}

static void prepare_to_unpin(void)
{
    prepare_table();
    pin_and_verify();
}

static void prepare_to_purge(void)
{
    start_with(web_on_disk);
    READ_WHOLE("web/ranges/", TINY);
    await_rest();
    web_origin_publish(1);
}

static void purge(void)
{
    struct error err = {0};
    error_no_memory(&err);
    json_t *log = purge_to_json(TEXT("web/"), true, 1);
    if (trial_step(log && purges_merge(cache->purges, log, &err), "purging", &err))
        promised.purge = trial_step(purges_save(cache->purges, &err), "saving a purge", &err);
    json_decref(log);
}

static void find_purge(void)
{
    if (restart() && promised.purge)
        READ_WHOLE("web/ranges/", TINY);
}

static void prepare_purged(void)
{
    prepare_to_purge();
    purge();
    stop();
}

static void find_only_that_purge(void)
{
    if (restart() && store_disk_works(cache->store, 0))
        trial_expect(purges_latest(cache->purges) == 1 ||
                         (trial_breaks_disk() && purges_latest(cache->purges) > 1),
                     "the list of purges has changed");
}

static void prepare_rows(void)
{
    /* Only a version with a parsed header counts as having rows. */
    static struct ref header = {.count = INT32_MAX};
    prepare_ram();
    held = must(read_name(cache, NAMED("m/", SMALL)), NULL);
    version_attach(held->version, &header);
    read_rows(cache, NAMED("m/", SMALL));
    await_rest();
}

static void save_and_load_hot_rows(void)
{
    struct hot_set taken = {0}, loaded = {0};
    struct buffer bytes = {0};
    struct error err = {0};
    if (trial_step(hot_set_take(&taken, cache, 100, NULL, NULL, &err), "taking rows", &err))
        hot_set_encode(&taken, &bytes);
    if (bytes.length > 0 && !bytes.failed &&
        trial_step(hot_set_decode(&loaded, cache, buffer_text(&bytes), &err), "decoding", &err))
        trial_expect(loaded.row_count == 3, "%zu hot rows came back", loaded.row_count);
    trial_expect(loaded.row_count > 0 || trial_is_faulty(), "no hot row came back");
    hot_set_free(&taken);
    hot_set_free(&loaded);
    buffer_free(&bytes);
}

static struct document *make_release(uint64_t revision, struct error *err)
{
    struct plan_file file = {.path = TEXT("table"), .object = held};
    struct plan *plan = plan_create(cache, &(struct plan_terms){.copies = 1}, &file, 1, err);
    struct document *draft = plan ? document_create(DOCUMENT_RELEASE, "v1", err) : NULL;
    if (draft) {
        draft->revision = revision;
        draft->fields = json_object();
    }
    if (draft && !(document_set_plan(draft, plan, err) && document_make_head(draft, err))) {
        document_release(draft);
        draft = NULL;
    }
    plan_release(plan);
    return draft;
}

static void load_release(struct registry_folders *folders)
{
    struct error err = {0};
    error_no_memory(&err);
    struct documents *documents = documents_create();
    if (trial_step(documents && registry_folders_load(folders, cache, &documents, &err),
                   "loading documents", &err)) {
        const struct document *found = documents_find(documents, DOCUMENT_RELEASE, TEXT("v1"));
        trial_expect((found ? found->revision : 0) >= promised.revision, "a release is lost");
        trial_expect(!found || (found->plan && found->plan->files[0].object), "a plan is lost");
    }
    trial_expect(registry_folders_damaged(folders) == 0, "a sound document was set aside");
    documents_release(documents);
}

static void save_release(struct registry_folders *folders)
{
    struct error err = {0};
    struct document *release = make_release(promised.revision + 1, &err);
    if (trial_step(release && registry_folders_save(folders, release, &err), "saving", &err)) {
        promised.revision++;
        trial_expect(!trial_is_faulty() || trial_failed_calls("sync") == 0,
                     "a document counts as saved without a sync");
    }
    document_release(release);
}

static void use_registry(void (*use)(struct registry_folders *))
{
    struct error err = {0};
    struct registry_folders *folders = registry_folders_open(cache->store, &settings->disk, &err);
    if (trial_step(folders, "opening the registry", &err))
        use(folders);
    registry_folders_close(folders);
}

static void save_document(void)
{
    use_registry(save_release);
}

static void load_document(void)
{
    use_registry(load_release);
}

static void find_document(void)
{
    bring_disk_back();
    load_document();
}

static void prepare_document(void)
{
    prepare_table();
    save_document();
}

static const struct scenario scenarios[] = {
    {"a first start", prepare_nothing, open_and_close, await_rest, stop, true, 17},
    {"a directory", prepare_ram, read_directory, await_rest, stop, true, 1},
    {"ranges", prepare_web, read_web_ranges, await_rest, stop, false, 1},
    {"a stream", prepare_web, read_web_stream, await_rest, stop, false, 1},
    {"a bare stream", prepare_web, read_bare_stream, await_rest, stop, false, 1},
    {"rows", prepare_web, gather_web_rows, await_rest, stop, false, 1},
    {"hot rows", prepare_rows, save_and_load_hot_rows, await_rest, stop, false, 1},
    {"writing to disk", prepare_disk, write_and_read_back, await_rest, stop, true, 1},
    {"reading after a restart", prepare_stored, restart_and_read, await_rest, stop, true, 17},
    {"eviction", prepare_small_disk, overfill, bring_disk_back, stop, true, 1},
    {"pinning", prepare_table, pin_and_verify, find_pins, stop, true, 1},
    {"unpinning", prepare_to_unpin, unpin, await_rest, stop, true, 1},
    {"a start with pins", prepare_pinned, open_and_close, find_pins, stop, true, 17},
    {"purging", prepare_to_purge, purge, find_purge, stop, true, 1},
    {"a start with purges", prepare_purged, find_only_that_purge, find_purge, stop, true, 17},
    {"saving a document", prepare_document, save_document, find_document, stop, true, 1},
    {"loading a document", prepare_document, load_document, bring_disk_back, stop, true, 1},
};

static bool is_thorough;

static void run_scenario(void **scenario)
{
    assert_int_equal(trials_run(*scenario, is_thorough), 0);
}

/* Thousands of syncs would take minutes on a device. */
static int enter_quick_folder(void)
{
    return enter_folder_in(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
}

static int set_up(void **state)
{
    (void)state;
    char web[128];
    int port = web_origin_start();
    snprintf(web, sizeof web, "--origin=web=http://127.0.0.1:%d", port);
    char *directory = "--origin=m=origin", *disk = "--disk=disk:32M";
    char *few = "--origin-connections=2", *once = "--origin-retries=0";
    if (port == 0 || enter_quick_folder() != 0 || !file_make_folders("trials/origin") ||
        chdir("trials") != 0 || !reads_start() ||
        !file_replace(NAMED("origin/", SMALL), web_origin_content(), SMALL))
        return 1;
    in_ram = settings_with((char *[]){directory, few, "--disk=none", NULL});
    on_disk = settings_with((char *[]){directory, few, disk, NULL});
    on_small_disk = settings_with((char *[]){directory, few, "--disk=disk:1M", NULL});
    from_web = settings_with((char *[]){web, few, once, "--disk=none", NULL});
    web_on_disk = settings_with((char *[]){web, few, once, disk, NULL});
    return 0;
}

static int tear_down(void **state)
{
    settings_free(in_ram);
    settings_free(on_disk);
    settings_free(on_small_disk);
    settings_free(from_web);
    settings_free(web_on_disk);
    reads_stop();
    web_origin_stop();
    return leave_folder(state);
}

int main(int count, char **arguments)
{
    struct CMUnitTest tests[COUNT_OF(scenarios)];
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        tests[i] = (struct CMUnitTest){.name = scenarios[i].name,
                                       .test_func = run_scenario,
                                       .initial_state = (void *)&scenarios[i]};
    is_thorough = count > 1;
    if (is_thorough)
        cmocka_set_test_filter(arguments[1]);
    trials_set_up();
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
