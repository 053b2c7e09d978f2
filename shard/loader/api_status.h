/* How the public functions of nearshard.h report failures. Any thread. */
#ifndef SHARD_LOADER_API_STATUS_H
#define SHARD_LOADER_API_STATUS_H

#include "base/error.h"
#include "shard/loader/nearshard.h"

/* What nearshard_error() gives. */
extern _Thread_local struct error last_error;

/* The status that stands for last_error. */
nearshard_status api_failure(void);

static inline nearshard_status api_status(bool ok)
{
    return ok ? NEARSHARD_OK : api_failure();
}

static inline bool api_require(bool condition, const char *complaint)
{
    if (!condition)
        error_set(&last_error, ERROR_INVALID, "%s", complaint);
    return condition;
}

/* As calloc() for one object, filling last_error on failure. */
void *api_allocate(size_t size);

#endif
