/* Parses a subcommand's options by its table, and prints its help. */
#include "config/flags.h"
#include "config/suggest.h"
#include "config/units.h"
#include "tools/command/command.h"

enum {
    HELP_COLUMN = 32,
    HELP_WIDTH = 100
};

/* The cursor is at column `indent` already. */
static void print_wrapped(const char *words, size_t indent)
{
    size_t column = indent;
    struct text word;
    for (struct text rest = text_of(words); text_split(&rest, ' ', &word);) {
        if (column > indent && column + 1 + word.length > HELP_WIDTH) {
            printf("\n%*s", (int)indent, "");
            column = indent;
        }
        bool spaced = column > indent;
        printf("%s%.*s", spaced ? " " : "", TEXT_ARGS(word));
        column += spaced + word.length;
    }
    putchar('\n');
}

void help_print_head(const struct command *command)
{
    printf("Usage: nearshard %s [OPTIONS]%s%s\n\n%s.\n", command->name,
           command->operands[0] ? " " : "", command->operands, command->summary);
    if (command->description) {
        putchar('\n');
        print_wrapped(command->description, 0);
    }
    printf("\nOptions:\n");
}

void help_print_option(const char *flag, const char *help)
{
    if (strlen(flag) + 4 > HELP_COLUMN)
        printf("  %s\n%*s", flag, HELP_COLUMN, "");
    else
        printf("  %-*s", HELP_COLUMN - 2, flag);
    print_wrapped(help, HELP_COLUMN);
}

void help_print_examples(const struct command *command)
{
    help_print_option("-h, --help", "Show this help");
    printf("\nExample%s:\n", strchr(command->example, '\n') ? "s" : "");
    struct text line;
    for (struct text rest = text_of(command->example); text_split(&rest, '\n', &line);)
        printf("  %.*s\n", TEXT_ARGS(line));
}

static void print_help(const struct command *command, const struct option_spec *options)
{
    help_print_head(command);
    for (const struct option_spec *option = options; option->name; option++) {
        const char letter[] = {option->letter ? '-' : '\0', option->letter, ',', ' ', '\0'};
        char flag[128];
        snprintf(flag, sizeof flag, "%s%s%s%s", letter, option->name, option->value_name ? " " : "",
                 option->value_name ? option->value_name : "");
        help_print_option(flag, option->help);
    }
    help_print_examples(command);
}

static const struct option_spec *find_option(const struct option_spec *options, struct text name,
                                             struct error *err)
{
    struct suggestion suggestion = {.typed = name};
    for (const struct option_spec *option = options; option->name; option++) {
        if (text_equals(name, text_of(option->name)) ||
            (name.length == 2 && name.data[1] == option->letter))
            return option;
        suggestion_offer(&suggestion, option->name);
    }
    suggestion_offer(&suggestion, "--help");
    suggestion_fail(&suggestion, "option", "this command has none like it", err);
    return NULL;
}

static bool store_value(const struct option_spec *option, const char *value, struct error *err)
{
    if (option->type == OPTION_STRING) {
        *(const char **)option->target = value;
        return true;
    }
    if (option->type == OPTION_STRINGS) {
        struct option_values *values = option->target;
        if (values->count == COUNT_OF(values->items))
            return error_set(err, ERROR_INVALID, "given more than %zu times", values->count);
        values->items[values->count++] = value;
        return true;
    }
    enum unit unit = option->type == OPTION_SIZE       ? UNIT_SIZE
                     : option->type == OPTION_DURATION ? UNIT_DURATION
                                                       : UNIT_COUNT;
    return unit_parse(unit, text_of(value), option->least, option->most ? option->most : UINT64_MAX,
                      option->target, err);
}

static bool take_option(const struct option_spec *options, struct flag_reader *reader,
                        struct flag *flag, struct error *err)
{
    const struct option_spec *option = find_option(options, flag->name, err);
    if (!option)
        return false;
    if (option->type == OPTION_SWITCH) {
        *(bool *)option->target = true;
        return !flag->value || error_set(err, ERROR_INVALID, "%s takes no value", option->name);
    }
    return flag_take_value(reader, flag, err) &&
           (store_value(option, flag->value, err) || error_wrap(err, "%s", option->name));
}

bool command_parse(const struct command *command, const struct option_spec *options, int argc,
                   char **argv, int *status)
{
    struct flag_reader reader = {.argc = argc, .argv = argv};
    struct error err;
    size_t operands = 0;
    for (struct flag flag; flag_next(&reader, &flag);) {
        if (!flag.name.data) {
            argv[operands++] = argv[reader.next - 1];
        } else if (flag_asks_for_help(&flag)) {
            print_help(command, options);
            *status = EXIT_DONE;
            return false;
        } else if (!take_option(options, &reader, &flag, &err)) {
            *status = command_misuse(command, "%s", err.message);
            return false;
        }
    }
    argv[operands] = NULL;
    *status = EXIT_DONE;
    if (operands < command->least_operands)
        *status = command_misuse(command, "%s needs %s", command->name, command->operands);
    else if (operands > command->most_operands)
        *status = command_misuse(command, "unexpected argument '%s'", argv[command->most_operands]);
    return *status == EXIT_DONE;
}
