/* Errors travel upward in a caller-owned struct and are reported once. Any thread. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <stdbool.h>

#include "base/macros.h"

/* Peers exchange these by number: add only at the end. */
enum error_kind {
    ERROR_NONE,
    ERROR_INVALID,         /* The caller's input is wrong. */
    ERROR_FORBIDDEN,       /* The caller may not have it. */
    ERROR_NOT_FOUND,       /* It does not exist. */
    ERROR_CHANGED,         /* It is no longer the version that was asked for. */
    ERROR_LIMIT,           /* A stated limit was passed. */
    ERROR_DAMAGED,         /* Stored bytes are malformed. */
    ERROR_UPSTREAM,        /* Another server failed. */
    ERROR_TIMEOUT,         /* Another server did not answer in time. */
    ERROR_OVERLOAD,        /* Out of memory or slots; a later try may work. */
    ERROR_CANCELLED,       /* Nobody wants the result any more. */
    ERROR_SYSTEM,          /* A system call failed. */
    ERROR_LOOP,            /* The request came back to a server that it had passed through. */
    ERROR_UNAUTHENTICATED, /* The caller must show a token first. Never sent between peers. */
};

struct error {
    enum error_kind kind;
    char message[508]; /* Cut to fit. May hold users' text: escape it for where it goes. */
};

/* All of these return false, so that `return error_set(...)` reports a failure. */
bool error_set(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);
/* ERROR_SYSTEM, reading "<message>: <strerror>". */
bool error_errno(struct error *err, int number, const char *format, ...) PRINTF_LIKE(3, 4);
/* Puts "<context>: " before the message and keeps the kind. */
bool error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
bool error_no_memory(struct error *err);

#endif
