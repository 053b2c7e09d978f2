/* The inside of a keeper, for the files of this folder. */
#ifndef SERVER_ROLLOUT_KEEPER_STATE_H
#define SERVER_ROLLOUT_KEEPER_STATE_H

#include <semaphore.h>

#include "base/pool.h"
#include "server/rollout/keeper.h"
#include "server/rollout/keeper/holding.h"

#define KEEPER_LANES_MAX 32

/* One block being deposited. */
struct lane {
    struct task task;
    struct keeper *keeper;
    struct version *version; /* NULL while it is idle. */
    struct plan_block block;
    char request_id[TRACE_ID_MAX + 1];
    struct holding *holding; /* NULL once that is withdrawn. */
    size_t index;
    atomic_bool is_cancelled;
};

struct plan_list {
    size_t count;
    struct listed_plan {
        struct plan *plan;
        char request_id[TRACE_ID_MAX + 1];
    } items[];
};

struct keeper {
    struct node *node;
    struct pool *pool;
    struct task steering;
    sem_t news;
    atomic_bool is_closing;
    uint64_t reservation_ms; /* How long a reservation waits for its plan. */

    pthread_mutex_t brief_lock; /* Never held for long. Changing `holdings` takes both. */
    struct plan_list *incoming; /* Set, and not yet adopted; or NULL. */
    struct list holdings;

    pthread_mutex_t lock; /* Taken first, and held over disk I/O. Guards the rest. */
    struct view *view;    /* NULL for a node alone. */
    bool has_dropped_leftovers;
    struct task handover;
    bool is_handing_over;
    uint64_t handover_at;
    size_t lane_count;
    struct lane lanes[KEEPER_LANES_MAX];
};

/* Takes the lock, and brings every holding up to date with the plans, the ring and the disks. */
void keeper_lock(struct keeper *keeper);
void keeper_unlock(struct keeper *keeper);

/* Under either lock. NULL if there is none. */
struct holding *keeper_find(struct keeper *keeper, const struct key *id);
/* Under the lock. Takes it over. */
void keeper_add(struct keeper *keeper, struct holding *holding);
/* Under the lock. Unpins and frees it. */
void keeper_withdraw(struct keeper *keeper, struct holding *holding);

#endif
