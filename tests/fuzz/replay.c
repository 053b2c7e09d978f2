/* Every fuzz target's seeds and past findings: whole, cut short, and with each allocation failing
 * in turn, once and from then on. An argument chooses targets. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/fuzz/target.h"

#define CUTS 32

static const struct fuzz_target *target;
static size_t seed_count;

static void replay(struct text input, bool is_good)
{
    seed_count++;
    struct outcome usual = fuzz_run(target, input);
    if (usual.is_accepted != is_good)
        fail_msg("seed %zu was %s %s", seed_count, is_good ? "refused:" : "accepted",
                 fuzz_refusal());
    for (uint64_t i = 0; i < 2 * usual.allocations; i++)
        fuzz_run_short(target, input, usual,
                       (struct allocation_fault){.after = i / 2, .persists = i % 2});
    for (size_t i = 1; i < CUTS; i++)
        fuzz_run(target, (struct text){input.data, input.length * i / CUTS});
}

static void test_seeds(void **state)
{
    target = *state;
    seed_count = 0;
    fuzz_sow(target, replay);
    assert_true(seed_count > 0);
}

int main(int argc, char **argv)
{
#define TEST(name) {#name, test_seeds, NULL, NULL, (void *)&name##_target},
    const struct CMUnitTest tests[] = {FUZZ_TARGETS(TEST)};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
