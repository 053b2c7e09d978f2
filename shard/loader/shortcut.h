/* Where a file's redirects last led. It saves a round trip per range until its signature expires,
 * and then the next redirect takes its place. Shared by all threads. */
#ifndef SHARD_LOADER_SHORTCUT_H
#define SHARD_LOADER_SHORTCUT_H

#include <pthread.h>

#include "shard/loader/http_client.h"

struct shortcut {
    pthread_mutex_t lock; /* Guards the rest. */
    char *url;            /* Or NULL. */
    bool is_trusted;
    enum address_scope scope;
    unsigned failures; /* Of addresses in a row. */
};

void shortcut_init(struct shortcut *shortcut);
void shortcut_free(struct shortcut *shortcut);

/* For a request that was redirected, and worked. */
void shortcut_adopt(struct shortcut *shortcut, const struct http_get *get);
/* As http_client_get(), but at the shortcut if there is one, which it keeps up to date. A refusal
 * there is not hopeless. */
bool shortcut_get(struct shortcut *shortcut, struct http_client *client, struct http_get *get,
                  struct error *err);

#endif
