/* All that this node knows about the members, and the rules that turn it into views: who has a
 * place, for how long, and which rings are kept. It does no I/O and is told the time.
 * For the cluster's loop. */
#ifndef SERVER_CLUSTER_ROSTER_H
#define SERVER_CLUSTER_ROSTER_H

#include "server/cluster/history.h"
#include "server/cluster/profile.h"

/* What server/cluster/health.c keeps about a member. */
struct check_state {
    bool owed;                /* A check must begin from now on, ahead of routine ones. */
    bool failure_logged;      /* Since it was last up. */
    uint64_t serial;          /* Of the check whose result counts; 0 if there is none. */
    int64_t heard_run;        /* The run whose own card was last accepted; or 0. */
    int64_t claimed_run;      /* A run that called us, until a check confirms it; or 0. */
    uint64_t duplicate_until; /* Until when it is reported as a duplicate. */
};

struct record {
    struct profile profile;
    struct member *member;   /* Replaced when the URL, zone or weight changes. */
    enum standing standing;  /* By discovery alone, so never STANDING_LEAVING. */
    uint64_t place_until_ms; /* For STANDING_VANISHED. */
    bool marked;             /* Seen in the listing under way. */
    struct check_state check;
};

struct roster {
    struct record **records; /* Sorted by id. Only roster_view() frees any. */
    size_t count;
    struct record *self;
    unsigned replicas;
    uint64_t grace_ms;

    bool changed;           /* Since the last view. */
    bool discovery_is_down; /* Nobody loses a place meanwhile. */
    /* Until this is set, members are still being found, and rings come and go without a trace. */
    bool is_complete;
    bool has_arrived; /* A view was made since then. */
    struct placement *current;
    int64_t current_since_wall_ms;
    struct history history;
};

/* For a zeroed roster. Free it whether or not this succeeds. */
bool roster_init(struct roster *roster, const struct profile *self, unsigned replicas,
                 uint64_t grace_ms, struct error *err);
void roster_free(struct roster *roster);

struct record *roster_find(const struct roster *roster, const char *id);

/* Adds a member that is not known yet, as STANDING_GONE. NULL, with a log line, at the limit or if
 * memory runs out. */
struct record *roster_add(struct roster *roster, const struct profile *profile);
/* Takes the zone, weight, run and leaving of the profile. Within a run, leaving is final. */
void roster_update(struct roster *roster, struct record *record, const struct profile *profile);
void roster_set_url(struct roster *roster, struct record *record, const char *url);

/* Discovery names this member, at this URL. The rest of the profile counts if it is news. This
 * node's own id is ignored: it always has a place, until it leaves. */
void roster_list(struct roster *roster, const struct profile *profile);
/* Discovery does not name it: it keeps a place until then. Ignored for this node. */
void roster_unlist(struct roster *roster, struct record *record, uint64_t until_ms);
/* Whoever roster_list() did not name between these two starts its grace period. */
void roster_begin_listing(struct roster *roster);
void roster_end_listing(struct roster *roster, uint64_t now_ms);

/* Ends grace periods, and drops old rings. */
void roster_expire(struct roster *roster, uint64_t now_ms, int64_t wall_ms);
/* Makes a view for the caller, with no serial yet, and forgets members that no ring needs.
 * NULL if memory runs out. */
struct view *roster_view(struct roster *roster, int64_t wall_ms);

#endif
