#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json_string.h"
#include "base/metrics.h"

enum {
    MESSAGES_PER_SECOND = 100
};

static atomic_int least_level = LOG_INFO;
static atomic_int chosen_format = LOG_TEXT;

void log_set_level(enum log_level least)
{
    least_level = (int)least;
}

void log_set_format(enum log_format format)
{
    chosen_format = (int)format;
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

void log_begin_line(struct buffer *line, enum log_format format, int64_t wall_ms)
{
    time_t second = (time_t)(wall_ms / 1000);
    struct tm fields;
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&second, &fields));
    buffer_printf(line, format == LOG_JSON ? "{\"time\":\"%s.%03dZ\"" : "%s.%03dZ", stamp,
                  (int)(wall_ms % 1000));
}

void log_add_member(struct buffer *line, const char *name, struct text value)
{
    if (!value.data)
        return;
    buffer_append_text(line, TEXT(",\""));
    buffer_append_text(line, text_of(name));
    buffer_append_text(line, TEXT("\":"));
    json_write_string(line, value);
}

static void end_as_json(struct buffer *line, const char *level, const char *message,
                        const struct trace *trace)
{
    log_add_member(line, "level", text_of(level));
    log_add_member(line, "message", text_of(message));
    if (trace) {
        log_add_member(line, "request_id", trace->id);
        log_add_member(line, "trace_id", trace_w3c_id(trace));
    }
    buffer_append_text(line, TEXT("}\n"));
}

static void end_as_text(struct buffer *line, const char *level, const char *message,
                        const struct trace *trace)
{
    buffer_printf(line, " %s ", level);
    buffer_append_printable(line, text_of(message));
    if (trace)
        buffer_printf(line, " request_id=%.*s", TEXT_ARGS(trace->id));
    if (trace && trace->parent.data)
        buffer_printf(line, " trace_id=%.*s", TEXT_ARGS(trace_w3c_id(trace)));
    buffer_append_text(line, TEXT("\n"));
}

void log_for(const struct trace *trace, enum log_level level, const char *format, ...)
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

    struct buffer line = {0};
    enum log_format chosen = (enum log_format)chosen_format;
    log_begin_line(&line, chosen, now);
    if (chosen == LOG_JSON)
        end_as_json(&line, names[level], message, trace);
    else
        end_as_text(&line, names[level], message, trace);
    if (!line.failed)
        fwrite(line.data, 1, line.length, stderr);
    buffer_free(&line);
}
