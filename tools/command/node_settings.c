#include "tools/command/node_settings.h"

#include <unistd.h>

#include "config/flags.h"
#include "config/spec.h"
#include "server/node.h"

static void print_setting(const struct setting_spec *spec)
{
    char name[SETTING_NAME_SIZE];
    char flag[128];
    char help[512];
    snprintf(flag, sizeof flag, "%s %s%s", setting_spell(spec, SPELL_FLAG, name),
             spec->per_origin ? "[NAME=]" : "", setting_form(spec));
    snprintf(help, sizeof help, "%s%s%s%s%s", spec->help, setting_is_list(spec) ? " (repeats)" : "",
             spec->initial ? " [" : "", spec->initial ? spec->initial : "",
             spec->initial ? "]" : "");
    help_print_option(flag, help);
}

static void print_help(const struct command *command, bool takes_json)
{
    help_print_head(command);
    help_print_option("-c, --config FILE", "A YAML file of settings; by default $NEARSHARD_CONFIG");
    if (takes_json)
        help_print_option("--json", "Print JSON");
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++)
        print_setting(spec);
    help_print_examples(command);
}

struct settings *command_load_settings(const struct command *command, int argc, char **argv,
                                       bool *json, int *status)
{
    int kept = 0;
    for (int i = 0; i < argc; i++) {
        if (flag_asks_for_help(&(struct flag){.name = text_of(argv[i])})) {
            print_help(command, json != NULL);
            *status = EXIT_DONE;
            return NULL;
        }
        if (json && strcmp(argv[i], "--json") == 0)
            *json = true;
        else
            argv[kept++] = argv[i];
    }
    struct error err;
    struct settings *settings = settings_load(kept, argv, environ, &err);
    if (!settings || !node_check_settings(settings, &err)) {
        settings_free(settings);
        *status = command_misuse(command, "%s", err.message);
        return NULL;
    }
    if (settings->origin.count == 0)
        fputs("nearshard: there is no origin to serve; add one as --origin models=./models\n",
              stderr);
    return settings;
}
