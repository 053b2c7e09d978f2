#include "tests/faults/allocations.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>

static _Atomic uint64_t after, seen, failed;
static atomic_bool persists, hits_every_thread;
static _Thread_local bool hits_this_thread;

void allocations_fail(struct allocation_fault fault)
{
    seen = failed = 0;
    after = fault.after;
    persists = fault.persists;
    hits_this_thread = true;
    hits_every_thread = fault.every_thread;
}

uint64_t allocations_restore(void)
{
    hits_every_thread = hits_this_thread = false;
    return failed;
}

uint64_t allocations_seen(void)
{
    return seen;
}

static bool must_fail(void)
{
    if (!hits_this_thread && !hits_every_thread)
        return false;
    uint64_t number = seen++;
    if (number < after || (number > after && !persists))
        return false;
    failed++;
    errno = ENOMEM;
    return true;
}

/* Each name is also in tools/make/faults.mk. */
#define WRAP(type, name, failure, parameters, arguments)        \
    type __real_##name parameters;                              \
    type __wrap_##name parameters;                              \
    type __wrap_##name parameters                               \
    {                                                           \
        return must_fail() ? failure : __real_##name arguments; \
    }

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **out, size_t alignment, size_t size),
     (out, alignment, size))
WRAP(char *, strdup, NULL, (const char *string), (string))
WRAP(char *, strndup, NULL, (const char *string, size_t most), (string, most))
WRAP(int, vasprintf, -1, (char **out, const char *format, va_list args), (out, format, args))
WRAP(void *, mmap64, MAP_FAILED, (void *at, size_t size, int access, int flags, int fd, off_t from),
     (at, size, access, flags, fd, from))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * out, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (out, how, run, argument))
WRAP(int, eventfd, -1, (unsigned count, int flags), (count, flags))

int __wrap_asprintf(char **out, const char *format, ...);
int __wrap_asprintf(char **out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = __wrap_vasprintf(out, format, args);
    va_end(args);
    return length;
}

/* What _FORTIFY_SOURCE calls in place of those two. */

int __wrap___vasprintf_chk(char **out, int level, const char *format, va_list args);
int __wrap___vasprintf_chk(char **out, int level, const char *format, va_list args)
{
    (void)level;
    return __wrap_vasprintf(out, format, args);
}

int __wrap___asprintf_chk(char **out, int level, const char *format, ...);
int __wrap___asprintf_chk(char **out, int level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = __wrap___vasprintf_chk(out, level, format, args);
    va_end(args);
    return length;
}
