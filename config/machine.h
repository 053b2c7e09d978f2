/* What this process may use of the machine. It blocks on /proc and /sys. */
#ifndef CONFIG_MACHINE_H
#define CONFIG_MACHINE_H

#include <stdint.h>

struct resources {
    uint64_t memory, cores;
};

/* The tightest limits of the process's cgroups, v1 or v2, and of their parents; UINT64_MAX where
 * there is none. `root` is put before /proc and /sys. */
struct resources cgroup_limits(const char *root);
/* Memory and the cores that affinity allows, within those limits. */
struct resources machine_resources(void);

#endif
