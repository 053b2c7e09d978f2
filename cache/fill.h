/* The life of a fill: to the disk tier if that has the bytes, else to a source, and at the end
 * into the tiers that should keep them. Sources see only cache/source.h. Any thread. */
#ifndef CACHE_FILL_H
#define CACHE_FILL_H

#include "cache/piece.h"

struct fill_plan {
    enum piece_purpose purpose;
    enum priority priority;
    enum reach reach;
    bool try_disk;             /* The disk tier has the bytes, or may. */
    bool is_owned;             /* They belong on this node's disk. */
    const struct trace *trace; /* Read only by fill_create(), which copies it. */
};

/* Whether a fill with this plan would join a queue that is full. */
bool fill_is_crowded(const struct version *version, const struct fill_plan *plan);
/* Under the version's lock. Raises its priority, and moves it up if it waits for the disk. */
void fill_hasten(struct fill *fill, enum priority priority);
/* Retains the piece, and becomes its fill. NULL if memory runs out. */
struct fill *fill_create(struct piece *piece, const struct fill_plan *plan);
/* Undoes fill_create() for a piece that nobody else has seen. */
void fill_discard(struct fill *fill);
/* Queues a whole piece for the disk tier, if there is one. False if no disk takes it. */
bool piece_store(struct piece *piece);
/* Starts every fill on the list, which are of one version, and empties it. */
void fills_start(struct list *fills);
/* The same for fills that no tier or peer could serve. */
void fills_ask_origin(const struct version *version, struct list *fills);

#endif
