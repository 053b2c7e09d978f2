/* Runs one load: workers read its parcels, and the caller takes each want when it is whole. For one
 * thread at a time. */
#ifndef SHARD_LOADER_ENGINE_H
#define SHARD_LOADER_ENGINE_H

#include "shard/loader/arena.h"
#include "shard/loader/source.h"

struct engine;

enum engine_step {
    ENGINE_READY,
    ENGINE_PENDING,
    ENGINE_END,
    ENGINE_FAILED, /* Final, and the workers have stopped. */
};

/* Borrows all its arguments, and reorders the wants, which are of that source's files. The limit
 * is as nearshard_load_start() describes it. On failure returns NULL and fills err. */
struct engine *engine_start(const struct loader_source *source, struct want *wants, size_t count,
                            uint64_t memory_limit, struct tally *tally, const struct cancel *cancel,
                            struct error *err);
/* Stops the workers, and gives back the memory of the wants not handed over. Accepts NULL. */
void engine_destroy(struct engine *engine);

/* Waits for ever if the time is negative. If the want is in the arena, the caller then owes
 * arena_give_back(). */
enum engine_step engine_next(struct engine *engine, int timeout_ms, struct want **whole,
                             struct error *err);
/* Makes the load fail, unless it has already, and waits for the workers. */
void engine_abort(struct engine *engine, const struct error *why);
struct arena *engine_arena(const struct engine *engine);

#endif
