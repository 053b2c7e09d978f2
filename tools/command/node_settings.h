/* The command line of the subcommands that take a node's settings. */
#ifndef TOOLS_COMMAND_NODE_SETTINGS_H
#define TOOLS_COMMAND_NODE_SETTINGS_H

#include "config/settings.h"
#include "tools/command/command.h"

/* Loads and checks the settings, which the caller then owns. With `json`, takes --json too.
 * Returns NULL after printing the help or an error, and *status is then what run() returns. */
struct settings *command_load_settings(const struct command *command, int argc, char **argv,
                                       bool *json, int *status);

#endif
