/* Holds AWS credentials and knows when to look for them again. Shared by all threads. Only
 * keyring_refresh() and keyring_await() block. */
#ifndef BASE_S3_KEYRING_H
#define BASE_S3_KEYRING_H

#include "base/s3/credentials.h"

struct keyring;

enum keyring_state {
    KEYRING_READY,   /* It has credentials, or has found that there are none. */
    KEYRING_WAITING, /* For keyring_refresh(): the first, or the next after a refusal. */
    KEYRING_FAILED,  /* It has never had any, and the last search failed. */
};

/* Borrows the search's strings. If `is_discreet`, only keyring_refresh() gives the cause of a
 * failure, which may name files and profiles. NULL if memory runs out. */
struct keyring *keyring_create(const struct aws_search *search, bool is_discreet);
/* Accepts NULL. */
void keyring_destroy(struct keyring *keyring);

/* Fills err for KEYRING_FAILED. */
enum keyring_state keyring_state(struct keyring *keyring, struct error *err);
/* The time left until keyring_refresh() has work to do. */
uint64_t keyring_rest_ms(struct keyring *keyring);
/* Searches if that is due and no other thread is at it. After a failure, or if there are none
 * now, the old credentials stay, since only the store can say that they have ended. */
bool keyring_refresh(struct keyring *keyring, const struct cancel *cancel, struct error *err);
/* For those with no thread to spare: refreshes if need be, until the state is not KEYRING_WAITING.
 */
bool keyring_await(struct keyring *keyring, const struct cancel *cancel, struct error *err);

/* The store has refused the credentials. */
void keyring_doubt(struct keyring *keyring);
/* Whether the last search failed; if so, fills `failure`. */
bool keyring_has_failure(struct keyring *keyring, struct error *failure);
/* The caller wipes the copy. */
void keyring_copy(struct keyring *keyring, struct aws_credentials *copy);
/* Where the credentials are from; NULL if there are none. Static. */
const char *keyring_source(struct keyring *keyring);

#endif
