/* Printing the admin API's replies for people. For the main thread. */
#ifndef TOOLS_COMMAND_REPORT_H
#define TOOLS_COMMAND_REPORT_H

#include <jansson.h>

#include "tools/command/call.h"

#define REPORT_COLUMNS_MAX 9

/* As call_admin(), for the route BEFORE + name + AFTER. Takes over the body. */
json_t *report_call(const char *admin, const char *before, const char *name, const char *after,
                    json_t *body, struct error *err);

/* Prints a string, a number, or an array of them with commas between; "-" for nothing. Returns the
 * width, as print_escaped() does. */
size_t report_value(FILE *stream, const json_t *value);

struct report_column {
    const char *title, *key;
    bool is_size;
};

/* Prints the array's objects as aligned rows. The columns end with {0}. */
void report_table(const json_t *rows, const struct report_column *columns);

/* Warns of the members in the reply's "missed", if there are any. */
void report_missed(const json_t *reply);

#endif
