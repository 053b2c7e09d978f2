/* What `struct hot_rows` is made of. Only for files in this folder. */
#ifndef SERVER_HOT_PARTS_H
#define SERVER_HOT_PARTS_H

#include <limits.h>

#include "server/hot/hot_rows.h"
#include "server/rollout/warm/errand.h"

struct hot_rows {
    struct workplace place; /* Stops with the node. */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* Guards the list. */
    struct list handovers;

    /* The thread's, and after it the closer's. */
    char path[PATH_MAX];
    bool may_save; /* The saved set has been loaded, and is not of a later format. */
    bool has_file;
};

/* Once a switch that rows were carried for has happened, makes the former rows the first to leave.
 * For the thread. When the node is stopping, it empties the list. */
void handovers_follow(struct hot_rows *hot);

#endif
