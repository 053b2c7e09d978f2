#include "base/process_metrics.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/metrics_table.h"
#include "base/metrics_text.h"

#define AS_IDENTIFIER(id, ...) ROW_##id,
enum row {
    PROCESS_METRICS(AS_IDENTIFIER)
};
#undef AS_IDENTIFIER

static uint64_t started_ms;

__attribute__((constructor)) static void note_start(void)
{
    started_ms = (uint64_t)clock_wall_ms();
}

static void render(struct buffer *out, enum row row, uint64_t value)
{
    static const struct metric_spec specs[] = {PROCESS_METRICS(PROCESS_METRIC_SPEC)};
    metrics_render_head(out, &specs[row]);
    metrics_render_sample(out, &specs[row], TEXT(""), value);
}

/* Since Linux 6.2 the folder's size is the count. A process that cannot open it has reached its
 * limit, which is when the figure matters. */
static void render_descriptors(struct buffer *out)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    render(out, ROW_MAX_FDS, limit.rlim_cur);
    struct stat status;
    if (stat("/proc/self/fd", &status) == 0 && status.st_size > 0) {
        render(out, ROW_OPEN_FDS, (uint64_t)status.st_size);
        return;
    }
    DIR *folder = opendir("/proc/self/fd");
    if (!folder) {
        if (errno == EMFILE)
            render(out, ROW_OPEN_FDS, limit.rlim_cur);
        return;
    }
    uint64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    render(out, ROW_OPEN_FDS, count - 1);
}

/* proc(5) numbers the fields. The second is a name in brackets, which may hold anything. */
static void render_stat(struct buffer *out)
{
    char line[1024];
    int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t length = read(fd, line, sizeof line);
    close(fd);
    const char *name_end = length > 0 ? memrchr(line, ')', (size_t)length) : NULL;
    if (!name_end)
        return;
    struct text rest = {name_end, (size_t)(line + length - name_end)}, field;
    for (int number = 2; text_split(&rest, ' ', &field); number++) {
        uint64_t value;
        if (!text_to_u64(field, &value))
            continue;
        if (number == 20)
            render(out, ROW_THREADS, value);
        else if (number == 23)
            render(out, ROW_VIRTUAL, value);
        else if (number == 24)
            render(out, ROW_RESIDENT, value * (uint64_t)sysconf(_SC_PAGESIZE));
    }
}

void process_render_metrics(struct buffer *out)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    render(out, ROW_CPU, (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec);
    render(out, ROW_START, started_ms * 1000000);
    render_descriptors(out);
    render_stat(out);
}
