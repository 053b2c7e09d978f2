#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/checksum.h"
#include "cache/ram/rows.h"

enum {
    ROW_SIZE = 1000,
    BATCH = 256
};

struct fixture {
    struct budget budget;
    struct slabs *slabs;
    struct rows *rows;
    bool loads_hot_rows;
};

/* Stands in for cached blocks, none of which is in use. */
static bool evict_block(void *state)
{
    struct budget *budget = state;
    if (budget->used[RAM_BLOCKS] == 0)
        return false;
    budget_release(budget, RAM_BLOCKS, BLOCK_SIZE);
    return true;
}

static void open_fixture(struct fixture *fixture, uint64_t limit)
{
    struct error err;
    *fixture = (struct fixture){.budget.limit = limit};
    fixture->budget.evictors[RAM_BLOCKS] = (struct evictor){evict_block, &fixture->budget};
    fixture->slabs = slabs_create(limit, &err);
    fixture->rows = rows_create(&fixture->budget, fixture->slabs);
    assert_non_null(fixture->rows);
}

static void close_fixture(struct fixture *fixture)
{
    rows_destroy(fixture->rows);
    assert_int_equal(fixture->budget.used[RAM_ROWS], 0);
    slabs_destroy(fixture->slabs);
}

static void make_row(uint64_t serial, uint64_t id, uint8_t *row)
{
    for (size_t at = 0; at < ROW_SIZE; at += 8) {
        uint64_t word = scramble(serial << 48 | id << 12 | at);
        memcpy(row + at, &word, 8);
    }
}

/* Reads rows as a gather does, checks every hit, and returns how many there were. */
static size_t read_rows(struct fixture *fixture, uint64_t serial, uint64_t first, uint64_t end)
{
    static uint8_t bytes[BATCH * ROW_SIZE];
    size_t hits = 0;
    for (; first < end; first += BATCH) {
        uint64_t ids[BATCH];
        uint32_t missing[BATCH];
        struct row_batch batch = {serial, {8, ROW_SIZE, end},     ids, min_u64(BATCH, end - first),
                                  bytes,  fixture->loads_hot_rows};
        for (size_t i = 0; i < batch.count; i++)
            ids[i] = first + i;
        size_t missed = rows_get(fixture->rows, &batch, missing);
        for (size_t i = 0; i < missed; i++)
            make_row(serial, ids[missing[i]], bytes + (size_t)missing[i] * ROW_SIZE);
        for (size_t i = 0; i < batch.count; i++) {
            uint8_t expected[ROW_SIZE];
            make_row(serial, ids[i], expected);
            assert_true(memcmp(bytes + i * ROW_SIZE, expected, ROW_SIZE) == 0);
        }
        rows_put(fixture->rows, &batch, missing, missed);
        hits += batch.count - missed;
        assert_true(fixture->budget.total <= fixture->budget.limit);
    }
    return hits;
}

static void stream_blocks(struct budget *budget, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_true(budget_reserve(budget, RAM_BLOCKS, BLOCK_SIZE, OVERDRAFT_NONE));
}

static void test_rows_of_two_versions_stay_apart(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, 32 * MIB);
    assert_int_equal(read_rows(&fixture, 1, 0, 5000), 0);
    assert_int_equal(read_rows(&fixture, 2, 0, 5000), 0);
    assert_int_equal(read_rows(&fixture, 1, 0, 5000), 5000);
    close_fixture(&fixture);
}

static void test_blocks_take_from_rows_only_if_they_are_read_again(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, 128 * MIB);
    read_rows(&fixture, 1, 0, 10000);
    read_rows(&fixture, 1, 0, 10000);
    read_rows(&fixture, 1, 10000, 120000);
    uint64_t before = fixture.budget.used[RAM_ROWS];
    assert_in_range(before, 107 * MIB, 112 * MIB);

    stream_blocks(&fixture.budget, 320);
    assert_int_equal(fixture.budget.used[RAM_ROWS], before);
    assert_int_equal(budget_passage(&fixture.budget), 128 * MIB - before);

    fixture.budget.reused_blocks = 128 * MIB;
    stream_blocks(&fixture.budget, 320);
    assert_in_range(fixture.budget.used[RAM_ROWS], 128 * MIB * 45 / 100, before - 16 * MIB);
    assert_int_equal(read_rows(&fixture, 1, 0, 10000), 10000);
    read_rows(&fixture, 1, 10000, 70000);
    close_fixture(&fixture);
}

static void test_rows_that_nobody_reads_yield_to_any_block(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, 128 * MIB);
    read_rows(&fixture, 1, 0, 120000);
    fixture.budget.rows_read_at -= 2 * (int64_t)ROWS_IDLE_MS;
    assert_true(budget_passage(&fixture.budget) > 64 * MIB);
    stream_blocks(&fixture.budget, 320);
    assert_true(fixture.budget.used[RAM_BLOCKS] >= 32 * MIB);
    close_fixture(&fixture);
}

