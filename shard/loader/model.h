/* Finds a model's files in a source and reads their headers. An open model never changes, so any
 * thread may read it. The functions block. */
#ifndef SHARD_LOADER_MODEL_H
#define SHARD_LOADER_MODEL_H

#include "shard/loader/source.h"

struct model_file {
    struct source_file *file;
    struct tensor_file *header;
};

/* Start from {0}. */
struct model {
    struct source *source;
    struct model_file head;    /* The file that was named or found. */
    struct model_file *shards; /* Those of head.header. The first part of a GGUF is among them. */
    size_t shard_count;
    struct tensor_file *joined;
    const struct tensor_file *table; /* Every tensor. */
};

/* Borrows the options. Close the model whether or not this succeeds. */
bool model_open(struct model *model, const char *location, const struct loader_options *options,
                const struct cancel *cancel, struct error *err);
/* The same for a folder. If it holds no model, fails with an absence and leaves head.file NULL. */
bool model_open_folder(struct model *model, const struct cancel *cancel, struct error *err);
/* The same for model->head.file, which the caller has opened. */
bool model_open_head(struct model *model, const struct cancel *cancel, struct error *err);
/* Leaves it as {0}. */
void model_close(struct model *model);

struct source_file *model_file_of(const struct model *model, const struct tensor *tensor);

#endif
