/* From the name of one file to its current version and that version's parsed header. A header is
 * read and parsed once, however many requests want it, and is kept with its version; so is the
 * verdict that it is damaged. Used on one loop. */
#ifndef SERVER_TABLES_HEADER_H
#define SERVER_TABLES_HEADER_H

#include "server/routes/target.h"
#include "shard/format/tensor_file.h"

struct header;

/* Fails as target_resolve() and tensor_format_of() do, returning NULL. */
struct header *header_open(struct node *node, const struct target *target, struct text path,
                           const struct resolve_options *options, struct error *err);
/* The same for the file that a resolve finds. Takes that over, after a failure too. */
struct header *header_adopt(struct node *node, struct resolve *resolve,
                            const struct resolve_options *options, struct error *err);
/* FLOW_END, FLOW_WAIT until woken, or FLOW_ERROR: as for resolving and reading, or ERROR_DAMAGED.
 * May be repeated. After FLOW_WAIT, poll on every wake or close: others may depend on it. */
enum flow header_poll(struct header *header, struct error *err);

/* These are for after FLOW_END, when the version's size is known. The resolve is borrowed until
 * closing, and the file for as long as its version is held. */
const struct resolve *header_resolve(const struct header *header);
struct version *header_version(const struct header *header);
const struct tensor_file *header_file(const struct header *header);
/* The farthest tier that this request needed for the header. */
enum tier header_tier(const struct header *header);

/* At any time. Others who wait for the same header carry on. Accepts NULL. */
void header_close(struct header *header);

#endif
