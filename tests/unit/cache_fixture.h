/* A folder for disks and an origin, and versions to go with them. Include cmocka first. */
#ifndef TESTS_UNIT_CACHE_FIXTURE_H
#define TESTS_UNIT_CACHE_FIXTURE_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "cache/cache.h"
#include "cache/object.h"
#include "cache/version_state.h"
#include "config/settings.h"

static char fixture_folder[64];

/* A failed cmocka assertion does not return, but an analyser cannot tell. */
static inline void *must(void *pointer, const struct error *err)
{
    if (!pointer) {
        fail_msg("%s", err ? err->message : "no result");
        abort();
    }
    return pointer;
}

/* Makes the folder the current one. It has the origin "origin". */
static inline int enter_folder_in(const char *parent)
{
    log_set_level(LOG_ERROR);
    snprintf(fixture_folder, sizeof fixture_folder, "%s/nearshard-test-XXXXXX", parent);
    return !mkdtemp(fixture_folder) || chdir(fixture_folder) != 0 || mkdir("origin", 0700) != 0;
}

static inline int enter_folder(void **state)
{
    (void)state;
    return enter_folder_in("/tmp");
}

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline int remove_tree(const char *path)
{
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static inline int leave_folder(void **state)
{
    (void)state;
    return chdir("/") != 0 || remove_tree(fixture_folder) != 0;
}

/* `more` ends with NULL. */
static inline struct settings *settings_with(char *const *more)
{
    char *flags[16] = {"--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--ram=32M",
                       "--workers=1", "--disk-threads=1"};
    int count = 5;
    while (*more)
        flags[count++] = *more++;
    struct error err;
    return must(settings_load(count, flags, (char *[]){NULL}, &err), &err);
}

/* Of the origin "m", which does not have it. */
static inline struct object *made_up_object(struct cache *cache, const char *path, uint64_t size)
{
    struct error err;
    struct version_spec spec = {.origin = cache_origin(cache, TEXT("m")),
                                .path = text_of(path),
                                .validator = TEXT("made up"),
                                .size = size};
    struct version *version = must(version_open(&spec, true, &err), &err);
    struct text headers[OBJECT_HEADER_COUNT] = {[OBJECT_CONTENT_TYPE] = TEXT("text/plain")};
    struct object *object = object_create(version, &(struct freshness){.storable = true}, headers);
    version_release(version);
    return must(object, NULL);
}

#endif
