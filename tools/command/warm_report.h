/* How `warm` shows what the admin API says of jobs. Reports are borrowed. */
#ifndef TOOLS_COMMAND_WARM_REPORT_H
#define TOOLS_COMMAND_WARM_REPORT_H

#include <jansson.h>

#include "tools/command/progress.h"

#define BOARD_LINES_MAX 20

/* A line of progress for each node, on standard error. Start from {0}. */
struct board {
    struct board_line {
        char label[160];
        struct progress progress;
    } lines[BOARD_LINES_MAX], summary;
    size_t lines_on_terminal;
};

void board_update(struct board *board, const json_t *job);
/* Call it before printing anything else. */
void board_clear(struct board *board);

bool job_is(const json_t *job, const char *state);
/* Verified and hashed, on all nodes. */
uint64_t job_bytes_done(const json_t *job);

void print_job_warnings(const json_t *report);
void print_job_done(const json_t *job);
void print_job_list(const json_t *report);
void print_job_estimate(const json_t *report);

#endif
