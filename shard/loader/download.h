/* Copies a file, a model or a folder into a local folder, in parallel and resumably. Blocks. */
#ifndef SHARD_LOADER_DOWNLOAD_H
#define SHARD_LOADER_DOWNLOAD_H

#include "shard/loader/checkpoint.h"

/* The caller zeroes it, sets the first group, and ends with download_close(). */
struct download {
    const char *folder; /* Made if need be. */
    uint64_t memory_limit;
    const struct cancel *cancel;
    /* Called often, on the caller's thread; `done` counts what was resumed. */
    void (*on_progress)(struct download *download, uint64_t done);

    struct name_list names; /* Sorted. */
    struct download_file {
        struct source_file *file; /* NULL for a usual file that this model does not have. */
        struct partial *partial;
    } * files;               /* By `names`. */
    uint64_t total, resumed; /* Bytes of the files, and those that an earlier run left. */
    struct tally tally;
};

/* The model has been located and not read. Close it after the download. */
bool download_run(struct download *download, struct checkpoint *model, struct error *err);
void download_close(struct download *download);

#endif
