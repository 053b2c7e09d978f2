/* A disk's daily write budget, over midnight. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "cache/disk/index.h"
#include "cache/disk/space.h"

/* Passing midnight is the same as the count's day falling behind. */
static void test_a_new_day_begins_with_a_whole_budget(void **state)
{
    (void)state;
    struct disk disk = {
        .setting = &(struct disk_setting){.daily_writes = 8 * MIB}, .folder_fd = -1, .wear_fd = -1};
    uint64_t day;
    enum disk_state spent;
    do {
        day = (uint64_t)clock_wall_ms() / DAY_MS;
        space_count_written(&disk, 8 * MIB);
        spent = space_state(&disk);
    } while (day != (uint64_t)clock_wall_ms() / DAY_MS);
    assert_int_equal(spent, DISK_BUDGET_SPENT);

    disk.wear_day--;
    assert_int_equal(space_state(&disk), DISK_OK);
    assert_int_equal(space_written_today(&disk), 0);
    space_count_written(&disk, MIB);
    assert_int_equal(disk.wear_bytes, MIB);
    assert_int_equal(space_state(&disk), DISK_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_new_day_begins_with_a_whole_budget)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
