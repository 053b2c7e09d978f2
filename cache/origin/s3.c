#include "cache/origin/s3.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/log.h"
#include "base/s3/lister.h"
#include "base/secret.h"
#include "cache/cache.h"
#include "cache/origin/dialect.h"
#include "cache/origin/http.h"

#define KEYS_POLL_MS 10
/* An errand's flag, beside those of enum s3_mending. */
#define ASKS_BY_VERSION (S3_MENDED_ALL + 1U)

struct s3_origin {
    struct dialect dialect;
    struct origin *origin;
    const struct origin_settings *settings;
    struct s3_bucket *bucket;
    struct buffer prefix; /* Empty, or ends in '/'. */

    bool has_renewer;
    pthread_t renewer;
    sem_t nudge;
    struct cancel closing;
};

static struct s3_origin *s3_of(const struct errand *errand)
{
    return CONTAINER_OF(errand->http->dialect, struct s3_origin, dialect);
}

static void *keep_renewing(void *argument)
{
    struct s3_origin *s3 = argument;
    struct keyring *keyring = s3_bucket_keyring(s3->bucket);
    const char *name = s3->origin->name.data;
    const char *told = "";
    for (struct error err; cancel_check(&s3->closing, &err);) {
        if (!keyring_refresh(keyring, &s3->closing, &err)) {
            log_write(err.kind == ERROR_CANCELLED ? LOG_DEBUG : LOG_WARN, "origin %s: %s", name,
                      err.message);
        } else if (keyring_state(keyring, &err) == KEYRING_READY &&
                   keyring_source(keyring) != told) {
            told = keyring_source(keyring);
            log_info("origin %s: %s%s", name,
                     told ? "credentials from " : "no AWS credentials, so requests go unsigned",
                     told ? told : "");
        }
        uint64_t due = clock_ms() + max_u64(keyring_rest_ms(keyring), KEYS_POLL_MS);
        sem_clockwait(&s3->nudge, CLOCK_MONOTONIC,
                      &(struct timespec){(time_t)(due / 1000), (long)(due % 1000) * 1000000});
    }
    return NULL;
}

static enum verdict admit(struct errand *errand)
{
    struct s3_origin *s3 = s3_of(errand);
    struct keyring *keyring = s3_bucket_keyring(s3->bucket);
    enum keyring_state state = keyring ? keyring_state(keyring, &errand->error) : KEYRING_READY;
    if (state == KEYRING_READY)
        return VERDICT_GO_ON;
    if (state == KEYRING_WAITING) {
        sem_post(&s3->nudge);
        errand->delay_ms = KEYS_POLL_MS;
        return VERDICT_AGAIN;
    }
    bool may_pass = errand->error.kind != ERROR_INVALID;
    errand->error.kind = ERROR_UPSTREAM;
    return may_pass ? VERDICT_RETRY : VERDICT_REFUSED;
}

static struct text version_id_of(const struct errand *errand)
{
    return errand->version ? validator_address(errand->version->validator) : (struct text){0};
}

static void locate(struct errand *errand, struct buffer *url)
{
    struct s3_origin *s3 = s3_of(errand);
    s3_bucket_append_url(s3->bucket, url);
    buffer_append_text(url, TEXT("/"));
    buffer_append_url_path(url, buffer_text(&s3->prefix));
    buffer_append_url_path(url, errand->path);
    if (errand->dialect_flags & ASKS_BY_VERSION) {
        buffer_append_text(url, TEXT("?versionId="));
        buffer_append_url_part(url, version_id_of(errand));
    }
}

/* Naming a version takes a permission that many readers lack, so the plain key is asked first. */
static bool can_turn_to_version(const struct errand *errand)
{
    return version_id_of(errand).data && !(errand->dialect_flags & ASKS_BY_VERSION);
}

static bool authorize(struct errand *errand, struct transfer *transfer, const char *url,
                      struct error *err)
{
    /* So that a key that has moved on costs no body, and no connection. */
    struct text proof = can_turn_to_version(errand) ? validator_proof(errand->version->validator)
                                                    : (struct text){0};
    if (text_skip(&proof, (struct text){&(char){VALIDATOR_ETAG}, 1}))
        transfer_add_header(transfer, "If-Match: %.*s", TEXT_ARGS(proof));
    struct buffer lines = {0};
    bool ok =
        s3_bucket_sign(s3_of(errand)->bucket, url, &lines, err) &&
        (header_lines_append(&transfer->headers, buffer_text(&lines)) || error_no_memory(err));
    secret_free(&lines);
    return ok;
}

