/* One blocking HTTP call from a subcommand to a node. For the main thread. */
#ifndef TOOLS_COMMAND_CALL_H
#define TOOLS_COMMAND_CALL_H

#include "base/buffer.h"
#include "tools/command/credentials.h"

/* The options of a command that calls the admin API: --admin and the credentials for it. */
#define ADMIN_OPTION(string_pointer)                                                             \
    {.name = "--admin",                                                                          \
     .type = OPTION_STRING,                                                                      \
     .target = (string_pointer),                                                                 \
     .value_name = "URL",                                                                        \
     .help = "The node's admin listener; by default $NEARSHARD_ADMIN or http://127.0.0.1:8471"}, \
        ADMIN_TOKEN_OPTION, TLS_OPTIONS

/* The caller zeroes it, sets the request, and ends with call_close(). Strings are borrowed. */
struct call {
    const char *url;
    struct text body;         /* Present, even if empty, for a POST. */
    const char *content_type; /* Of the body; NULL for application/json. */
    bool is_admin;            /* Sends the admin token instead of the origin's. */
    const char *token_file;   /* NULL for the command's credentials. */
    uint64_t silence_ms;      /* How long the server may send nothing; 0 for two minutes. */

    int status;
    struct buffer reply; /* Up to 4 GiB. */
    CURL *easy;
};

/* Prepares `easy` and sends nothing, for a caller that makes the transfer itself. */
bool call_open(struct call *call, struct error *err);
/* Succeeds on a 2xx reply. For another status, err has the problem's `detail`, and a kind that
 * follows the status. */
bool call_run(struct call *call, struct error *err);
/* As call_run(), and parses the reply. The caller owns the result; NULL on failure. */
struct json_t *call_json(struct call *call, struct error *err);
/* A header of the reply, or absent. Valid until the next use of the call. */
struct text call_header(const struct call *call, const char *name);
void call_close(struct call *call);

/* The admin listener that `admin`, the value of ADMIN_OPTION or NULL, stands for, with no slash at
 * its end. It points into `admin`, the environment or a constant. */
struct text call_admin_url(const char *admin);
/* Calls the admin API and returns its JSON, as call_json() does. `admin` is the value of
 * ADMIN_OPTION, or NULL. `target` starts with '/' and is encoded already. With a `body`, which
 * stays the caller's, it is a POST. */
struct json_t *call_admin(const char *admin, const char *target, const struct json_t *body,
                          struct error *err);

#endif
