#include "tools/command/warm_report.h"

#include <inttypes.h>
#include <time.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json_read.h"
#include "config/units.h"
#include "tools/command/report.h"

enum {
    FILES_SHOWN = 50,
    CAUSE_SHOWN = 200,
};

bool job_is(const json_t *job, const char *state)
{
    return text_equals(json_text_at(job, "state"), text_of(state));
}

static uint64_t sum_over_nodes(const json_t *job, const char *key)
{
    const json_t *nodes = json_object_get(job, "nodes");
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        sum += json_u64_at(json_array_get(nodes, i), key);
    return sum;
}

uint64_t job_bytes_done(const json_t *job)
{
    return sum_over_nodes(job, "verified_bytes") + json_u64_at(job, "hashed_bytes");
}

/* A line that is new, or is now another's, measures its rate from here. */
static void assign(struct board_line *line, struct text name, uint64_t done)
{
    struct buffer label = {0};
    buffer_append_printable(&label, (struct text){name.data, min_u64(name.length, 128)});
    if (!line->progress.label || !text_equals(text_of(line->label), buffer_text(&label))) {
        text_copy(buffer_text(&label), line->label, sizeof line->label);
        progress_start(&line->progress, line->label);
        line->progress.shown_bytes = done;
    }
    buffer_free(&label);
}

static void show_node(struct board_line *line, const json_t *node)
{
    progress_show(&line->progress, json_u64_at(node, "verified_bytes"), json_u64_at(node, "bytes"));
    struct text cause = json_text_at(node, "error");
    if (cause.data) {
        fputs(", ", stderr);
        print_escaped(stderr, (struct text){cause.data, min_u64(cause.length, CAUSE_SHOWN)});
    }
    fputc('\n', stderr);
}

void board_update(struct board *board, const json_t *job)
{
    const json_t *nodes = json_object_get(job, "nodes");
    const json_t *shown[BOARD_LINES_MAX];
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(nodes) && count < BOARD_LINES_MAX; i++) {
        const json_t *node = json_array_get(nodes, i);
        if (json_array_size(nodes) > BOARD_LINES_MAX && job_is(node, "complete"))
            continue;
        assign(&board->lines[count], json_text_at(node, "node"),
               json_u64_at(node, "verified_bytes"));
        shown[count++] = node;
    }
    bool is_hashing = json_u64_at(job, "bytes_to_hash") > 0;
    uint64_t done = is_hashing ? json_u64_at(job, "hashed_bytes") : job_bytes_done(job);
    assign(&board->summary, text_of(is_hashing ? "hashing" : "warming"), done);
    if (!progress_is_due(&board->summary.progress))
        return;
    board_clear(board);
    bool on_terminal = board->summary.progress.on_terminal;
    fputs(on_terminal ? "\033[?7l" : "", stderr); /* A line that wraps could not be erased. */
    count = is_hashing ? 0 : count;
    for (size_t i = 0; i < count; i++)
        show_node(&board->lines[i], shown[i]);
    if (count != 1) {
        progress_show(&board->summary.progress, done,
                      is_hashing ? json_u64_at(job, "bytes_to_hash")
                                 : sum_over_nodes(job, "bytes"));
        fputc('\n', stderr);
    }
    board->summary.progress.shown_ms = clock_ms();
    board->summary.progress.shown_bytes = done;
    fputs(on_terminal ? "\033[?7h" : "", stderr);
    board->lines_on_terminal = on_terminal ? count + (count != 1) : 0;
}

void board_clear(struct board *board)
{
    if (board->lines_on_terminal > 0)
        fprintf(stderr, "\033[%zuA\r\033[J", board->lines_on_terminal);
    board->lines_on_terminal = 0;
}

void print_job_warnings(const json_t *report)
{
    const json_t *warnings = json_object_get(report, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        fputs("nearshard: warning: ", stderr);
        print_escaped(stderr, text_of(json_string_value(json_array_get(warnings, i))));
        fputc('\n', stderr);
    }
}

static void print_amount(uint64_t files, const json_t *report, uint64_t nodes)
{
    char size[UNIT_TEXT_SIZE];
    printf("%" PRIu64 " file%s, %s", files, files == 1 ? "" : "s",
           size_describe(json_u64_at(report, "bytes"), size));
    uint64_t copies = min_u64(json_u64_at(report, "copies"), nodes);
    if (nodes > 1)
        printf(", %" PRIu64 " cop%s", copies, copies == 1 ? "y" : "ies");
}

void print_job_done(const json_t *job)
{
    static const struct report_column columns[] = {{"NODE", "node", false},
                                                   {"VERIFIED", "verified_bytes", true},
                                                   {"STATE", "state", false},
                                                   {0}};
    const json_t *nodes = json_object_get(job, "nodes");
    if (json_array_size(nodes) > 1)
        report_table(nodes, columns);
    if (json_text_at(job, "release").data) {
        printf("Release ");
        print_escaped(stdout, json_text_at(job, "release"));
        printf(json_is_true(json_object_get(job, "repeats"))
                   ? " was there already, and is complete: "
                   : " is complete: ");
    } else {
        printf("Warm: ");
    }
    print_amount(json_u64_at(job, "files"), job, json_array_size(nodes));
    if (json_text_at(job, "digest").data) {
        printf(", digest ");
        print_escaped(stdout, json_text_at(job, "digest"));
    }
    putchar('\n');
}

static json_t *start_time(const json_t *job)
{
    time_t seconds = (time_t)(json_u64_at(job, "started_ms") / SECOND_MS);
    struct tm parts;
    char text[32] = "";
    if (gmtime_r(&seconds, &parts))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return json_string(text);
}

void print_job_list(const json_t *report)
{
    static const struct report_column columns[] = {{"JOB", "id", false},
                                                   {"STATE", "state", false},
                                                   {"STARTED", "started", false},
                                                   {"SIZE", "bytes", true},
                                                   {"RELEASE", "release", false},
                                                   {"TARGETS", "targets", false},
                                                   {0}};
    json_t *jobs = json_deep_copy(json_object_get(report, "jobs"));
    for (size_t i = 0; i < json_array_size(jobs); i++)
        json_object_set_new(json_array_get(jobs, i), "started",
                            start_time(json_array_get(jobs, i)));
    report_table(jobs, columns);
    json_decref(jobs);
}

static void print_files(const json_t *files)
{
    static const struct report_column columns[] = {
        {"SIZE", "bytes", true}, {"FILE", "path", false}, {0}};
    json_t *first = json_array();
    for (size_t i = 0; i < json_array_size(files) && i < FILES_SHOWN; i++)
        json_array_append(first, json_array_get(files, i));
    report_table(first, columns);
    json_decref(first);
    if (json_array_size(files) > FILES_SHOWN)
        printf("and %zu more, which --json lists\n", json_array_size(files) - FILES_SHOWN);
}

void print_job_estimate(const json_t *report)
{
    static const struct report_column columns[] = {{"NODE", "node", false},
                                                   {"SHARE", "bytes", true},
                                                   {"CACHED", "cached_bytes", true},
                                                   {"ROOM", "room_bytes", true},
                                                   {"SHORTFALL", "shortfall_bytes", true},
                                                   {"PROBLEM", "error", false},
                                                   {0}};
    const json_t *nodes = json_object_get(report, "nodes");
    print_files(json_object_get(report, "files"));
    putchar('\n');
    report_table(nodes, columns);
    putchar('\n');
    print_amount(json_array_size(json_object_get(report, "files")), report, json_array_size(nodes));
    printf(": it %s. Nothing was changed.\n",
           json_is_true(json_object_get(report, "fits")) ? "fits" : "does not fit");
}
