#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/checksum.h"
#include "cache/s3fifo.h"

enum {
    KEYS = 4000,
    ROOM = 100
};

static struct s3fifo fifo;
static struct s3fifo_node nodes[KEYS];

static void reset(void)
{
    s3fifo_free(&fifo);
    s3fifo_init(&fifo);
    for (size_t key = 0; key < KEYS; key++)
        nodes[key].link = (struct list){0};
}

/* Returns whether it was a hit. */
static bool use(size_t key)
{
    if (list_is_linked(&nodes[key].link)) {
        s3fifo_touch(&nodes[key]);
        return true;
    }
    if (fifo.count == ROOM)
        assert_non_null(s3fifo_evict(&fifo, NULL));
    s3fifo_insert(&fifo, &nodes[key], scramble(key + 1), 1);
    return false;
}

static size_t hits_among(size_t first, size_t end)
{
    size_t hits = 0;
    for (size_t key = first; key < end; key++)
        hits += use(key);
    return hits;
}

static void test_a_scan_leaves_what_was_used_twice(void **state)
{
    (void)state;
    reset();
    hits_among(0, 80);
    hits_among(0, 80);
    assert_int_equal(hits_among(100, KEYS), 0);
    assert_int_equal(hits_among(0, 80), 80);
}

static void test_what_returns_soon_after_leaving_goes_to_the_main_queue(void **state)
{
    (void)state;
    reset();
    hits_among(0, ROOM + 10);
    assert_false(use(3));
    assert_int_equal(nodes[3].queue, S3FIFO_MAIN);

    hits_among(1000, 2000);
    assert_false(use(5));
    assert_int_equal(nodes[5].queue, S3FIFO_SMALL);
}

static void test_the_doomed_leave_first_unless_used_again(void **state)
{
    (void)state;
    reset();
    hits_among(0, 10);
    hits_among(0, 10);
    s3fifo_doom(&fifo, &nodes[6]);
    s3fifo_doom(&fifo, &nodes[7]);
    use(6);
    assert_ptr_equal(s3fifo_evict(&fifo, NULL), &nodes[7]);
    assert_true(list_is_linked(&nodes[6].link));
}

static bool is_not_the_fifth(struct s3fifo_node *node)
{
    return node != &nodes[5];
}

static void test_busy_entries_are_passed_over(void **state)
{
    (void)state;
    reset();
    for (int round = 0; round < 4; round++)
        hits_among(0, 10);
    assert_ptr_equal(s3fifo_evict(&fifo, is_not_the_fifth), &nodes[5]);
    assert_null(s3fifo_evict(&fifo, is_not_the_fifth));
    assert_int_equal(fifo.count, 9);
}

static void test_costs_follow_their_entries(void **state)
{
    (void)state;
    reset();
    hits_among(0, 2);
    s3fifo_set_cost(&fifo, &nodes[0], 50);
    s3fifo_set_cost(&fifo, &nodes[0], 20);
    assert_int_equal(fifo.costs[S3FIFO_SMALL], 21);
    s3fifo_remove(&fifo, &nodes[0]);
    assert_int_equal(fifo.costs[S3FIFO_SMALL], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_scan_leaves_what_was_used_twice),
        cmocka_unit_test(test_what_returns_soon_after_leaving_goes_to_the_main_queue),
        cmocka_unit_test(test_the_doomed_leave_first_unless_used_again),
        cmocka_unit_test(test_busy_entries_are_passed_over),
        cmocka_unit_test(test_costs_follow_their_entries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
