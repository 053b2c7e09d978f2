/* The disk tier's pins, on real folders. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>

#include "base/metrics.h"
#include "cache/disk/format.h"
#include "cache/disk/pins.h"
#include "cache/disk/store.h"
#include "cache/source.h"
#include "tests/unit/cache_fixture.h"

#define ALL UINT64_MAX

static struct settings *settings;
static struct cache *cache;
static struct store *store;
static struct object *objects[32];
static size_t object_count;
static _Alignas(PAGE_BYTES) uint8_t block[BLOCK_SIZE];

static void start(char *disk, char *second_disk)
{
    struct error err;
    settings = settings_with((char *[]){"--origin=m=origin", disk, second_disk, NULL});
    cache = must(cache_open(settings, &err), &err);
    store = cache_store(cache);
    while (store_is_scanning(store))
        clock_sleep_ms(1);
}

static void stop(void)
{
    while (object_count > 0)
        object_release(objects[--object_count]);
    cache_close(cache);
    settings_free(settings);
    assert_int_equal(metric_value(METRIC_DISK_BYTES), 0);
    assert_int_equal(metric_value(METRIC_DISK_PINNED_BYTES), 0);
}

static struct version *version_of(const char *path, uint64_t blocks)
{
    objects[object_count] = made_up_object(cache, path, blocks * BLOCK_SIZE);
    return objects[object_count++]->version;
}

static struct version *write_all(struct version *version)
{
    for (uint64_t offset = 0; offset < version->size; offset += BLOCK_SIZE)
        store_write(store, version, offset, (struct span){.data = block, .length = BLOCK_SIZE},
                    NULL);
    while (store_backlog(store) > 0)
        clock_sleep_ms(1);
    return version;
}

/* The same chunks of every block, with half of each disk for pins. Returns the shortfall. */
static uint64_t pin(char set, enum pin_kind kind, enum pin_mode mode, const struct version *version,
                    uint64_t chunks)
{
    struct pin pins[16];
    struct pin_request request = {{{(uint8_t)set}}, kind, mode, 50, pins, 0};
    for (; request.count < version->size / BLOCK_SIZE; request.count++)
        pins[request.count] = (struct pin){version, request.count * BLOCK_SIZE, chunks, false};
    struct pin_fit fit;
    struct error err;
    assert_true(store_pin(store, &request, &fit, &err));
    return fit.shortfall;
}

static void keep(char set, const struct version *version)
{
    assert_int_equal(pin(set, PINS_DURABLE, PIN_ALL_OR_NONE, version, ALL), 0);
}

static void assert_holds(const struct version *version, uint64_t chunks)
{
    for (uint64_t offset = 0; offset < version->size; offset += BLOCK_SIZE)
        assert_int_equal(store_verify(store, version, offset, ALL), chunks);
}

static void segment_path(const struct version *version, char path[static 2 * FILE_NAME_SIZE])
{
    file_name(&(struct file_id){version->key, 0}, stpcpy(path, "a/"));
}

static void spoil(const char *path, uint64_t at)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, "spoilt", 6, (off_t)at), 6);
    close(fd);
}

static void test_a_chunk_stays_until_its_last_set_is_gone(void **state)
{
    (void)state;
    start("--disk=a:20M", NULL);
    struct version *shared = version_of("shared", 2);
    keep('a', shared);
    int64_t once = metric_value(METRIC_DISK_PINNED_BYTES);
    keep('b', write_all(shared));
    assert_int_equal(metric_value(METRIC_DISK_PINNED_BYTES), once);

    store_unpin(store, &(struct key){{'a'}});
    version_retire(shared);
    write_all(version_of("flood", 15));
    assert_holds(shared, ALL);
    assert_true(metric_value(METRIC_DISK_BYTES) <= 20 * (int64_t)MIB);

    store_unpin(store, &(struct key){{'b'}});
    store_doom(store, shared);
    write_all(version_of("second flood", 3));
    assert_holds(shared, 0);
    stop();
}

static void test_the_rest_of_a_partly_pinned_block_is_evicted(void **state)
{
    (void)state;
    const uint64_t hot = 0x8000000000f00001;
    start("--disk=a:12M", NULL);
    struct version *table = version_of("table", 8);
    assert_int_equal(pin('a', PINS_DURABLE, PIN_ALL_OR_NONE, table, hot), 0);
    write_all(table);
    write_all(version_of("flood", 3));
    assert_holds(table, hot);

    char path[2 * FILE_NAME_SIZE];
    struct stat status;
    segment_path(table, path);
    assert_int_equal(stat(path, &status), 0);
    assert_in_range(status.st_blocks * 512, 3 * MIB, 4 * MIB);
    stop();
    start("--disk=a:12M", NULL);
    int64_t failures = metric_value(METRIC_CHECKSUM_FAILURES_DISK);
    assert_holds(version_of("table", 8), hot);
    assert_int_equal(metric_value(METRIC_CHECKSUM_FAILURES_DISK), failures);
    stop();
}