/* An id that does not fit is left out, and the object is then as in a bucket without versions. */
static void amend(struct errand *errand, struct http_reply *reply)
{
    struct text id = transfer_header(errand_transfer(errand), "x-amz-version-id", 0);
    size_t length = strlen(reply->validator);
    if (length > 0 && id.length > 0 && length + 1 + id.length < VALIDATOR_MAX)
        snprintf(reply->validator + length, VALIDATOR_MAX - length, "%c%.*s",
                 VALIDATOR_ADDRESS_MARK, TEXT_ARGS(id));
}

static enum verdict heed_refusal(struct errand *errand, enum verdict verdict, struct text body)
{
    struct s3_origin *s3 = s3_of(errand);
    const struct transfer *transfer = errand_transfer(errand);
    struct s3_refusal refusal = {transfer_status(transfer),
                                 transfer_header(transfer, "x-amz-bucket-region", 0),
                                 transfer_header(transfer, "date", 0), body};
    switch (s3_bucket_judge(s3->bucket, &refusal, &errand->dialect_flags, &errand->error)) {
    case S3_MENDED:
        if (errand->error.message[0])
            log_for(errand->trace, LOG_WARN, "origin %s: %s", s3->origin->name.data,
                    errand->error.message);
        return VERDICT_AGAIN;
    case S3_LATER:
        return VERDICT_RETRY;
    case S3_FINAL:
        return VERDICT_REFUSED;
    default:
        return verdict;
    }
}

static enum verdict judge(struct errand *errand, enum verdict verdict, struct text body)
{
    int status = transfer_status(errand_transfer(errand));
    if (status >= 300)
        verdict = heed_refusal(errand, verdict, body);
    if (verdict != VERDICT_REFUSED)
        return verdict;
    enum error_kind kind = errand->error.kind;
    bool has_moved_on = status == 412 || kind == ERROR_CHANGED || kind == ERROR_NOT_FOUND;
    if (has_moved_on && can_turn_to_version(errand)) {
        errand->dialect_flags |= ASKS_BY_VERSION;
        return VERDICT_AGAIN;
    }
    if (errand->dialect_flags & ASKS_BY_VERSION && (has_moved_on || kind == ERROR_FORBIDDEN))
        return errand_fail(errand, VERDICT_REFUSED, ERROR_CHANGED,
                           "it has changed, and its version %.*s %s",
                           TEXT_ARGS(version_id_of(errand)),
                           has_moved_on ? "is gone" : "takes s3:GetObjectVersion to read");
    return verdict;
}

static void offer_page(const struct s3_origin *s3, const struct s3_page *page,
                       struct listing *listing)
{
    for (size_t i = 0; i < page->count; i++) {
        const struct s3_entry *found = &page->entries[i];
        struct listing_entry entry = {.path = buffer_text(&found->key),
                                      .size = found->size,
                                      .modified = found->modified,
                                      .etag = buffer_text(&found->etag)};
        if (text_skip(&entry.path, buffer_text(&s3->prefix)) && !listing_add(listing, &entry))
            return;
    }
}

/* A page may bring nothing new, and the next could then not be asked for by a path. */
static bool fill_listing(const struct s3_origin *s3, struct s3_lister *lister,
                         struct listing *listing, struct error *err)
{
    while (s3_lister_has_more(lister) && listing->last.length == 0 && !listing->failed) {
        if (!s3_lister_next(lister, err))
            return false;
        offer_page(s3, &lister->page, listing);
    }
    listing->has_more |= s3_lister_has_more(lister);
    return !listing->failed || error_no_memory(err);
}

