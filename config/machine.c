#include "config/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "config/small_file.h"

#define FILE_SIZE_MAX (64 * KIB)

/* The index-th word of a file in the folder. "max", -1 and a missing file give UINT64_MAX. */
static uint64_t read_number(const char *folder, const char *name, int index)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct buffer content = {0};
    struct error ignored;
    uint64_t number = UINT64_MAX;
    if (small_file_read(path, FILE_SIZE_MAX, &content, &ignored)) {
        struct text rest = text_trim(buffer_text(&content));
        struct text word;
        for (int i = 0; text_split(&rest, ' ', &word); i++)
            if (i == index && !text_to_u64(word, &number))
                number = UINT64_MAX;
    }
    buffer_free(&content);
    return number;
}

static void limit_cores(struct resources *limits, uint64_t quota, uint64_t period)
{
    if (quota != UINT64_MAX && period != UINT64_MAX && period > 0)
        limits->cores = min_u64(limits->cores, divide_up(quota, period));
}

/* A folder has the files of one version, and of v1 only those of its own controllers. */
static void read_folder(struct resources *limits, const char *folder)
{
    limits->memory = min_u64(limits->memory, read_number(folder, "memory.max", 0));
    limits->memory = min_u64(limits->memory, read_number(folder, "memory.limit_in_bytes", 0));
    limit_cores(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    limit_cores(limits, read_number(folder, "cpu.cfs_quota_us", 0),
                read_number(folder, "cpu.cfs_period_us", 0));
}

/* A container may see the host's path but have its own group mounted at the top, so the way up
 * passes over folders that do not exist. */
static void read_hierarchy(struct resources *limits, const char *root, struct text controllers,
                           struct text path)
{
    for (const char *slash = path.data + path.length; slash;) {
        size_t length = (size_t)(slash - path.data);
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%.*s%.*s", root, TEXT_ARGS(controllers),
                 (int)length, path.data);
        read_folder(limits, folder);
        slash = memrchr(path.data, '/', length);
    }
}

struct resources cgroup_limits(const char *root)
{
    struct resources limits = {UINT64_MAX, UINT64_MAX};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    struct buffer groups = {0};
    struct error ignored;
    small_file_read(path, FILE_SIZE_MAX, &groups, &ignored);
    struct text rest = buffer_text(&groups);
    for (struct text line, id, controllers; text_split(&rest, '\n', &line);)
        if (text_split(&line, ':', &id) && text_split(&line, ':', &controllers) && line.data)
            read_hierarchy(&limits, root, controllers, line);
    buffer_free(&groups);
    return limits;
}

struct resources machine_resources(void)
{
    struct resources limits = cgroup_limits("");
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return (struct resources){min_u64(memory, limits.memory),
                              min_u64(cores > 0 ? (uint64_t)cores : 1, limits.cores)};
}
