#include "tests/faults/cache/trials.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/metrics.h"
#include "tests/faults/allocations.h"

/* As tests/support/disk_faults.c has them. */
#define RULES "/proc/self/cwd/../disk-faults"
#define HITS RULES ".hits"
#define SHORT (-3)
#define EVERY_CALL "open,read,write,punch,sync,rename,remove,mkdir,stat,list"

enum {
    HANG_SECONDS = 60,
    DESCRIPTORS_MAX = 128
};

static const struct fault {
    const char *name;
    const char *calls; /* NULL for allocations. */
    int effect;
    bool persists;
} faults[] = {
    {"one allocation failing", NULL, 0, false},
    {"all allocations failing", NULL, 0, true},
    {"one disk call failing", EVERY_CALL, EIO, false},
    {"all disk calls failing", EVERY_CALL, EIO, true},
    {"a full disk", "write", ENOSPC, true},
    {"short reads and writes", "read,write", SHORT, true},
};

static const struct fault *fault;
static bool is_armed;
static char trial_name[128];
static unsigned complaints;

bool trial_expect(bool holds, const char *format, ...)
{
    if (holds)
        return true;
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    printf("%s: %s%s\n", trial_name, is_armed ? "" : "with no fault, ", message);
    complaints++;
    return false;
}

bool trial_step(bool ok, const char *step, const struct error *err)
{
    if (ok)
        return true;
    bool is_fair = err->kind == ERROR_OVERLOAD || err->kind == ERROR_SYSTEM ||
                   err->kind == ERROR_UPSTREAM || err->kind == ERROR_TIMEOUT;
    trial_expect(trial_is_faulty() && is_fair && err->message[0], "%s failed with error %d: %s",
                 step, err->kind, err->message);
    return false;
}

bool trial_is_faulty(void)
{
    return is_armed && fault->effect != SHORT;
}

bool trial_breaks_disk(void)
{
    return fault->effect == EIO || fault->effect == ENOSPC;
}

unsigned trial_failed_calls(const char *call)
{
    unsigned count = 0;
    char line[2 * PATH_MAX];
    FILE *hits = fault->calls ? fopen(HITS, "re") : NULL;
    while (hits && fgets(line, sizeof line, hits))
        count += strncmp(line + strcspn(line, " ") + 1, call, strlen(call)) == 0;
    if (hits)
        fclose(hits);
    return count;
}

static void save_text(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0)
        abort();
}

static void arm(uint64_t after)
{
    static unsigned rules;
    is_armed = true;
    if (!fault->calls) {
        allocations_fail((struct allocation_fault){after, fault->persists, true});
        return;
    }
    char folder[PATH_MAX], rule[2 * PATH_MAX];
    snprintf(rule, sizeof rule, "%u %s %d %" PRIu64 " %d %s\n", rules++, fault->calls,
             fault->effect, after, fault->persists ? -1 : 1, getcwd(folder, sizeof folder));
    save_text(HITS, "");
    save_text(RULES, rule);
}

/* Whether the fault has struck. */
static bool disarm(void)
{
    is_armed = false;
    if (!fault->calls)
        return allocations_restore() > 0;
    save_text(RULES, "");
    return trial_failed_calls("") > 0;
}

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void expect_gauges_at_rest(void)
{
    static const enum metric gauges[] = {
        METRIC_RAM_BLOCKS,  METRIC_RAM_SMALL,  METRIC_RAM_ROWS,          METRIC_RAM_METADATA,
        METRIC_RAM_REPLIES, METRIC_DISK_BYTES, METRIC_DISK_PINNED_BYTES, METRIC_DISK_WRITES_PENDING,
        METRIC_DISK_SCANS,  METRIC_FILLS};
    for (size_t i = 0; i < COUNT_OF(gauges); i++) {
        int64_t left = metric_value(gauges[i]);
        if (!trial_expect(left == 0, "gauge %zu of the list stays at %" PRId64, i, left))
            metric_add(gauges[i], -left);
    }
}

static bool run_trial(const struct scenario *scenario, uint64_t after)
{
    snprintf(trial_name, sizeof trial_name, "%s, with %s after %" PRIu64, scenario->name,
             fault->name, after);
    alarm(HANG_SECONDS);
    int descriptors = count_descriptors();
    scenario->prepare();
    arm(after);
    scenario->act();
    bool has_struck = disarm();
    scenario->recover();
    scenario->act();
    scenario->end();
    expect_gauges_at_rest();
    trial_expect(count_descriptors() == descriptors, "a descriptor stays open");
    alarm(0);
    return has_struck;
}

unsigned trials_run(const struct scenario *scenario, bool is_thorough)
{
    uint64_t stride = is_thorough ? 1 : scenario->stride;
    complaints = 0;
    /* Libraries set themselves up at their first use, and do not try that twice. */
    fault = &faults[0];
    run_trial(scenario, UINT64_MAX);
    for (; fault < faults + COUNT_OF(faults); fault++) {
        if (fault->calls && !scenario->has_disk_calls)
            continue;
        unsigned struck = 0;
        while (run_trial(scenario, struck * stride)) {
            struck++;
            if (fault->effect == SHORT)
                break; /* Short calls lose nothing, so one trial can have them all. */
        }
        bool may_miss = fault->effect == ENOSPC || fault->effect == SHORT;
        trial_expect(struck > 0 || may_miss, "nothing was made to fail");
        if (is_thorough)
            printf("%s: %u trials with %s\n", scenario->name, struck, fault->name);
    }
    return complaints;
}

void __asan_on_error(void) /* NOLINT(bugprone-reserved-identifier, cert-dcl*) */
{
    dprintf(STDERR_FILENO, "In the trial of %s\n", trial_name);
}

static void report_hang(int signal_number)
{
    static const char verdict[] = ": it hangs\n";
    if (write(STDERR_FILENO, trial_name, sizeof trial_name) > 0 &&
        write(STDERR_FILENO, verdict, sizeof verdict - 1) > 0)
        _exit(signal_number);
    abort();
}

/* Every trial starts threads and touches a new RAM tier. */
static void make_trials_cheap(void)
{
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, MIB);
    pthread_setattr_default_np(&small);
    pthread_attr_destroy(&small);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

void trials_set_up(void)
{
    make_trials_cheap();
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("DISK_FAULTS", RULES, 1); /* NOLINT(concurrency-mt-unsafe) */
    signal(SIGALRM, report_hang);
    signal(SIGPIPE, SIG_IGN);
}
