/* Shows how far long work has come, on standard error: one changing line on a terminal, and a
 * plain line every few seconds elsewhere. For one thread at a time. */
#ifndef TOOLS_COMMAND_PROGRESS_H
#define TOOLS_COMMAND_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *label;
    bool on_terminal, shown;
    uint64_t shown_ms, shown_bytes;
    double rate; /* Bytes a second, smoothed. */
};

/* Borrows the label, such as "loading". */
void progress_start(struct progress *progress, const char *label);
/* In bytes; a total of 0 is unknown. Cheap, so call it as often as there is news. */
void progress_update(struct progress *progress, uint64_t done, uint64_t total);
/* The two halves of that, for a display of several lines. The second leaves its line open. */
bool progress_is_due(const struct progress *progress);
void progress_show(struct progress *progress, uint64_t done, uint64_t total);
/* Clears the terminal's line. Call it before printing anything else. */
void progress_end(struct progress *progress);

#endif
