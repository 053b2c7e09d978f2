#include "tools/command/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "config/units.h"

#define TERMINAL_INTERVAL_MS 200
#define PLAIN_INTERVAL_MS (2 * SECOND_MS)
#define ERASE_LINE "\r\033[K"

void progress_start(struct progress *progress, const char *label)
{
    *progress = (struct progress){
        .label = label, .on_terminal = isatty(STDERR_FILENO), .shown_ms = clock_ms()};
}

static void show(const struct progress *progress, uint64_t done, uint64_t total)
{
    char text[UNIT_TEXT_SIZE];
    fprintf(stderr, "%s%s: %s", progress->on_terminal ? ERASE_LINE : "", progress->label,
            size_describe(done, text));
    if (total > 0)
        fprintf(stderr, " of %s (%d%%)", size_describe(total, text),
                (int)(100.0 * (double)done / (double)total));
    fprintf(stderr, ", %s/s", size_describe((uint64_t)progress->rate, text));
    double left_ms = done < total ? (double)(total - done) * SECOND_MS / (progress->rate + 1) : 0;
    if (left_ms > 0 && left_ms < (double)(30 * DAY_MS))
        fprintf(stderr, ", %s left", duration_describe((uint64_t)left_ms, text));
}

bool progress_is_due(const struct progress *progress)
{
    return clock_ms() - progress->shown_ms >=
           (progress->on_terminal ? TERMINAL_INTERVAL_MS : PLAIN_INTERVAL_MS);
}

void progress_update(struct progress *progress, uint64_t done, uint64_t total)
{
    if (!progress_is_due(progress))
        return;
    progress_show(progress, done, total);
    if (!progress->on_terminal)
        fputc('\n', stderr);
}

void progress_show(struct progress *progress, uint64_t done, uint64_t total)
{
    uint64_t elapsed = max_u64(clock_ms() - progress->shown_ms, 1);
    uint64_t gained = done - min_u64(done, progress->shown_bytes);
    double rate = (double)gained * SECOND_MS / (double)elapsed;
    double weight = progress->shown ? (double)elapsed / (double)(elapsed + SECOND_MS) : 1;
    progress->rate += (rate - progress->rate) * weight;
    progress->shown_ms += elapsed;
    progress->shown_bytes = done;
    progress->shown = true;
    show(progress, done, total);
}

void progress_end(struct progress *progress)
{
    if (progress->on_terminal && progress->shown)
        fputs(ERASE_LINE, stderr);
    progress->shown = false;
}
