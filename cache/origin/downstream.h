/* The nearshard nodes that have lately read an origin through this one. Any thread.
 *
 * A fetch is shared by requests that came by different ways, so no one Via header describes it.
 * Requests to mirrors name all of these nodes instead, and a mirror that is among them sees the
 * loop. */
#ifndef CACHE_ORIGIN_DOWNSTREAM_H
#define CACHE_ORIGIN_DOWNSTREAM_H

#include <pthread.h>

#include "base/buffer.h"

#define VIA_NAME_PREFIX "nearshard-"
#define VIA_NAME_LENGTH (sizeof VIA_NAME_PREFIX - 1 + 16)
/* A loop through a node beyond these ends at the origin's stall timeout instead. */
enum {
    DOWNSTREAM_MAX = 24
};

struct downstream {
    pthread_mutex_t lock;
    struct {
        char name[VIA_NAME_LENGTH];
        uint64_t until;
    } nodes[DOWNSTREAM_MAX];
};

/* Notes the nodes that a request's Via names. True if one of them is new. */
bool downstream_note(struct downstream *downstream, struct text via, uint64_t now);
/* Appends each as a member of a Via header, followed by a comma. */
void downstream_append(struct downstream *downstream, uint64_t now, struct buffer *via);

#endif
