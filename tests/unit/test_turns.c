#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>

#include "base/pool.h"
#include "base/turns.h"
#include "config/settings.h"
#include "server/tables/offload.h"

enum {
    EACH = 200
};

static struct list links[PRIORITY_COUNT][EACH];

static void fill_queues(struct turns *turns)
{
    turns_init(turns);
    for (size_t priority = 0; priority < PRIORITY_COUNT; priority++)
        for (size_t i = 0; i < EACH; i++)
            list_append(&turns->queues[priority], &links[priority][i]);
}

static void test_the_urgent_go_first_and_nobody_starves(void **state)
{
    (void)state;
    struct turns turns;
    fill_queues(&turns);
    size_t served[PRIORITY_COUNT] = {0};
    size_t last_turn[PRIORITY_COUNT] = {0};
    for (size_t turn = 1; turn <= EACH; turn++) {
        enum priority priority;
        struct list *link = turns_take(&turns, (struct turn_limits){1, 1, 1}, &priority);
        assert_ptr_equal(link, &links[priority][served[priority]++]);
        assert_true(turn > TURNS_PASSED_MOST || priority == PRIORITY_URGENT);
        turns.running[priority]--;
        last_turn[priority] = turn;
        for (size_t other = 0; other < PRIORITY_COUNT; other++)
            assert_true(turn - last_turn[other] < TURNS_PASSED_MOST + PRIORITY_COUNT);
    }
    assert_true(served[PRIORITY_URGENT] >= EACH * 4 / 5);
}

static size_t take_all(struct turns *turns, struct turn_limits limits)
{
    enum priority priority;
    while (turns_take(turns, limits, &priority))
        continue;
    return turns_running(turns);
}

static void test_each_limit_leaves_room_for_the_more_urgent(void **state)
{
    (void)state;
    struct turn_limits limits = {8, turns_beside_reserve(8, 8), 2};
    struct turns turns;
    turns_init(&turns);
    const size_t running[] = {8, 7, 7, 2};
    for (size_t priority = PRIORITY_COUNT; priority-- > 0;) {
        for (size_t i = 0; i < EACH; i++)
            list_append(&turns.queues[priority], &links[priority][i]);
        assert_int_equal(take_all(&turns, limits), running[priority]);
    }
    assert_int_equal(turns_beside_reserve(1, 8), 1);
    assert_int_equal(turns_beside_reserve(2, 8), 1);
    assert_int_equal(turns_beside_reserve(32, 8), 28);
}

/* Says that it has started, and then blocks, as a read of a slow disk does. */
struct held_task {
    struct task task;
    sem_t started, released;
};

static void hold(struct task *task)
{
    struct held_task *held = CONTAINER_OF(task, struct held_task, task);
    sem_post(&held->started);
    sem_wait(&held->released);
}

static void submit(struct pool *pool, struct held_task *held, enum priority priority)
{
    held->task = (struct task){.run = hold};
    sem_init(&held->started, 0, 0);
    sem_init(&held->released, 0, 0);
    pool_submit(pool, &held->task, priority);
}

static void test_an_urgent_task_passes_bulk_that_fills_a_pool(void **state)
{
    (void)state;
    struct error err;
    struct pool *pool = pool_create("test", 4, &err);
    pool_favour_urgent(pool, 1);
    struct held_task bulk[6];
    for (size_t i = 0; i < COUNT_OF(bulk); i++)
        submit(pool, &bulk[i], PRIORITY_BULK);
    for (size_t i = 0; i < 3; i++)
        sem_wait(&bulk[i].started);

    struct held_task row;
    submit(pool, &row, PRIORITY_URGENT);
    sem_wait(&row.started);
    assert_int_equal(pool_waiting(pool), 3);

    /* Beside the row one runs at a time, so two threads are left for a task that became urgent. */
    for (size_t i = 0; i < 3; i++)
        sem_post(&bulk[i].released);
    sem_wait(&bulk[3].started);
    pool_hasten(pool, &bulk[5].task, PRIORITY_URGENT);
    sem_wait(&bulk[5].started);
    assert_int_equal(pool_waiting(pool), 1);

    sem_post(&row.released);
    for (size_t i = 3; i < COUNT_OF(bulk); i++)
        sem_post(&bulk[i].released);
    pool_destroy(pool);
    assert_int_equal(sem_trywait(&bulk[4].started), 0);
}

static void leave_alone(struct offload *offload)
{
    (void)offload;
}

static void test_a_full_compute_queue_refuses_all_but_background_work(void **state)
{
    (void)state;
    struct error err;
    struct settings settings = {.max_queued_reads = 2};
    struct node node = {.settings = &settings, .compute = pool_create("test", 1, &err)};
    struct wake wake = {.loop = loop_create("test", &err)};
    struct held_task first;
    submit(node.compute, &first, PRIORITY_URGENT);
    sem_wait(&first.started);

    struct offload work[4];
    for (size_t i = 0; i < COUNT_OF(work); i++) {
        struct span out;
        work[i] = (struct offload){.destroy = leave_alone};
        offload_submit(&work[i], &node, wake, i < 3 ? PRIORITY_URGENT : PRIORITY_BACKGROUND);
        assert_int_equal(offload_poll(&work[i], &out, &err), i == 2 ? FLOW_ERROR : FLOW_WAIT);
        offload_close(&work[i]);
    }
    assert_int_equal(err.kind, ERROR_OVERLOAD);
    assert_int_equal(pool_waiting(node.compute), 3);
    sem_post(&first.released);
    pool_destroy(node.compute);
    loop_destroy(wake.loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_urgent_go_first_and_nobody_starves),
        cmocka_unit_test(test_each_limit_leaves_room_for_the_more_urgent),
        cmocka_unit_test(test_an_urgent_task_passes_bulk_that_fills_a_pool),
        cmocka_unit_test(test_a_full_compute_queue_refuses_all_but_background_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
