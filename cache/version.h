/* One state of one object. Its bytes never change. Shared by all threads, and counted. */
#ifndef CACHE_VERSION_H
#define CACHE_VERSION_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/ref.h"
#include "base/text.h"
#include "cache/key.h"

#define BLOCK_SIZE (4 * MIB)  /* The unit of ownership, bulk fill and eviction. */
#define CHUNK_SIZE (64 * KIB) /* The unit of sparse fill. */
#define PAGE_BYTES (4 * KIB)  /* The unit of checksum and of sparse disk reads. */

#define OBJECT_PATH_MAX 2048
#define OBJECT_SIZE_MAX (64 * TIB)
/* Until the end of a reply without a length has been seen. */
#define SIZE_UNKNOWN UINT64_MAX

struct version;

struct version *version_retain(struct version *version);
/* Accepts NULL. */
void version_release(struct version *version);

/* Differs between any two versions of any objects. */
const struct key *version_key(const struct version *version);
/* SIZE_UNKNOWN may later turn into a size; a size never changes. */
uint64_t version_size(const struct version *version);
struct origin *version_origin(const struct version *version);
/* Decoded, relative to the origin, and followed by a NUL. A hub's file has its content id in place
 * of a revision, so that path cannot be resolved. */
struct text version_path(const struct version *version);
/* A path that can: the same, or that of a hub's file at a commit which has it. */
void version_append_name(const struct version *version, struct buffer *out);

/* What a layer above has worked out from a version's bytes, such as a parsed header, is kept with
 * it so that the work is done once. An attachment must not hold a reference to its version.
 *
 * Borrowed for as long as the version is held; NULL if nothing is attached. Takes no lock. */
struct ref *version_attachment(const struct version *version);
/* Takes over the reference, and returns the version's attachment: this one, or an earlier one, in
 * which case this one is released. */
struct ref *version_attach(struct version *version, struct ref *attachment);
/* Counts memory that the attachment uses against the RAM tier, for the rest of the version's
 * life. Fails with ERROR_OVERLOAD if there is no room. */
bool version_charge(struct version *version, size_t bytes, struct error *err);

#endif
