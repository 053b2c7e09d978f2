/* A status report for people, on standard output. For the main thread. */
#ifndef TOOLS_COMMAND_STATUS_TEXT_H
#define TOOLS_COMMAND_STATUS_TEXT_H

#include <jansson.h>
#include <stdbool.h>

/* Whether standard output is a terminal that takes escape sequences. */
bool status_has_terminal(void);
/* With `fits_screen`, a terminal gets only as many rows as it has room for. */
void status_print(const json_t *report, bool fits_screen);

#endif
