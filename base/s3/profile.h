/* What the shared AWS files and the environment say. Reading blocks: never do it on an event loop.
 */
#ifndef BASE_S3_PROFILE_H
#define BASE_S3_PROFILE_H

#include "base/buffer.h"
#include "base/error.h"

/* Start from {0}, and end with aws_profile_free(). What is not set is absent. */
struct aws_profile {
    const char *name;
    struct text access_key, secret, token;
    struct text role, role_session, identity_file;
    struct text region, endpoint;
    struct text foreign_source; /* The name of a setting that gets credentials in another way. */
    struct buffer files[2];
};

/* A variable's value; NULL if it is unset or empty. */
const char *aws_variable(const char *name);

/* Reads ~/.aws/config and ~/.aws/credentials, or the files that the environment names. A NULL name
 * is $AWS_PROFILE, or else "default", which alone need not exist. Fails with ERROR_INVALID. */
bool aws_profile_read(struct aws_profile *profile, const char *name, struct error *err);
/* Takes in one file's text, which it then borrows from. False if the profile is not in it. */
bool aws_profile_parse(struct aws_profile *profile, struct text file);
void aws_profile_free(struct aws_profile *profile);

#endif
