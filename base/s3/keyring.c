#include "base/s3/keyring.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

#define GAP_LEAST_MS 250 /* Between searches, however many requests are refused. */
#define RETRY_MOST_MS (30 * SECOND_MS)
#define REREAD_MS MINUTE_MS /* Keys that state no end may still be rotated in their file. */

struct keyring {
    struct aws_search search;
    bool is_discreet;
    pthread_mutex_t lock; /* Guards the rest. Never held over a search. */
    struct aws_credentials credentials;
    struct error failure;
    unsigned failures;
    bool is_waiting;
    pid_t
        searcher; /* The process that is searching, or 0. A child of fork() must not wait for it. */
    uint64_t searched_at, due_at;
};

struct keyring *keyring_create(const struct aws_search *search, bool is_discreet)
{
    struct keyring *keyring = calloc(1, sizeof *keyring);
    if (!keyring)
        return NULL;
    keyring->search = *search;
    keyring->is_discreet = is_discreet;
    keyring->is_waiting = true;
    pthread_mutex_init(&keyring->lock, NULL);
    return keyring;
}

void keyring_destroy(struct keyring *keyring)
{
    if (!keyring)
        return;
    pthread_mutex_destroy(&keyring->lock);
    explicit_bzero(keyring, sizeof *keyring);
    free(keyring);
}

enum keyring_state keyring_state(struct keyring *keyring, struct error *err)
{
    pthread_mutex_lock(&keyring->lock);
    bool has_failed = keyring->failures > 0 && !keyring->credentials.source;
    if (has_failed)
        *err = keyring->failure;
    enum keyring_state state = keyring->is_waiting ? KEYRING_WAITING
                               : has_failed        ? KEYRING_FAILED
                                                   : KEYRING_READY;
    pthread_mutex_unlock(&keyring->lock);
    return state;
}

uint64_t keyring_rest_ms(struct keyring *keyring)
{
    uint64_t now = clock_ms();
    pthread_mutex_lock(&keyring->lock);
    uint64_t rest = keyring->due_at > now ? keyring->due_at - now : 0;
    pthread_mutex_unlock(&keyring->lock);
    return rest;
}

static bool begin_search(struct keyring *keyring)
{
    pthread_mutex_lock(&keyring->lock);
    bool begins = clock_ms() >= keyring->due_at && keyring->searcher != getpid();
    if (begins)
        keyring->searcher = getpid();
    pthread_mutex_unlock(&keyring->lock);
    return begins;
}

/* Halving leaves time for retries, and closes in on an issuer that renews only near the end. */
static uint64_t time_to_next_search(const struct keyring *keyring)
{
    if (keyring->failures > 0)
        return min_u64((uint64_t)GAP_LEAST_MS << min_u64(keyring->failures - 1, 16), RETRY_MOST_MS);
    if (!keyring->credentials.source)
        return SECOND_MS; /* Their file may be yet to come. */
    uint64_t lifetime = keyring->credentials.lifetime_ms;
    return lifetime ? min_u64(max_u64(lifetime / 2, SECOND_MS), HOUR_MS) : REREAD_MS;
}

static void note_outcome(struct keyring *keyring, const struct aws_credentials *found,
                         const struct error *failure)
{
    if (found)
        keyring->credentials = *found;
    keyring->failure = found ? (struct error){0} : *failure;
    if (!found && keyring->is_discreet)
        error_set(&keyring->failure, failure->kind,
                  "the node cannot get its AWS credentials; its log says why");
    keyring->failures = found ? 0 : keyring->failures + 1;
    keyring->is_waiting = false;
    keyring->searched_at = clock_ms();
    keyring->due_at = keyring->searched_at + time_to_next_search(keyring);
}

bool keyring_refresh(struct keyring *keyring, const struct cancel *cancel, struct error *err)
{
    if (!begin_search(keyring))
        return true;
    struct aws_search search = keyring->search;
    search.cancel = cancel;
    struct aws_credentials found;
    bool ok = aws_credentials_find(&search, &found, err);
    pthread_mutex_lock(&keyring->lock);
    keyring->searcher = 0;
    /* Their file may be half-way through being replaced. */
    if (ok && !found.source && keyring->credentials.source)
        ok = error_set(err, ERROR_INVALID, "the credentials from %s are gone",
                       keyring->credentials.source);
    if (ok || err->kind != ERROR_CANCELLED)
        note_outcome(keyring, ok ? &found : NULL, err);
    pthread_mutex_unlock(&keyring->lock);
    explicit_bzero(&found, sizeof found);
    return ok;
}

bool keyring_await(struct keyring *keyring, const struct cancel *cancel, struct error *err)
{
    while (cancel_check(cancel, err)) {
        keyring_refresh(keyring, cancel, err);
        enum keyring_state state = keyring_state(keyring, err);
        if (state != KEYRING_WAITING)
            return state == KEYRING_READY;
        clock_sleep_ms(CANCEL_POLL_MS / 10);
    }
    return false;
}

void keyring_doubt(struct keyring *keyring)
{
    pthread_mutex_lock(&keyring->lock);
    /* A source that is failing keeps to its backoff, and requests do not wait for it. */
    if (keyring->failures == 0) {
        keyring->is_waiting = true;
        keyring->due_at = min_u64(keyring->due_at, keyring->searched_at + GAP_LEAST_MS);
    }
    pthread_mutex_unlock(&keyring->lock);
}

bool keyring_has_failure(struct keyring *keyring, struct error *failure)
{
    pthread_mutex_lock(&keyring->lock);
    *failure = keyring->failure;
    pthread_mutex_unlock(&keyring->lock);
    return failure->kind != ERROR_NONE;
}

void keyring_copy(struct keyring *keyring, struct aws_credentials *copy)
{
    pthread_mutex_lock(&keyring->lock);
    *copy = keyring->credentials;
    pthread_mutex_unlock(&keyring->lock);
}

const char *keyring_source(struct keyring *keyring)
{
    pthread_mutex_lock(&keyring->lock);
    const char *source = keyring->credentials.source;
    pthread_mutex_unlock(&keyring->lock);
    return source;
}
