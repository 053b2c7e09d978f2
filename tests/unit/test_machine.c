#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "config/machine.h"

static char root[] = "/tmp/nearshard-machine-XXXXXX";

static int make_root(void **state)
{
    (void)state;
    return mkdtemp(root) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *content)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(content, file);
    fclose(file);
}

static void expect_limits(uint64_t memory, uint64_t cores)
{
    struct resources limits = cgroup_limits(root);
    assert_int_equal(limits.memory, memory);
    assert_int_equal(limits.cores, cores);
}

static void test_version_2_takes_the_tightest_on_the_way_up(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/pod/app\n");
    put("sys/fs/cgroup/pod/app/memory.max", "max\n");
    put("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
    expect_limits(UINT64_MAX, UINT64_MAX);
    put("sys/fs/cgroup/pod/memory.max", "1073741824\n");
    put("sys/fs/cgroup/pod/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/pod/app/cpu.max", "250000 100000\n");
    expect_limits(GIB, 3);
}

static void test_version_1_in_a_container_that_sees_the_hosts_path(void **state)
{
    (void)state;
    put("proc/self/cgroup", "5:memory:/docker/f00\n4:cpu,cpuacct:/docker/f00\n1:name=systemd:/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "536870912\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    expect_limits(512 * MIB, UINT64_MAX);
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    expect_limits(512 * MIB, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_version_2_takes_the_tightest_on_the_way_up),
        cmocka_unit_test(test_version_1_in_a_container_that_sees_the_hosts_path),
    };
    return cmocka_run_group_tests(tests, make_root, remove_root);
}