static bool list(struct dialect *dialect, struct listing *listing, struct error *err)
{
    struct s3_origin *s3 = CONTAINER_OF(dialect, struct s3_origin, dialect);
    const struct origin_settings *settings = s3->settings;
    struct buffer prefix = {0};
    struct buffer after = {0};
    struct buffer headers = {0};
    buffer_printf(&prefix, "%s%.*s", buffer_text(&s3->prefix).data, TEXT_ARGS(listing->prefix));
    if (listing->after.length > 0)
        buffer_printf(&after, "%s%.*s", buffer_text(&s3->prefix).data, TEXT_ARGS(listing->after));
    buffer_printf(&headers, "Via: 1.1 %s\n", cache_via_name(s3->origin->cache).data);
    trace_append_headers(listing->trace, &headers);
    struct s3_lister lister = {.bucket = s3->bucket,
                               .prefix = buffer_text(&prefix),
                               .after = buffer_text(&after),
                               .delimiter = listing->delimiter,
                               .page_size = listing_limit(listing),
                               .headers = buffer_text(&headers),
                               .retries = settings->retries,
                               .call = {.connect_ms = settings->connect_timeout,
                                        .stall_ms = settings->stall_timeout,
                                        .cancel = listing->cancel}};
    bool ok = prefix.failed || after.failed || headers.failed
                  ? error_no_memory(err)
                  : fill_listing(s3, &lister, listing, err);
    origin_count_requests(&s3->origin->meter, lister.requests);
    if (!ok && err->kind != ERROR_CANCELLED)
        origin_count_error(&s3->origin->meter);
    s3_lister_free(&lister);
    buffer_free(&prefix);
    buffer_free(&after);
    buffer_free(&headers);
    if (!ok && (err->kind == ERROR_INVALID || err->kind == ERROR_NOT_FOUND))
        err->kind = ERROR_UPSTREAM; /* The caller's question is not at fault. */
    return ok || error_wrap(err, "list origin %s", settings->name);
}

static void close_s3(struct dialect *dialect)
{
    struct s3_origin *s3 = CONTAINER_OF(dialect, struct s3_origin, dialect);
    cancel_request(&s3->closing);
    sem_post(&s3->nudge);
    if (s3->has_renewer)
        pthread_join(s3->renewer, NULL);
    sem_destroy(&s3->nudge);
    s3_bucket_close(s3->bucket);
    buffer_free(&s3->prefix);
    free(s3);
}

static bool open_bucket(struct s3_origin *s3, struct error *err)
{
    const struct origin_settings *settings = s3->settings;
    struct s3_options options = {.endpoint = settings->endpoint,
                                 .region = settings->s3_region,
                                 .profile = settings->s3_profile,
                                 .ca_file = settings->ca_file,
                                 .is_anonymous = settings->s3_anonymous,
                                 .asks_instance = settings->s3_instance_metadata,
                                 .is_discreet = true,
                                 .headers = settings->header.items,
                                 .header_count = settings->header.count};
    struct s3_location location;
    if (!s3_location_parse(text_of(settings->url), &location, err) ||
        !s3_addressing_parse(text_of(settings->s3_addressing), &options.addressing, err))
        return false;
    options.bucket = location.bucket;
    if (location.key.length > 0)
        buffer_printf(&s3->prefix, "%.*s/", TEXT_ARGS(location.key));
    if (s3->prefix.failed)
        return error_no_memory(err);
    s3->bucket = s3_bucket_open(&options, err);
    /* It may have come from a variable that was meant for clients. */
    if (s3->bucket)
        log_info("origin %s: the S3 endpoint is %s", settings->name,
                 settings->endpoint ? settings->endpoint : "that of AWS");
    return s3->bucket;
}

struct source *s3_source_open(struct origin *origin, const struct origin_settings *settings,
                              struct error *err)
{
    struct s3_origin *s3 = calloc(1, sizeof *s3);
    if (!s3) {
        error_no_memory(err);
        return NULL;
    }
    s3->dialect = (struct dialect){.admit = admit,
                                   .locate = locate,
                                   .authorize = authorize,
                                   .amend = amend,
                                   .judge = judge,
                                   .list = list,
                                   .close = close_s3};
    s3->origin = origin;
    s3->settings = settings;
    sem_init(&s3->nudge, 0, 0);
    if (open_bucket(s3, err) &&
        (!s3_bucket_keyring(s3->bucket) ||
         (s3->has_renewer = thread_start(&s3->renewer, "s3-credentials", keep_renewing, s3, err))))
        return http_source_open(origin, settings, &s3->dialect, err);
    close_s3(&s3->dialect);
    return NULL;
}
