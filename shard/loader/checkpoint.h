/* Finds a model's files in a source and reads their headers. An open model never changes, so any
 * thread may read it. The functions block. */
#ifndef SHARD_LOADER_CHECKPOINT_H
#define SHARD_LOADER_CHECKPOINT_H

#include "shard/loader/source.h"

struct checkpoint_file {
    struct source_file *file;
    struct tensor_file *header;
};

/* Start from {0}. */
struct checkpoint {
    struct loader_source *source;
    struct checkpoint_file head; /* The file that was named or found. */
    struct checkpoint_file
        *shards; /* Those of head.header. The first part of a GGUF is among them. */
    size_t shard_count;
    struct tensor_file *joined;
    const struct tensor_file *table; /* Every tensor. */
};

/* Opening takes two steps. This one makes the source, and opens head.file if the location is a
 * file, of whatever type. Borrows the options. Close the model whether or not it succeeds. */
bool checkpoint_locate(struct checkpoint *model, const char *location,
                       struct loader_options *options, const struct cancel *cancel,
                       struct error *err);
/* This one finds the model if the location is a folder, and reads all its headers. */
bool checkpoint_read(struct checkpoint *model, const struct cancel *cancel, struct error *err);
/* Leaves it as {0}. */
void checkpoint_close(struct checkpoint *model);

struct source_file *checkpoint_file_of(const struct checkpoint *model, const struct tensor *tensor);
/* A want for the whole tensor. */
struct want checkpoint_want(const struct checkpoint *model, const struct tensor *tensor);

/* Whether a file is a model's by its name alone. Most JSON files are not, though any may be. */
bool checkpoint_format_of(const char *name, enum tensor_format *format);

/* The caller owns the results of these two; on failure they return NULL and fill err. */

/* Opens the file that stands for the model in a source's folder. */
struct source_file *checkpoint_find_head(struct loader_source *source, const struct cancel *cancel,
                                         struct error *err);
struct tensor_file *checkpoint_read_header(struct source_file *file, const struct cancel *cancel,
                                           struct error *err);

#endif
