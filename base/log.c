#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/metrics.h"

enum {
    MESSAGES_PER_SECOND = 100
};

static atomic_int least_level = LOG_INFO;

void log_set_level(enum log_level least)
{
    least_level = (int)least;
}

/* The first thread speaks only for what the operator does, such as a reload, so no flood from the
 * others may hide its lines. */
static bool within_rate(int64_t second)
{
    static _Atomic int64_t counted_second;
    static atomic_int count;
    if (atomic_exchange(&counted_second, second) != second)
        count = 0;
    return ++count <= MESSAGES_PER_SECOND || least_level == LOG_DEBUG || gettid() == getpid();
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const names[] = {"debug", "info", "warn", "error"};
    if ((int)level < least_level)
        return;
    int64_t now = clock_wall_ms();
    if (!within_rate(now / 1000)) {
        metric_add(METRIC_LOG_DROPPED, 1);
        return;
    }

    char message[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    time_t second = (time_t)(now / 1000);
    struct tm fields;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&second, &fields));

    struct buffer line = {0};
    buffer_printf(&line, "%s.%03dZ %s ", stamp, (int)(now % 1000), names[level]);
    buffer_append_printable(&line, text_of(message));
    buffer_append_text(&line, TEXT("\n"));
    if (!line.failed)
        fwrite(line.data, 1, line.length, stderr);
    buffer_free(&line);
}
