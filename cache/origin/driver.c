#include "cache/origin/driver.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/checksum.h"
#include "base/secret.h"
#include "cache/origin/directory.h"
#include "cache/origin/downstream.h"
#include "cache/origin/http.h"
#include "cache/origin/hub.h"
#include "cache/origin/s3.h"
#include "config/change.h"

/* The relay. A caller is counted before it looks for the driver, so once there has been none since
 * a replacement, nobody knows the former driver. Hits never come here. */

static struct source *enter(struct source *relay)
{
    struct origin *origin = CONTAINER_OF(relay, struct origin, relay);
    origin->callers++;
    return origin->driver->source;
}

static void leave(struct source *relay)
{
    CONTAINER_OF(relay, struct origin, relay)->callers--;
}

static void look_up(struct source *relay, struct lookup *lookup)
{
    struct source *source = enter(relay);
    source->look_up(source, lookup);
    leave(relay);
}

static void fetch(struct source *relay, struct list *fills)
{
    struct source *source = enter(relay);
    source->fetch(source, fills);
    leave(relay);
}

static void hasten(struct source *relay)
{
    struct source *source = enter(relay);
    source->hasten(source);
    leave(relay);
}

/* A CDN's hits have a Via too, but only the names of nodes matter. */
static void note_via(struct source *relay, struct text via)
{
    if (!memmem(via.data, via.length, VIA_NAME_PREFIX, strlen(VIA_NAME_PREFIX)))
        return;
    struct source *source = enter(relay);
    source->note_via(source, via);
    leave(relay);
}

static bool list(struct source *relay, struct listing *listing, struct error *err)
{
    struct source *source = enter(relay);
    bool ok = source->list(source, listing, err);
    leave(relay);
    return ok;
}

/* All drivers of an origin are of one kind, so they have the same calls. */
struct driver *driver_install(struct driver *driver)
{
    struct origin *origin = driver->origin;
    const struct source *source = driver->source;
    struct driver *former = atomic_exchange(&origin->driver, driver);
    if (!former)
        origin->relay = (struct source){.look_up = look_up,
                                        .fetch = fetch,
                                        .hasten = source->hasten ? hasten : NULL,
                                        .note_via = source->note_via ? note_via : NULL,
                                        .list = source->list ? list : NULL};
    return former;
}

bool driver_is_spent(struct driver *driver)
{
    driver->is_unreachable |= driver->origin->callers == 0;
    return driver->is_unreachable && driver->source->is_idle(driver->source);
}

/* Opening and closing */

static uint64_t stamp(const char *path, uint64_t seed)
{
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return seed;
    const int64_t marks[] = {(int64_t)status.st_dev, (int64_t)status.st_ino, status.st_size,
                             status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
    return checksum(marks, sizeof marks, seed);
}

/* libcurl keeps the certificates that it has read. */
static uint64_t stamp_files(const struct origin_settings *settings)
{
    const char *token_file = settings->kind == ORIGIN_HUB
                                 ? token_path(settings->hf_token_file, settings->hf_token_variable)
                                 : NULL;
    return stamp(token_file, stamp(settings->ca_file, 0));
}

bool driver_fits(const struct driver *driver, const struct origin_settings *settings)
{
    return settings->kind == ORIGIN_DIRECTORY ||
           (origins_connect_alike(driver->settings, settings) &&
            driver->files == stamp_files(settings));
}

static struct source *open_source(struct origin *origin, const struct origin_settings *settings,
                                  struct error *err)
{
    switch (settings->kind) {
    case ORIGIN_DIRECTORY:
        return directory_source_open(origin, err);
    case ORIGIN_HUB:
        return hub_source_open(origin, settings, err);
    case ORIGIN_S3:
        return s3_source_open(origin, settings, err);
    default:
        return http_source_open(origin, settings, NULL, err);
    }
}

struct driver *driver_open(struct origin *origin, const struct origin_settings *settings,
                           struct error *err)
{
    struct driver *driver = malloc(sizeof *driver);
    if (!driver) {
        error_no_memory(err);
        return NULL;
    }
    *driver = (struct driver){origin, settings, .files = stamp_files(settings)};
    driver->source = open_source(origin, settings, err);
    if (driver->source)
        return driver;
    error_wrap(err, "origin %s", settings->name);
    free(driver);
    return NULL;
}

void driver_stop(struct driver *driver)
{
    if (driver && driver->source->stop)
        driver->source->stop(driver->source);
}

void driver_close(struct driver *driver)
{
    if (driver)
        driver->source->close(driver->source);
    free(driver);
}
