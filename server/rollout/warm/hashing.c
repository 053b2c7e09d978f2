#include "server/rollout/warm/hashing.h"

#include <openssl/evp.h>

#include "cache/origin/hub.h"
#include "cache/reader.h"
#include "config/settings.h"
#include "server/node.h"

enum {
    THREADS_MAX = 4
};

struct hashing {
    const struct workplace *place;
    struct plan_file *files;
    size_t count;
    bool adds;
    struct hashing_progress *progress;
    atomic_size_t next;
    atomic_bool has_failed;
    struct error *err; /* For whoever sets has_failed. */
};

struct reading {
    struct errand errand;
    const struct plan_file *file;
    struct reader *reader;
    struct span span;
};

static enum flow poll_reading(struct errand *errand, struct error *err)
{
    struct reading *reading = CONTAINER_OF(errand, struct reading, errand);
    struct read_options options = {
        .wake = errand->wake, .trace = errand->place->trace, .priority = PRIORITY_BACKGROUND};
    if (!reading->reader)
        reading->reader =
            reader_open(reading->file->object->version, 0, reading->file->size, &options, err);
    return reading->reader ? reader_next(reading->reader, BLOCK_SIZE, &reading->span, err)
                           : FLOW_ERROR;
}

static void close_reading(struct errand *errand)
{
    reader_close(CONTAINER_OF(errand, struct reading, errand)->reader);
}

static bool feed(struct hashing *hashing, const struct plan_file *file, EVP_MD_CTX *context,
                 struct error *err)
{
    struct reading reading = {.errand = {.poll = poll_reading, .close = close_reading},
                              .file = file};
    errand_begin(&reading.errand, hashing->place);
    enum flow flow = file->size > 0 ? FLOW_DATA : FLOW_END;
    bool ok = true;
    while (ok && flow == FLOW_DATA && (flow = errand_await(&reading.errand, err)) == FLOW_DATA) {
        ok = (EVP_DigestUpdate(context, reading.span.data, reading.span.length) &&
              !hashing->has_failed) ||
             error_set(err, ERROR_SYSTEM, "hashing broke off");
        hashing->progress->done += reading.span.length;
        ref_release(reading.span.owner);
    }
    errand_end(&reading.errand);
    return flow == FLOW_END;
}

/* A hub names a large file by its SHA-256. */
static bool check_content_id(const struct object *object, const uint8_t *sha256, struct error *err)
{
    struct text id = hub_content_id(object->headers[OBJECT_ETAG]);
    uint8_t named[PLAN_SHA256_SIZE];
    if (!origin_is_hub(version_origin(object->version)) || !hex_decode(id, named, sizeof named) ||
        memcmp(named, sha256, sizeof named) == 0)
        return true;
    char found[2 * PLAN_SHA256_SIZE + 1];
    hex_encode(sha256, PLAN_SHA256_SIZE, found);
    return error_set(
        err, ERROR_DAMAGED,
        "its SHA-256 is %s, but the Hub names it %.*s; purge the repository and warm again", found,
        TEXT_ARGS(id));
}

static bool record(struct plan_file *file, const uint8_t *sha256, struct error *err)
{
    if (file->has_sha256 && memcmp(file->sha256, sha256, PLAN_SHA256_SIZE) != 0) {
        char found[2 * PLAN_SHA256_SIZE + 1];
        char expected[sizeof found];
        hex_encode(sha256, PLAN_SHA256_SIZE, found);
        hex_encode(file->sha256, PLAN_SHA256_SIZE, expected);
        return error_set(err, ERROR_DAMAGED, "its SHA-256 is %s, not %s", found, expected);
    }
    memcpy(file->sha256, sha256, PLAN_SHA256_SIZE);
    file->has_sha256 = true;
    return true;
}

static bool hash_file(struct hashing *hashing, struct plan_file *file, struct error *err)
{
    if (!file->object)
        return error_set(err, ERROR_INVALID, "this node no longer has that origin");
    uint8_t sha256[PLAN_SHA256_SIZE];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok =
        ((context && EVP_DigestInit_ex(context, EVP_sha256(), NULL)) || error_no_memory(err)) &&
        feed(hashing, file, context, err) &&
        (EVP_DigestFinal_ex(context, sha256, NULL) || error_no_memory(err)) &&
        check_content_id(file->object, sha256, err) && record(file, sha256, err);
    EVP_MD_CTX_free(context);
    return ok;
}

static void *take_files(void *state)
{
    struct hashing *hashing = state;
    for (size_t i; !hashing->has_failed && (i = hashing->next++) < hashing->count;) {
        struct plan_file *file = &hashing->files[i];
        struct error err;
        if ((file->has_sha256 || hashing->adds) && !hash_file(hashing, file, &err) &&
            !atomic_exchange(&hashing->has_failed, true)) {
            *hashing->err = err;
            error_wrap(hashing->err, "%.*s/%.*s", TEXT_ARGS(file->origin),
                       TEXT_ARGS(file->origin_path));
        }
    }
    return NULL;
}

bool hash_files(const struct workplace *place, struct plan_file *files, size_t count, bool adds,
                struct hashing_progress *progress, struct error *err)
{
    struct hashing hashing = {place, files, count, adds, progress, .err = err};
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += files[i].has_sha256 || adds ? files[i].size : 0;
    progress->done = 0;
    progress->total = total;

    /* Half the cores stay with the clients. A helper that cannot start is done without. */
    size_t wanted = min_u64(min_u64(count, THREADS_MAX), place->node->settings->workers / 2);
    pthread_t helpers[THREADS_MAX];
    size_t started = 0;
    struct error ignored;
    while (started + 1 < wanted &&
           thread_start(&helpers[started], "warm-hash", take_files, &hashing, &ignored))
        started++;
    take_files(&hashing);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    return !hashing.has_failed;
}
