/* What a command shows to a node, and how it judges the node's certificate. For the main thread. */
#ifndef TOOLS_COMMAND_CREDENTIALS_H
#define TOOLS_COMMAND_CREDENTIALS_H

#include <curl/curl.h>

#include "tools/command/command.h"

/* As the options below gave them; where one is NULL, its variable counts. */
struct credentials {
    const char *admin_token_file, *token_file, *client_cert, *client_key, *ca_file;
};

/* A process runs one command, and every call that it makes uses these. */
extern struct credentials command_credentials;

#define CREDENTIAL_OPTION(flag, field, text)                                         \
    {                                                                                \
        .name = (flag), .type = OPTION_STRING, .target = &command_credentials.field, \
        .value_name = "FILE", .help = (text)                                         \
    }

#define ADMIN_TOKEN_OPTION                                                                      \
    CREDENTIAL_OPTION("--admin-token-file", admin_token_file,                                   \
                      "The admin listener's token; by default $NEARSHARD_ADMIN_TOKEN_FILE, or " \
                      "the token in $NEARSHARD_ADMIN_TOKEN")

/* For a command that reads from a protected origin. */
#define TOKEN_OPTION                                                                         \
    CREDENTIAL_OPTION("--token-file", token_file,                                            \
                      "The origin's bearer token; by default $NEARSHARD_TOKEN_FILE, or the " \
                      "token in $NEARSHARD_TOKEN")

#define TLS_OPTIONS                                                                          \
    CREDENTIAL_OPTION("--client-cert", client_cert,                                          \
                      "PEM certificate chain to show; by default $NEARSHARD_CLIENT_CERT"),   \
        CREDENTIAL_OPTION("--client-key", client_key,                                        \
                          "Its PEM key, unless that file has it; by default "                \
                          "$NEARSHARD_CLIENT_KEY"),                                          \
        CREDENTIAL_OPTION("--ca-file", ca_file,                                              \
                          "PEM certificates to trust, in place of the system's; by default " \
                          "$NEARSHARD_CA_FILE")

/* Has the transfer send the admin token or else the origin's, and the certificate. `token_file`
 * replaces the option and its variables, unless it is NULL, and must last as long as the process.
 * Fails with ERROR_INVALID. */
bool credentials_apply(CURL *easy, bool is_admin, const char *token_file, struct error *err);
/* What to tell a user whose call got 401 or 403. */
const char *credentials_advice(bool is_admin);

#endif
