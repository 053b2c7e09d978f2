/* How a model is read. nearshard.h describes the options. For one thread at a time. */
#ifndef SHARD_LOADER_OPTIONS_H
#define SHARD_LOADER_OPTIONS_H

#include "base/buffer.h"
#include "base/error.h"

#define LOADER_WORKERS_MAX 256
#define LOADER_HEADERS_MAX 32
#define LOADER_RETRIES_MAX 1000
#define CREDENTIALS_ADVICE \
    "give a token (--token-file, or NEARSHARD_TOKEN) or a client certificate that it accepts"

enum direct_io {
    DIRECT_IO_AUTO,
    DIRECT_IO_ALWAYS,
    DIRECT_IO_NEVER,
};

struct loader_options {
    uint64_t threads, connections, retries, timeout_ms, unversioned, inward_redirects, s3_anonymous,
        s3_instance_metadata;
    enum direct_io direct_io;
    char *ca_file, *client_cert, *client_key, *token_file;
    char *s3_endpoint, *s3_region, *s3_addressing, *s3_profile;
    struct buffer token;
    const char *token_variable; /* Static. Where a token is looked for if none was set. */
    char *headers[LOADER_HEADERS_MAX];
    size_t header_count;
};

/* Reads the decimal value of the option of that name. A failure changes nothing. */
bool option_number(const char *name, const char *value, uint64_t least, uint64_t most,
                   uint64_t *out, struct error *err);
/* Puts a copy of the value in place of the field's. */
bool option_text(char **field, const char *value, struct error *err);

void loader_options_init(struct loader_options *options);
void loader_options_free(struct loader_options *options);
/* Copies the value. A failure changes nothing. */
bool loader_options_set(struct loader_options *options, const char *name, const char *value,
                        struct error *err);
/* Takes from the environment the credentials that were not set, and reads the token's file. */
bool loader_options_find_credentials(struct loader_options *options, struct error *err);

#endif
