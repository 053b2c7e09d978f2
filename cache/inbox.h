/* Carries look-ups and fills from any thread to a source that works on a loop of its own. */
#ifndef CACHE_INBOX_H
#define CACHE_INBOX_H

#include "cache/source.h"

struct inbox {
    struct loop *loop;
    struct task task;
    pthread_mutex_t lock;
    struct list lookups, fills;
    /* On the loop. Takes everything off both lists. */
    void (*deliver)(struct inbox *inbox, struct list *lookups, struct list *fills);
};

void inbox_init(struct inbox *inbox, struct loop *loop,
                void (*deliver)(struct inbox *, struct list *, struct list *));
void inbox_put_lookup(struct inbox *inbox, struct lookup *lookup);
/* Empties the list. Its fills are delivered together. */
void inbox_put_fills(struct inbox *inbox, struct list *fills);
bool inbox_is_empty(struct inbox *inbox);
/* Once the loop has stopped. Fails what was never delivered. */
void inbox_close(struct inbox *inbox);

#endif