static bool is_kept(void *state, const struct key *id)
{
    return id->bytes[0] == *(const uint8_t *)state;
}

static void test_only_durable_pins_outlast_a_restart_on_a_smaller_disk(void **state)
{
    (void)state;
    start("--disk=a:40M", NULL);
    keep('a', write_all(version_of("release", 2)));
    keep('b', write_all(version_of("dropped", 1)));
    pin('c', PINS_RESERVED, PIN_ALL_OR_NONE, write_all(version_of("reserved", 1)), ALL);
    pin('d', PINS_TEMPORARY, PIN_ALL_OR_NONE, write_all(version_of("warm", 1)), ALL);
    stop();

    start("--disk=a:6M", NULL);
    assert_holds(version_of("dropped", 1), ALL);
    assert_holds(version_of("reserved", 1), 0);
    assert_holds(version_of("warm", 1), 0);
    keep('a', version_of("release", 2));
    store_unpin_leftovers(store, is_kept, "a");
    stop();

    start("--disk=a:6M", NULL);
    assert_holds(version_of("release", 2), ALL);
    assert_holds(version_of("dropped", 1), 0);
    stop();
}

static void test_a_refusal_states_the_shortfall_and_pins_nothing(void **state)
{
    (void)state;
    start("--disk=a:20M", NULL);
    struct version *big = version_of("big", 4);
    assert_in_range(pin('a', PINS_RESERVED, PIN_ALL_OR_NONE, big, ALL), 6 * MIB,
                    6 * MIB + 64 * KIB);
    assert_int_equal(pin('a', PINS_TEMPORARY, PIN_DRY_RUN, big, ALL), 0);
    assert_true(pin('a', PINS_TEMPORARY, PIN_ALL_OR_NONE, version_of("huge", 5), ALL) > 0);
    assert_int_equal(metric_value(METRIC_DISK_PINNED_BYTES), 0);

    assert_true(pin('a', PINS_DURABLE, PIN_WHAT_FITS, big, ALL) > 0);
    assert_in_range(metric_value(METRIC_DISK_PINNED_BYTES), 8 * MIB, 10 * MIB);
    stop();
}

static void test_each_disk_keeps_its_share_and_a_copy_of_the_pins(void **state)
{
    (void)state;
    static const char *const names[] = {"0", "1", "2", "3"};
    start("--disk=a:18M", "--disk=b:18M");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        keep(names[i][0], version_of(names[i], 1));
        write_all(objects[i]->version);
    }
    assert_true(pin('x', PINS_DURABLE, PIN_DRY_RUN, version_of("one more", 1), ALL) > 0);
    stop();

    assert_int_equal(remove_tree("a"), 0);
    start("--disk=a:18M", "--disk=b:1M");
    size_t survivors = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        survivors += store_verify(store, version_of(names[i], 1), 0, ALL) == ALL;
    assert_int_equal(survivors, 2);
    stop();
}

static void test_damage_costs_only_the_chunk_that_it_is_in(void **state)
{
    (void)state;
    start("--disk=a:20M", NULL);
    struct version *version = write_all(version_of("release", 1));
    keep('a', version);
    assert_holds(version, ALL);
    assert_true(store_block_state(store, version, 0).is_verified);
    char path[2 * FILE_NAME_SIZE];
    segment_path(version, path);
    spoil(path, segment_layout(version, 0).data_at + 3 * CHUNK_SIZE);
    assert_int_equal(store_read(store, version, 0, BLOCK_SIZE, block, NULL), STORE_MISSED);
    assert_int_equal(store_losses(store), 1);
    assert_false(store_block_state(store, version, 0).is_verified);
    assert_holds(version, ALL - 8);
    stop();

    spoil(path, 0);
    start("--disk=a:20M", NULL);
    version = version_of("release", 1);
    assert_holds(version, ALL - 8);
    assert_int_equal(unlink(path), 0);
    assert_holds(version, 0);
    assert_holds(write_all(version), ALL);
    stop();
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, enter_folder, leave_folder)

int main(void)
{
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = (uint8_t)(i % 251 + 1);
    const struct CMUnitTest tests[] = {
        TEST(test_a_chunk_stays_until_its_last_set_is_gone),
        TEST(test_the_rest_of_a_partly_pinned_block_is_evicted),
        TEST(test_only_durable_pins_outlast_a_restart_on_a_smaller_disk),
        TEST(test_a_refusal_states_the_shortfall_and_pins_nothing),
        TEST(test_each_disk_keeps_its_share_and_a_copy_of_the_pins),
        TEST(test_damage_costs_only_the_chunk_that_it_is_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
