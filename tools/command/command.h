/* What subcommands share: options, help and output. Each has a file of its own that defines its
 * `struct command`. main() has initialised libcurl, and afterwards checks that standard output was
 * written. For the main thread. */
#ifndef TOOLS_COMMAND_COMMAND_H
#define TOOLS_COMMAND_COMMAND_H

#include <stdio.h>

#include "base/error.h"
#include "base/text.h"

enum exit_status {
    EXIT_DONE,
    EXIT_FAILED,
    EXIT_USAGE /* Wrong usage or settings. */
};

struct command {
    const char *name;
    const char *operands;    /* For the usage line: "URL", "[ORIGIN/PATH]" or "". */
    const char *summary;     /* One line, without a full stop. */
    const char *description; /* Further sentences for --help, wrapped there; or NULL. */
    const char *example;     /* Whole command lines, separated by '\n'. */
    size_t least_operands, most_operands;
    /* argv starts after the subcommand's name. Returns an exit status. */
    int (*run)(int argc, char **argv);
};

extern const struct command serve_command, check_config_command, inspect_command, rows_command,
    load_command, ring_command, drain_command, warm_command, release_command, alias_command;
extern const struct command purge_command, gate_command, pack_command, status_command;

enum option_type {
    OPTION_SWITCH,   /* bool */
    OPTION_STRING,   /* const char *, borrowed from argv */
    OPTION_STRINGS,  /* struct option_values; the flag may be repeated */
    OPTION_COUNT,    /* uint64_t */
    OPTION_SIZE,     /* uint64_t, bytes */
    OPTION_DURATION, /* uint64_t, milliseconds */
};

struct option_values {
    const char *items[256];
    size_t count;
};

/* A table of these ends with {0}. A target keeps its value unless the flag is given. */
struct option_spec {
    const char *name; /* With its dashes: "--output". */
    enum option_type type;
    void *target;
    const char *value_name; /* For --help: "DIR". */
    const char *help;
    char letter;          /* 'o' for -o, or 0. */
    uint64_t least, most; /* For numbers. A `most` of 0 sets no limit. */
};

#define JSON_OPTION(bool_pointer)                                                               \
    {                                                                                           \
        .name = "--json", .type = OPTION_SWITCH, .target = (bool_pointer), .help = "Print JSON" \
    }

/* Stores the options, and moves the operands to the front of argv, followed by NULL. Returns true
 * to go on. Otherwise it has printed the help or an error, and *status is what run() returns. */
bool command_parse(const struct command *command, const struct option_spec *options, int argc,
                   char **argv, int *status);

/* The parts of --help: all that comes before the options; one option; the examples. */
void help_print_head(const struct command *command);
void help_print_option(const char *flag, const char *help);
void help_print_examples(const struct command *command);

/* Prints "nearshard: <message>" on standard error and returns EXIT_FAILED. */
int command_fail(const struct error *err);
/* The same with a pointer to the help of `command`, or of all if NULL. Returns EXIT_USAGE. */
int command_misuse(const struct command *command, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints text from a file, a server or a user, so that it cannot drive the terminal. Returns how
 * many characters that took; with a NULL stream it only counts, for aligning columns. */
size_t print_escaped(FILE *stream, struct text text);

/* Prints the value on standard output, takes over its reference and returns an exit status. NULL
 * is reported as a lack of memory. */
struct json_t;
int print_json(struct json_t *value);

#endif
