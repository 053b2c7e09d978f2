/* Whom this node asks for a block, and in what order. No I/O. Any thread. Members are borrowed from
 * the view. Stops are listed whether or not they are up, so that a place in the list keeps its
 * meaning. */
#ifndef SERVER_PEER_ITINERARY_H
#define SERVER_PEER_ITINERARY_H

#include "cache/origin/origin.h"
#include "server/cluster/view.h"

/* Asking more would cost a cold read more than it could save. */
#define QUESTIONS_MAX 4

/* One block of one object. */
struct place {
    size_t origin_slot;
    uint64_t object_hash, block;
};

struct stop {
    struct member *member;
    bool is_question; /* It answers from its cache or not at all. */
};

struct itinerary {
    size_t count;
    struct stop stops[1 + RING_REPLICAS_MAX + VIEW_STAND_INS];
};

struct place place_of(const struct origin *origin, struct text path, uint64_t block);

/* Up, and with the same origin under that name. */
bool member_can_serve(const struct member *member, const struct place *place);

enum custody place_custody(const struct view *view, const struct place *place);

/* For a node that is not the one to fetch the block: the owners that come before it. With
 * `prefers_zone`, a replica in its own zone is asked first. */
void itinerary_to_owners(const struct view *view, const struct place *place, bool prefers_zone,
                         struct itinerary *out);
/* For a node that is about to fetch the block: those who may have it still. */
void itinerary_to_holders(const struct view *view, const struct place *place,
                          struct itinerary *out);

/* The stop at *step, which it advances; false after the last. With `asks_all`, the itinerary is
 * followed by a question to every other member, the likeliest first. */
bool itinerary_next(const struct itinerary *itinerary, const struct view *view,
                    const struct place *place, bool asks_all, size_t *step, struct stop *out);

/* A replica to ask as well when `slow` is slow; or NULL. */
struct member *place_other_replica(const struct view *view, const struct place *place,
                                   const struct member *slow);

#endif
