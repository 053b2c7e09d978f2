/* A folder of files that can be read by range: on a disk, or behind a URL. Every function blocks,
 * and is for any thread. A source retries by itself, so its failures are final. */
#ifndef SHARD_LOADER_SOURCE_H
#define SHARD_LOADER_SOURCE_H

#include "shard/loader/options.h"
#include "shard/loader/parcel.h"

#define SOURCE_FILES_MAX 100000
#define SOURCE_FILE_SIZE_MAX (64 * TIB)

/* One version of a file. Reads give that version's bytes or fail with ERROR_CHANGED. */
struct source_file {
    struct loader_source *source;
    char *name; /* Within the folder. */
    uint64_t size;
    /* A hash of where the file is and of its version; 0 if there is no telling versions apart. */
    uint64_t identity;

    /* How to cut it into parcels. */
    uint64_t parcel_max;
    uint64_t block_size; /* No parcel crosses a multiple of this; or 0. */
    uint64_t gap_max;    /* Between a slice's runs, more than this starts another parcel. */
    bool cuts_slices;    /* A strided want that is alone in its parcel arrives without the gaps. */
};

/* Start from {0}. */
struct name_list {
    char **names;
    size_t count;
};

struct loader_source_ops {
    /* Leaves the name and source fields to the caller. */
    struct source_file *(*open)(struct loader_source *source, const char *name,
                                const struct cancel *cancel, struct error *err);
    void (*close)(struct source_file *file);
    bool (*read)(struct source_file *file, struct parcel *parcel, struct error *err);
    /* After a load's last read of a file: was it left alone while that was under way? NULL where
     * each read proves it. */
    bool (*confirm)(struct source_file *file, const struct cancel *cancel, struct error *err);
    /* The files that are not hidden, and those of subfolders if `deep`. NULL if it cannot. */
    bool (*list)(struct loader_source *source, bool deep, const struct cancel *cancel,
                 struct name_list *out, struct error *err);
    void (*destroy)(struct loader_source *source);
};

struct loader_source {
    const struct loader_source_ops *ops;
    struct loader_options *options;
    char *folder;        /* For messages, so without secrets. Empty, or ends in '/'. */
    char *leaf;          /* The file that the location named; NULL if it named the folder. */
    bool may_hide_files; /* S3 answers 403 for a missing file to those who may not list. */
    size_t workers;      /* How many reads to have in flight. */
};

/* Borrows the options, and may add credentials to them. With `as_folder`, a location that could be
 * either is a folder. Asks no server. The caller owns the result; on failure returns NULL and fills
 * err. */
struct loader_source *source_create(const char *location, bool as_folder,
                                    struct loader_options *options, struct error *err);
/* Close its files first. Accepts NULL. */
void source_destroy(struct loader_source *source);
/* Whether a failure to open means that there is no such file. */
bool source_lacks_file(const struct loader_source *source, const struct error *err);

/* The caller owns the result; on failure returns NULL and fills err, naming the file. */
struct source_file *source_open(struct loader_source *source, const char *name,
                                const struct cancel *cancel, struct error *err);
/* Accepts NULL. */
void source_close(struct source_file *file);
/* Reads a range that lies within the file. */
bool source_read(struct source_file *file, uint64_t offset, uint64_t length, void *into,
                 const struct cancel *cancel, struct error *err);
/* Puts the file's location before the message, and returns false. */
bool source_blame(const struct source_file *file, struct error *err);

/* Calls `job` for each number below `count`, on as many threads as suit the source. The first
 * failure cancels the rest and is reported. */
bool source_in_parallel(const struct loader_source *source, size_t count,
                        bool (*job)(void *context, size_t number, const struct cancel *cancel,
                                    struct error *err),
                        void *context, const struct cancel *cancel, struct error *err);

/* Copies the name. */
bool name_list_add(struct name_list *list, const char *name, struct error *err);
void name_list_sort(struct name_list *list);
void name_list_free(struct name_list *list);

/* For the kinds of source. */
struct loader_source *local_source_create(const char *path, struct loader_options *options,
                                          struct error *err);
struct loader_source *http_source_create(const char *url, bool as_folder,
                                         struct loader_options *options, struct error *err);
struct loader_source *s3_source_create(const char *url, bool as_folder,
                                       struct loader_options *options, struct error *err);
/* Takes what follows "hf://". */
struct loader_source *hub_source_create(const char *location, bool as_folder,
                                        struct loader_options *options, struct error *err);
/* The first count that is not 0, or else `per_core` for each usable core, within the bounds. */
size_t source_pick_workers(uint64_t asked, uint64_t stand_in, size_t per_core, size_t least,
                           size_t most);

#endif
