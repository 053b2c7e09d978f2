/* One line per message on standard error, as text or JSON, with users' text escaped. Any thread. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "base/trace.h"

enum log_level {
    LOG_DEBUG,
    LOG_INFO,
    LOG_WARN,
    LOG_ERROR
};

enum log_format {
    LOG_TEXT,
    LOG_JSON
};

void log_set_level(enum log_level least);
void log_set_format(enum log_format format);
/* Beyond 100 messages a second the rest are dropped and counted, so a fault cannot flood. The line
 * names the trace's ids, unless that is NULL. */
void log_for(const struct trace *trace, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

#define log_write(...) log_for(NULL, __VA_ARGS__)
#define log_debug(...) log_write(LOG_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_ERROR, __VA_ARGS__)

/* Begins a line of either log with its time. In JSON that opens the object. */
void log_begin_line(struct buffer *line, enum log_format format, int64_t wall_ms);
/* Adds a string to that object, unless it is absent. */
void log_add_member(struct buffer *line, const char *name, struct text value);

#endif
