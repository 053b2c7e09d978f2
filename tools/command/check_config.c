#include "config/report.h"
#include "server/access/access.h"
#include "tools/command/node_settings.h"

static int print_yaml(const struct settings *settings)
{
    struct buffer yaml = {0};
    settings_to_yaml(settings, &yaml);
    struct error err;
    bool ok = !yaml.failed || error_no_memory(&err);
    if (ok)
        fputs(yaml.data, stdout);
    buffer_free(&yaml);
    return ok ? EXIT_DONE : command_fail(&err);
}

static int run(int argc, char **argv)
{
    bool json = false;
    int status;
    struct settings *settings =
        command_load_settings(&check_config_command, argc, argv, &json, &status);
    if (!settings)
        return status;
    /* Not among the checks that 'serve' shares: a token may come from a pipe, which reads once. */
    struct error err;
    struct access *access = access_open(settings, &err);
    if (!access)
        status = command_misuse(&check_config_command, "%s", err.message);
    else
        status = json ? print_json(settings_to_json(settings)) : print_yaml(settings);
    access_close(access);
    settings_free(settings);
    return status;
}

const struct command check_config_command = {
    .name = "check-config",
    .operands = "",
    .summary = "Validate settings and print the effective ones",
    .description =
        "It takes what 'serve' takes, and starts nothing. The output is a settings file, "
        "with *** in place of secrets.",
    .example = "nearshard check-config -c nearshard.yaml",
    .run = run,
};
