/* How the cache tells a loop that something it waits for has happened. */
#ifndef CACHE_WAKE_H
#define CACHE_WAKE_H

#include "base/loop.h"
#include "base/trace.h"

/* `call` runs on the loop, never from within a call into the cache, and never after closing. It
 * may run when there is no news: ask again and see. It may close what it waits for. */
struct wake {
    struct loop *loop;
    void (*call)(void *state);
    void *state;
};

/* Where bytes were found, nearest first. */
enum tier {
    TIER_RAM,
    TIER_DISK,
    TIER_PEER,
    TIER_ORIGIN
};

/* How far a read may go for what this node lacks. */
enum reach {
    REACH_ANYWHERE,
    REACH_ORIGIN, /* A peer is asking, so the read is not forwarded again. */
    REACH_CACHE,  /* What is missing fails with ERROR_NOT_FOUND. */
};

struct read_options {
    struct wake wake;
    enum priority priority;
    enum reach reach;
    const struct trace *trace; /* For the fills that it starts. Borrowed until closing. */
};

#endif
