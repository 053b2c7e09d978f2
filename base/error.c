#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append_cause(struct error *err, const char *cause)
{
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, ": %s", cause);
}

bool error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->kind = kind;
    return false;
}

bool error_errno(struct error *err, int number, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    char scratch[128];
    append_cause(err, strerror_r(number, scratch, sizeof scratch));
    err->kind = ERROR_SYSTEM;
    return false;
}

bool error_wrap(struct error *err, const char *format, ...)
{
    struct error cause = *err;
    va_list args;
    va_start(args, format);
    /* A long name in the context must not push the cause out. */
    vsnprintf(err->message, sizeof err->message / 2, format, args);
    va_end(args);
    append_cause(err, cause.message);
    return false;
}

bool error_no_memory(struct error *err)
{
    return error_set(err, ERROR_OVERLOAD, "out of memory");
}
