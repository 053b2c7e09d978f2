/* The nearshard command: picks a subcommand and runs it. */
#include <curl/curl.h>
#include <errno.h>

#include "config/suggest.h"
#include "tools/command/command.h"

static const struct command *const commands[] = {
    &serve_command, &check_config_command, &inspect_command, &rows_command,   &load_command,
    &pack_command,  &warm_command,         &ring_command,    &drain_command,  &release_command,
    &alias_command, &purge_command,        &gate_command,    &status_command,
};

static void print_overview(FILE *stream)
{
    fputs("Usage: nearshard COMMAND [OPTIONS]\n\n"
          "An edge and regional cache for model weights and embedding tables.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-14s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'nearshard COMMAND --help' describes one, and 'nearshard --version' gives the version."
          "\n\nExample:\n  nearshard serve --origin models=./models\n",
          stream);
}

static int run_command(const char *name, int argc, char **argv)
{
    struct suggestion suggestion = {.typed = text_of(name)};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {

        if (strcmp(name, commands[i]->name) == 0)
            return commands[i]->run(argc, argv);
        suggestion_offer(&suggestion, commands[i]->name);
    }
    struct error err;
    suggestion_fail(&suggestion, "command", "a command such as 'serve' comes first", &err);
    return command_misuse(NULL, "%s", err.message);
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    const char *word = argv[0];
    if (strcmp(word, "--version") == 0 || strcmp(word, "version") == 0) {
        puts("nearshard " NEARSHARD_VERSION);
        return EXIT_DONE;
    }
    if (strcmp(word, "--help") != 0 && strcmp(word, "-h") != 0 && strcmp(word, "help") != 0)
        return run_command(word, argc - 1, argv + 1);
    if (argc > 1)
        return run_command(argv[1], 1, (char *[]){"--help", NULL});
    print_overview(stdout);
    return EXIT_DONE;
}

int main(int argc, char **argv)
{
    struct error err;
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        error_set(&err, ERROR_SYSTEM, "cannot initialise libcurl");
        return command_fail(&err);
    }
    int status = dispatch(argc - 1, argv + 1);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_DONE) {
        error_errno(&err, errno, "write to standard output");
        status = command_fail(&err);
    }
    curl_global_cleanup();
    return status;
}
