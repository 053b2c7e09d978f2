/* The parts of a running node that routes work with. They outlive every request. */
#ifndef SERVER_NODE_H
#define SERVER_NODE_H

#include <stdatomic.h>

struct node {
    const struct settings *settings;
    struct cache *cache;
    struct pool *compute;    /* For work too long for a loop, such as parsing a header. */
    struct cluster *cluster; /* Who the members are. NULL for a node alone. */
    struct peers *peers;     /* Reads from them. NULL for a node alone. */
    atomic_bool stopping;
};

#endif
