/* How subcommands print errors, foreign text and JSON. */
#include <jansson.h>
#include <stdarg.h>

#include "tools/command/command.h"

size_t print_escaped(FILE *stream, struct text text)
{
    size_t characters = 0;
    while (text.length > 0) {
        size_t length = text_utf8_length(text);
        unsigned char lead = (unsigned char)text.data[0];
        bool escaped = length == 0 || lead < ' ' || lead == 0x7f ||
                       (lead == 0xc2 && (unsigned char)text.data[1] < 0xa0);
        if (escaped)
            length = 1;
        if (stream && escaped)
            fprintf(stream, "\\x%02x", lead);
        else if (stream)
            fwrite(text.data, 1, length, stream);
        characters += escaped ? 4 : 1;
        text = (struct text){text.data + length, text.length - length};
    }
    return characters;
}

static void print_error(const char *message)
{
    fflush(stdout);
    fputs("nearshard: ", stderr);
    print_escaped(stderr, text_of(message));
    fputc('\n', stderr);
}

int command_fail(const struct error *err)
{
    print_error(err->message);
    return EXIT_FAILED;
}

int command_misuse(const struct command *command, const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    print_error(message);
    fprintf(stderr, "See 'nearshard %s%s--help'.\n", command ? command->name : "",
            command ? " " : "");
    return EXIT_USAGE;
}

int print_json(struct json_t *value)
{
    if (!value) {
        struct error err;
        error_no_memory(&err);
        return command_fail(&err);
    }
    int result = json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY);
    putchar('\n');
    json_decref(value);
    return result == 0 ? EXIT_DONE : EXIT_FAILED;
}
