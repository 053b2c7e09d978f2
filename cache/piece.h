/* A run of a version's bytes in RAM, within one block: the unit that every read goes through.
 * It is filled once, from front to back, while any number of readers follow. Any thread. */
#ifndef CACHE_PIECE_H
#define CACHE_PIECE_H

#include "cache/s3fifo.h"
#include "cache/source.h"

enum piece_state {
    PIECE_FILLING,
    PIECE_WHOLE,
    PIECE_FAILED
};

struct piece {
    struct ref ref;
    struct version *version;
    uint64_t offset;
    uint32_t capacity;
    _Atomic uint32_t ready; /* Readable bytes. Whole, it falls short only at the version's end. */
    uint8_t *bytes;
    _Atomic uint8_t state, tier;
    atomic_bool is_ahead;    /* Counts as read-ahead: no reader has reached it. */
    atomic_bool was_read;    /* Later reads are hits. */
    atomic_bool was_spliced; /* Sockets may refer to its pages. */
    atomic_bool must_finish; /* It served its reader, so the rest is worth having. */
    atomic_bool is_foreign;  /* It was fetched as another node's block, and is not stored here. */
    struct error *failure;   /* Once failed; NULL if there was no memory to say why. */
    struct s3fifo_node node;

    /* Under the version's lock. */
    struct piece *next;
    struct fill *fill;
    struct list waiters;
};

enum piece_purpose {
    PIECE_FOR_DOWNLOAD, /* Part of a long read: the whole block is worth having. */
    PIECE_FOR_RANGE,    /* A short read. */
    PIECE_FOR_ROWS,     /* Copied out at once, so as little as possible, and not kept. */
    PIECE_FOR_LATER,    /* To be stored; nobody reads it now. */
};

struct piece_request {
    struct version *version;
    uint64_t offset, end; /* Within one block. */
    enum piece_purpose purpose;
    enum priority priority;
    enum reach reach;
    bool is_ahead; /* It can do without, so it gets memory only if there is plenty. */
    /* For the first piece of a client's read, which may be refused rather than join a full queue:
     * then this is filled. Otherwise NULL. */
    struct error *refusal;
    const struct trace *trace; /* Copied, if a fill is started. */
};

/* Finds or creates a piece that covers the request; when memory is short, one for a download may
 * cover only the start. A new piece's fill is added to `fills`, for fills_start(). Returns NULL if
 * there is no room now, after a refusal, or if a read-ahead or a piece for later should wait for
 * such a start to arrive. */
struct piece *piece_open(const struct piece_request *request, struct list *fills);
/* Accepts NULL. */
void piece_release(struct piece *piece);

/* The piece that a span's owner is, or NULL if it is something else. Accepts NULL. */
struct piece *piece_of(struct ref *owner);

static inline uint64_t piece_end(const struct piece *piece)
{
    return piece->offset + piece->capacity;
}

/* A reader has reached a piece that it opened earlier, at a lower priority. */
void piece_reach(struct piece *piece, enum priority priority);
/* Releases a piece that was opened ahead and will not be reached. Accepts NULL. */
void piece_forgo(struct piece *piece);
/* Counts one read of a piece that was just opened. False if the read is owed to the tier that
 * fills the piece rather than to RAM. */
bool piece_count_hit(struct piece *piece);
/* Counts bytes that a read took from the piece, and raises *farthest to their tier. */
void piece_count_bytes(const struct piece *piece, bool is_hit, size_t length, enum tier *farthest);
/* Whether its bytes may be lent to a socket. If so, they are then never overwritten. */
bool piece_lend(struct piece *piece);
/* Makes the version's pieces the next to leave RAM. */
void pieces_doom(struct version *version);

/* For a piece with no bytes yet, whose memory a read that hangs may write to: gives it other
 * memory. The former slab of a large one is then the caller's. False if there is none to be had. */
bool piece_move_out(struct piece *piece);

/* Whether the piece is in a slab, and so counts among blocks rather than small pieces. */
bool piece_is_large(const struct piece *piece);
uint32_t piece_cost(const struct piece *piece);

#endif
