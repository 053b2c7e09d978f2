/* The purges that this node knows of, kept in purges.json in each disk folder. Any thread.
 *
 * A purge deletes nothing. It gives names a new generation, which is part of the key of each
 * version that is looked up from then on. Such a version shares no piece, row, header or file with
 * an earlier one, here or on any peer, even if the origin's validator is the same. The catalog
 * drops objects of earlier generations as it meets them. A frozen object keeps its key and its
 * bytes. */
#ifndef CACHE_PURGES_H
#define CACHE_PURGES_H

#include "cache/purge_log.h"

struct cache;
struct origin;
struct purges;
struct store;
struct settings;

/* Blocks on disk; the folders must be locked. On failure returns NULL and fills err. */
struct purges *purges_open(const struct settings *settings, struct store *store, struct error *err);
/* Finishes writing. Accepts NULL. */
void purges_close(struct purges *purges);
struct purges *cache_purges(const struct cache *cache);

/* Takes in a log's JSON. It counts at once, and is saved in the background. */
bool purges_merge(struct purges *purges, json_t *others, struct error *err);
/* Blocks until all that was merged so far is on at least one disk, if there are any. */
bool purges_save(struct purges *purges, struct error *err);
/* Blocks. Gives a disk that is back in service what it has missed. */
void purges_catch_up_disks(struct purges *purges);

/* As in purge_log.h. The digest takes no lock. */
json_t *purges_to_json(struct purges *purges);
uint64_t purges_generation(struct purges *purges, const struct origin *origin, struct text path);
uint64_t purges_latest(struct purges *purges);
uint64_t purges_digest(const struct purges *purges);

/* A member of a cluster that has just started, or has stood still, may have missed a purge. So its
 * look-ups go ahead only while the cluster vouches for the log. Times are wall-clock milliseconds.
 */
bool purges_are_current(const struct purges *purges, int64_t now);
void purges_vouch(struct purges *purges, int64_t until);

#endif
