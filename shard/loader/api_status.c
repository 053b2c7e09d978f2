#include "shard/loader/api_status.h"

#include <stdlib.h>

_Thread_local struct error last_error;

nearshard_status api_failure(void)
{
    switch (last_error.kind) {
    case ERROR_INVALID:
        return NEARSHARD_INVALID;
    case ERROR_FORBIDDEN:
        return NEARSHARD_FORBIDDEN;
    case ERROR_NOT_FOUND:
        return NEARSHARD_NOT_FOUND;
    case ERROR_CHANGED:
        return NEARSHARD_CHANGED;
    case ERROR_LIMIT:
    case ERROR_DAMAGED:
        return NEARSHARD_DAMAGED;
    case ERROR_TIMEOUT:
        return NEARSHARD_TIMEOUT;
    case ERROR_OVERLOAD:
        return NEARSHARD_NO_MEMORY;
    case ERROR_CANCELLED:
        return NEARSHARD_CANCELLED;
    default:
        return NEARSHARD_IO;
    }
}

void *api_allocate(size_t size)
{
    void *object = calloc(1, size);
    if (!object)
        error_no_memory(&last_error);
    return object;
}

const char *nearshard_version(void)
{
    return NEARSHARD_VERSION;
}

const char *nearshard_error(void)
{
    return last_error.message;
}
