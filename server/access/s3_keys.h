/* The S3 access keys that an origin accepts. Once filled, any thread may ask it. No message repeats
 * a secret. */
#ifndef SERVER_ACCESS_S3_KEYS_H
#define SERVER_ACCESS_S3_KEYS_H

#include "base/buffer.h"
#include "base/error.h"

#define S3_KEYS_MAX 256

/* Starts as {0}, and ends with s3_keys_free(). */
struct s3_keys {
    struct s3_key *items;
    size_t count;
};

/* Both add a key from each line, ID:SECRET, or from each profile of an AWS credentials file, and
 * fail with ERROR_INVALID if there is none. Reading a file blocks. */
bool s3_keys_add_file(struct s3_keys *keys, const char *path, struct error *err);
bool s3_keys_add_variable(struct s3_keys *keys, const char *name, struct error *err);
void s3_keys_free(struct s3_keys *keys);

/* Borrowed, and ends in NUL. Absent for an unknown id. */
struct text s3_keys_secret(const struct s3_keys *keys, struct text id);

#endif
