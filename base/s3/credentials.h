/* Finds AWS credentials where the AWS tools would. It blocks on files and servers: never do it on
 * an event loop. No message repeats a secret. Any thread. */
#ifndef BASE_S3_CREDENTIALS_H
#define BASE_S3_CREDENTIALS_H

#include "base/cancel.h"
#include "base/text.h"

/* All is printable ASCII. Wipe it after use. */
struct aws_credentials {
    char access_key[256]; /* "" if there are none. */
    char secret[256];
    char token[16 * KIB]; /* Or "". */
    uint64_t lifetime_ms; /* From when they were found; 0 if they state no end. */
    const char *source;   /* Static, for messages. */
};

struct aws_search {
    const char *profile; /* If not NULL, only that is looked at. */
    const char *region;  /* Of the STS to ask. */
    const char *ca_file; /* For an STS that is not Amazon's; or NULL. */
    bool asks_instance;
    const struct cancel *cancel;
};

/* Takes the first of: the environment's keys, its web identity, the profile, the container's
 * endpoint, and the instance. A source that is named but fails is a failure; none at all is not.
 * ERROR_INVALID means that trying again will not help until somebody mends it. */
bool aws_credentials_find(const struct aws_search *search, struct aws_credentials *out,
                          struct error *err);

/* Whether a container's token may go there: over TLS, or to loopback or the agents of ECS and EKS.
 */
bool aws_container_url_is_allowed(const char *url);

/* China's regions have one of their own. */
static inline const char *aws_domain(const char *region)
{
    return strncmp(region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
}

#endif
