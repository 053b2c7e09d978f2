/* Who holds which blocks of a plan, from every keeper's report. Any thread.
 *
 * A report has "state" and, unless that is "unknown", "ring", "bytes", "verified_bytes",
 * "handing_over_bytes", "error", "error_kind" and "marks". The marks go through the plan's blocks:
 * a letter for each that concerns the node, after the number of others skipped, if any were. */
#ifndef SERVER_ROLLOUT_KEEPER_CENSUS_H
#define SERVER_ROLLOUT_KEEPER_CENSUS_H

#include "server/admin/operation.h"
#include "server/rollout/plan.h"

#define RING_TEXT_SIZE 17

enum mark {
    MARK_WANTED = 'w', /* Owned, and not verified. */
    MARK_HELD = 'h',   /* Owned and verified. */
    MARK_SPARE = 's',  /* Verified, and waiting to be handed over. */
};

/* *next starts at 0, and is the index after the last mark. */
void marks_append(struct buffer *marks, size_t *next, size_t index, enum mark mark);
/* False at the end, or at a mark beyond `count`. Its block is *next - 1. */
bool marks_take(struct text *marks, size_t count, size_t *next, enum mark *mark);

const char *ring_text(uint64_t digest, char out[static RING_TEXT_SIZE]);
/* The message as valid text, or null for ERROR_NONE. NULL if memory runs out. */
json_t *failure_to_json(const struct error *failure);
/* The arguments that name a plan to keeper_report and keeper_cancel. NULL if memory runs out. */
json_t *plan_id_to_arguments(const struct key *id);

struct census {
    struct outcomes *reports;
    uint64_t ring;   /* This node's. */
    unsigned copies; /* That each block should have under it. */
    struct plan_block *blocks;
    size_t count;
    uint8_t *owners;  /* For each block, how many hold it as owners under that ring. */
    uint8_t *holders; /* How many hold it in any way. */
};

/* The plan's copies, or fewer in a smaller ring. */
unsigned census_copies(struct node *node, const struct plan *plan);

/* Asks every member, and blocks. Free it whether or not this succeeds. */
bool census_take(struct node *node, const struct plan *plan, struct census *census,
                 struct error *err);
/* Fills in the rest from `reports`, `ring` and the plan, without I/O. False if memory runs out. */
bool census_count(struct census *census, const struct plan *plan);
void census_free(struct census *census);

#endif
