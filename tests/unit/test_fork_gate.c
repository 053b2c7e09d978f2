#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shard/loader/fork_gate.h"

static void pass_the_gate_in_a_child(void)
{
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        fork_gate_enter();
        fork_gate_leave();
        _exit(0);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void test_a_thread_that_stays_inside_does_not_stop_a_fork(void **state)
{
    (void)state;
    alarm(60);
    fork_gate_enter();
    pass_the_gate_in_a_child();
    fork_gate_leave();
    pass_the_gate_in_a_child();
    fork_gate_enter();
    fork_gate_leave();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_thread_that_stays_inside_does_not_stop_a_fork),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
