/* A cluster as a client sees it: the reply to GET /v1/ring, made ready for finding owners.
 * It never changes; any number of threads may use it at once. */
#ifndef SHARD_RING_MAP_H
#define SHARD_RING_MAP_H

#include "shard/ring.h"

struct ring_contact {
    char *url; /* No final slash. NULL for the node that answered: go on using its URL. */
    bool up;   /* As the node that answered saw it. */
};

struct ring_map {
    struct ring *ring;
    uint64_t block_size;
    struct ring_contact *contacts; /* By the ring's indexes. */
};

/* The caller owns the result, which has at least one member. On failure returns NULL, with
 * ERROR_DAMAGED if this is no such reply or its placement version is not ours. A client can then
 * still read everything through the node that it knows. */
struct ring_map *ring_map_parse(struct text json, struct error *err);
/* Accepts NULL. */
void ring_map_free(struct ring_map *map);

#endif
