#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>

#include "server/http/pause.h"

#define PATIENCE_MS 60000

struct stall {
    struct task task;
    sem_t ended;
};

static void stall(struct task *task)
{
    sem_wait(&CONTAINER_OF(task, struct stall, task)->ended);
}

static void count(void *calls)
{
    ++*(int *)calls;
}

static void test_a_stuck_loop_holds_up_no_other_for_good(void **unused)
{
    (void)unused;
    struct error err;
    struct loop *loops[] = {loop_create("free", &err), loop_create("stuck", &err)};
    struct stall stuck = {.task.run = stall};
    sem_init(&stuck.ended, 0, 0);
    loop_post(loops[1], &stuck.task);

    int switches = 0, turns = 0;
    assert_false(pause_loops(loops, 2, 20, count, &switches, &err));
    assert_int_equal(err.kind, ERROR_TIMEOUT);
    assert_int_equal(switches, 0);
    loop_call(loops[0], count, &turns);

    sem_post(&stuck.ended);
    assert_true(pause_loops(loops, 2, PATIENCE_MS, count, &switches, &err));
    assert_int_equal(switches, 1);
    loop_destroy(loops[0]);
    loop_destroy(loops[1]);
    sem_destroy(&stuck.ended);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stuck_loop_holds_up_no_other_for_good),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
