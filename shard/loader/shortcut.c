#include "shard/loader/shortcut.h"

#include <stdlib.h>

/* A signature may be good for only the range that it was given for. */
#define FAILURES_MAX 2

void shortcut_init(struct shortcut *shortcut)
{
    *shortcut = (struct shortcut){0};
    pthread_mutex_init(&shortcut->lock, NULL);
}

void shortcut_free(struct shortcut *shortcut)
{
    pthread_mutex_destroy(&shortcut->lock);
    free(shortcut->url);
}

/* The caller frees the result, which is NULL if the request goes the long way. */
static char *take(struct shortcut *shortcut, struct http_get *get)
{
    pthread_mutex_lock(&shortcut->lock);
    char *url = shortcut->url ? strdup(shortcut->url) : NULL;
    get->is_confined = url != NULL;
    if (url) {
        get->url = url;
        get->trusted = shortcut->is_trusted;
        get->scope = shortcut->scope;
    }
    pthread_mutex_unlock(&shortcut->lock);
    return url;
}

void shortcut_adopt(struct shortcut *shortcut, const struct http_get *get)
{
    pthread_mutex_lock(&shortcut->lock);
    if (!shortcut->url && shortcut->failures < FAILURES_MAX) {
        shortcut->url = strdup(get->redirected);
        shortcut->is_trusted = get->trusted;
        shortcut->scope = get->scope;
    }
    pthread_mutex_unlock(&shortcut->lock);
}

/* Ranges that were refused together count once, since only the first finds the address there. */
static void judge(struct shortcut *shortcut, const char *used, bool has_worked)
{
    pthread_mutex_lock(&shortcut->lock);
    if (has_worked) {
        shortcut->failures = 0;
    } else if (shortcut->url && strcmp(shortcut->url, used) == 0) {
        shortcut->failures++;
        free(shortcut->url);
        shortcut->url = NULL;
    }
    pthread_mutex_unlock(&shortcut->lock);
}

bool shortcut_get(struct shortcut *shortcut, struct http_client *client, struct http_get *get,
                  struct error *err)
{
    char *used = take(shortcut, get);
    bool ok = http_client_get(client, get, err);
    if (used && (ok || get->reply.hopeless)) {
        judge(shortcut, used, ok);
        get->reply.hopeless = false;
    } else if (ok && get->redirected) {
        shortcut_adopt(shortcut, get);
    }
    get->url = NULL;
    free(used);
    return ok;
}
