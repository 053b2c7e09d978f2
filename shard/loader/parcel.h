/* What a load wants, and the unit in which it is read. No I/O. */
#ifndef SHARD_LOADER_PARCEL_H
#define SHARD_LOADER_PARCEL_H

#include "base/cancel.h"
#include "shard/slice.h"

struct source_file;

/* A tensor, a slice of one, or a plain range of a file, and where it goes. */
struct want {
    struct source_file *file;
    size_t file_number; /* Small, and equal for the wants of one file. */
    size_t index;       /* The asker's own. */
    struct slice slice;
    const char *name; /* Of the tensor; NULL for a plain range. */
    struct cut {
        int dim;
        uint64_t start, stop;
    } cut;         /* How a strided slice was asked for, for sources that cut it themselves. */
    uint8_t *data; /* NULL asks for memory from the load's arena. */
    bool in_arena;
    uint64_t missing;  /* Bytes that are not yet part of a finished parcel. */
    struct want *next; /* The engine's until the want is handed over. */
};

struct tally {
    _Atomic uint64_t placed;   /* Wanted bytes that are in place. */
    _Atomic uint64_t received; /* Bytes read, wanted or not. */
};

/* One range of one file, with every want that has bytes in it. For one thread. */
struct parcel {
    struct want *wants; /* In the file's order, and not overlapping. */
    size_t count;
    uint64_t start, end; /* `start` moves on as bytes arrive, so a retry resumes. */
    uint8_t *scratch;    /* For the source, in whole pages; or NULL. */
    size_t scratch_size;
    struct tally *tally; /* Or NULL. */
    const struct cancel *cancel;
};

/* A want for a plain range. */
struct want want_of_range(struct source_file *file, uint64_t offset, uint64_t length);
/* The offset in the file after its last byte. */
uint64_t want_end(const struct want *want);

/* Takes the next bytes of the file, and copies the wanted ones into place. */
void parcel_put(struct parcel *parcel, const uint8_t *bytes, size_t length);
/* Notes that the wanted bytes before `offset` were put in place by other means. */
void parcel_advance(struct parcel *parcel, uint64_t offset, uint64_t received);
/* The first run of wanted bytes at or after *offset, which moves to its start. *hint starts at 0
 * and keeps the search short. Returns the run's length within the parcel, or 0 if there is none. */
uint64_t parcel_next_run(const struct parcel *parcel, size_t *hint, uint64_t *offset,
                         uint8_t **into);

#endif