static void count_hot_rows(void *state, const struct hot_row *rows, size_t count)
{
    size_t *by_serial = state;
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(rows[i].size, ROW_SIZE);
        assert_int_equal(rows[i].offset % ROW_SIZE, 8);
        by_serial[rows[i].version_serial] += rows[i].heat >= 4;
    }
}

static void test_rows_loaded_as_hot_outlast_a_scan_until_they_are_demoted(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, 32 * MIB);
    fixture.loads_hot_rows = true;
    read_rows(&fixture, 1, 0, 3000);
    read_rows(&fixture, 2, 0, 2000);
    fixture.loads_hot_rows = false;
    rows_demote(fixture.rows, 1);
    read_rows(&fixture, 3, 0, 40000);

    size_t hot[4] = {0};
    rows_visit(fixture.rows, count_hot_rows, hot);
    assert_int_equal(hot[1], 0);
    assert_int_equal(hot[2], 2000);
    assert_in_range(hot[3], 0, 10); /* A newcomer can be mistaken for one that left. */
    assert_int_equal(read_rows(&fixture, 2, 0, 2000), 2000);
    assert_int_equal(read_rows(&fixture, 1, 0, 3000), 0);
    close_fixture(&fixture);
}

static void test_rows_win_their_share_back_from_blocks(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, 64 * MIB);
    stream_blocks(&fixture.budget, 16);
    read_rows(&fixture, 1, 0, 20000);
    assert_int_equal(read_rows(&fixture, 1, 0, 20000), 20000);
    close_fixture(&fixture);
}

static void test_pressure_from_reads_in_progress_costs_no_rows_and_no_replies(void **state)
{
    (void)state;
    struct fixture fixture;
    open_fixture(&fixture, 64 * MIB);
    struct budget *budget = &fixture.budget;
    read_rows(&fixture, 1, 0, 10000);
    uint64_t rows = budget->used[RAM_ROWS];

    while (budget_reserve(budget, RAM_SMALL, CHUNK_SIZE, OVERDRAFT_PIECE)) {
    }

    assert_true(budget->total <= budget->limit + OVERDRAFT_PIECE);
    assert_true(budget_reserve(budget, RAM_REPLIES, MIB, OVERDRAFT_MOST));
    assert_true(budget_reserve(budget, RAM_METADATA, KIB, OVERDRAFT_MOST));
    assert_false(budget_reserve(budget, RAM_REPLIES, GIB, OVERDRAFT_MOST));
    assert_int_equal(budget->used[RAM_ROWS], rows);
    close_fixture(&fixture);
}

/* A reply is held while its rows are fetched, so it would wait for itself. */
static void test_replies_leave_room_for_the_pieces_that_they_wait_for(void **state)
{
    (void)state;
    for (uint64_t limit = 16 * MIB; limit <= 256 * MIB; limit *= 4) {
        struct fixture fixture;
        open_fixture(&fixture, limit);
        struct budget *budget = &fixture.budget;
        read_rows(&fixture, 1, 0, limit / 4 / ROW_SIZE);
        stream_blocks(budget, limit / BLOCK_SIZE);

        while (budget_reserve(budget, RAM_REPLIES, MIB, OVERDRAFT_MOST))
            continue;

        assert_true(budget->used[RAM_REPLIES] >= limit / 2);
        assert_true(budget_reserve(budget, RAM_SMALL, MIB, OVERDRAFT_PIECE));
        close_fixture(&fixture);
    }
}

static void test_a_spliced_slab_comes_back_with_new_pages(void **state)
{
    (void)state;
    struct error err;
    struct slabs *slabs = slabs_create(SLAB_SIZE, &err);
    uint8_t *slab = slab_take(slabs);
    slab[SLAB_SIZE - 1] = 7;
    slab_return(slabs, slab, false);
    assert_ptr_equal(slab_take(slabs), slab);
    assert_int_equal(slab[SLAB_SIZE - 1], 7);
    slab_return(slabs, slab, true);
    assert_ptr_equal(slab_take(slabs), slab);
    assert_int_equal(slab[SLAB_SIZE - 1], 0);
    slabs_destroy(slabs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rows_of_two_versions_stay_apart),
        cmocka_unit_test(test_blocks_take_from_rows_only_if_they_are_read_again),
        cmocka_unit_test(test_rows_loaded_as_hot_outlast_a_scan_until_they_are_demoted),
        cmocka_unit_test(test_rows_that_nobody_reads_yield_to_any_block),
        cmocka_unit_test(test_rows_win_their_share_back_from_blocks),
        cmocka_unit_test(test_pressure_from_reads_in_progress_costs_no_rows_and_no_replies),
        cmocka_unit_test(test_replies_leave_room_for_the_pieces_that_they_wait_for),
        cmocka_unit_test(test_a_spliced_slab_comes_back_with_new_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
