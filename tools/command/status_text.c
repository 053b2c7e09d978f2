#include "tools/command/status_text.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/json_build.h"
#include "base/json_read.h"
#include "config/units.h"
#include "tools/command/report.h"

#define WIDEST 100
#define BOLD "\033[1m"
#define GREEN "\033[1;32m"
#define YELLOW "\033[1;33m"
#define RED "\033[31m"

struct screen {
    size_t columns, rows_left;
    bool has_colour;
};

bool status_has_terminal(void)
{
    return isatty(STDOUT_FILENO) && !text_equals(text_of(getenv("TERM")), TEXT("dumb"));
}

/* In a pipe nothing is wrapped, so that a sentence can be found with grep. */
static struct screen measure_screen(bool fits_screen)
{
    struct screen screen = {SIZE_MAX, SIZE_MAX, false};
    struct winsize size;
    if (!status_has_terminal())
        return screen;
    screen.has_colour = text_of(getenv("NO_COLOR")).length == 0;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0) {
        screen.columns = min_u64(size.ws_col, WIDEST);
        screen.rows_left = fits_screen ? size.ws_row - 1U : SIZE_MAX;
    }
    return screen;
}

static void spend_rows(struct screen *screen, size_t rows)
{
    screen->rows_left -= min_u64(rows, screen->rows_left);
}

/* Takes over the string. */
static void print_paragraph(struct screen *screen, const char *colour, json_t *string)
{
    bool is_coloured = colour && screen->has_colour;
    struct text rest = text_of(json_string_value(string)), word;
    fputs(is_coloured ? colour : "", stdout);
    for (size_t column = 0; text_split(&rest, ' ', &word);) {
        if (column > 0 && column + 1 + print_escaped(NULL, word) > screen->columns) {
            putchar('\n');
            spend_rows(screen, 1);
            column = 0;
        }
        column += column > 0 ? print_escaped(stdout, TEXT(" ")) : 0;
        column += print_escaped(stdout, word);
    }
    puts(is_coloured ? "\033[m" : "");
    spend_rows(screen, 1);
    json_decref(string);
}

/* Cells */

/* These give "-" for a figure that is absent. */

static const char *as_percent(const json_t *value, char out[static UNIT_TEXT_SIZE])
{
    double percent = 100 * json_number_value(value);
    snprintf(out, UNIT_TEXT_SIZE, "%.*f%%", percent > 99 && percent < 100, percent);
    return json_is_number(value) ? out : "-";
}

static const char *as_count(const json_t *value, char out[static UNIT_TEXT_SIZE])
{
    double count = json_number_value(value);
    snprintf(out, UNIT_TEXT_SIZE, "%.*f", count > 0 && count < 100, count);
    return json_is_number(value) ? out : "-";
}

static const char *as_size(const json_t *value, char out[static UNIT_TEXT_SIZE])
{
    return json_is_integer(value) ? size_describe((uint64_t)json_integer_value(value), out) : "-";
}

static const char *as_latency(const json_t *value, char out[static UNIT_TEXT_SIZE])
{
    return json_is_number(value) ? latency_describe(json_number_value(value), out) : "-";
}

/* The text lives to the end of the enclosing block. */
#define SHOWN(format, object, key) format(json_object_get(object, key), (char[UNIT_TEXT_SIZE]){0})

static json_t *fullness(const json_t *activity, const char *used, const char *limit)
{
    double most = json_real_at(activity, limit);
    return most > 0 ? json_sprintf("%.0f%%", 100 * json_real_at(activity, used) / most)
                    : json_null();
}

/* Rows */

static json_t *node_row(const json_t *node)
{
    const json_t *activity = json_object_get(node, "activity");
    bool is_member = strcmp(json_string_or(node, "state", "-"), "member") == 0;
    return json_pack(
        "{ss so ss ss ss ss ss so so}", "name", json_string_or(node, "id", "-"), "health",
        json_sprintf("%s%s%s", json_string_or(node, "health", "-"), is_member ? "" : ", ",
                     is_member ? "" : json_string_or(node, "state", "-")),
        "share", SHOWN(as_percent, node, "share"), "requests",
        SHOWN(as_count, activity, "requests_per_second"), "read",
        SHOWN(as_size, activity, "bytes_per_second"), "hits",
        SHOWN(as_percent, activity, "hit_ratio"), "p99",
        SHOWN(as_latency, json_object_get(activity, "latency"), "p99_ms"), "ram",
        fullness(activity, "ram_bytes", "ram_limit_bytes"), "disk",
        fullness(activity, "disk_bytes", "disk_limit_bytes"));
}

static json_t *timing_row(const json_t *item)
{
    const json_t *latency = json_object_get(item, "latency");
    return json_pack(
        "{ss ss ss ss ss ss ss}", "tier", json_string_or(item, "tier", "-"), "route",
        json_string_or(item, "route", "-"), "requests",
        SHOWN(as_count, item, "requests_per_second"), "read",
        SHOWN(as_size, item, "bytes_per_second"), "p50", SHOWN(as_latency, latency, "p50_ms"),
        "p95", SHOWN(as_latency, latency, "p95_ms"), "p99", SHOWN(as_latency, latency, "p99_ms"));
}

static json_t *job_row(const json_t *job)
{
    const json_t *targets = json_object_get(job, "targets");
    const char *first = json_string_value(json_array_get(targets, 0));
    return json_pack(
        "{ss ss ss ss ss so}", "id", json_string_or(job, "id", "-"), "state",
        json_string_or(job, "state", "-"), "done", SHOWN(as_percent, job, "progress"), "size",
        SHOWN(as_size, job, "bytes"), "release", json_string_or(job, "release", "-"), "target",
        json_sprintf("%s%s", first ? first : "-", json_array_size(targets) > 1 ? " and more" : ""));
}

static json_t *object_row(const json_t *object)
{
    const char *path = json_string_at(object, "path");
    return json_pack("{ss ss so}", "requests", SHOWN(as_count, object, "requests_per_second"),
                     "size", SHOWN(as_size, object, "size"), "name",
                     json_sprintf("%s/%s", json_string_or(object, "origin", "-"),
                                  path ? path : " (a protected object)"));
}

static json_t *release_row(const json_t *release)
{
    return json_deep_copy(release);
}

/* Sections */

#define COLUMN(heading, field)             \
    {                                      \
        .title = (heading), .key = (field) \
    }
#define PERCENTILES COLUMN("P50", "p50"), COLUMN("P95", "p95"), COLUMN("P99", "p99")

static const struct section {
    const char *key;
    const char *total_key; /* Where the report has more than it lists; or NULL. */
    json_t *(*make_row)(const json_t *item);
    struct report_column columns[REPORT_COLUMNS_MAX + 1];
} sections[] = {
    {"tiers",
     NULL,
     timing_row,
     {COLUMN("TIER", "tier"), COLUMN("READ/S", "read"), COLUMN("REQ/S", "requests"), PERCENTILES}},
    {"nodes",
     "members",
     node_row,
     {COLUMN("NODE", "name"), COLUMN("HEALTH", "health"), COLUMN("SHARE", "share"),
      COLUMN("REQ/S", "requests"), COLUMN("READ/S", "read"), COLUMN("HITS", "hits"),
      COLUMN("P99", "p99"), COLUMN("RAM", "ram"), COLUMN("DISK", "disk")}},
    {"jobs",
     NULL,
     job_row,
     {COLUMN("JOB", "id"), COLUMN("STATE", "state"), COLUMN("DONE", "done"), COLUMN("SIZE", "size"),
      COLUMN("RELEASE", "release"), COLUMN("TARGET", "target")}},
    {"releases",
     "release_count",
     release_row,
     {COLUMN("RELEASE", "release"),
      COLUMN("STATE", "state"),
      {"SIZE", "bytes", true},
      COLUMN("COPIES", "copies"),
      {"SHORT", "short_bytes", true},
      {"MISSING", "missing_bytes", true},
      COLUMN("ALIASES", "aliases")}},
    {"routes",
     NULL,
     timing_row,
     {COLUMN("ROUTE", "route"), COLUMN("REQ/S", "requests"), PERCENTILES}},
    {"hottest",
     NULL,
     object_row,
     {COLUMN("REQ/S", "requests"), COLUMN("SIZE", "size"), COLUMN("HOTTEST OBJECT", "name")}},
};

static void print_section(struct screen *screen, const json_t *report,
                          const struct section *section)
{
    enum {
        FRAME_ROWS = 2 /* A gap and the titles. */
    };
    const json_t *items = json_object_get(report, section->key);
    size_t listed = json_array_size(items);
    if (listed == 0 || screen->rows_left < FRAME_ROWS + 2)
        return;
    size_t total = max_u64(listed, section->total_key ? (size_t)json_integer_value(json_object_get(
                                                            report, section->total_key))
                                                      : 0);
    size_t room = screen->rows_left - FRAME_ROWS;
    size_t shown = min_u64(listed, total > room ? room - 1 : room);
    json_t *rows = json_array();
    for (size_t i = 0; i < shown; i++)
        json_push(&rows, section->make_row(json_array_get(items, i)));
    putchar('\n');
    report_table(rows, section->columns);
    json_decref(rows);
    if (shown < total)
        printf("and %zu more\n", total - shown);
    spend_rows(screen, FRAME_ROWS + shown + (shown < total));
}

static void print_heading(struct screen *screen, const json_t *report)
{
    char clock[16] = "";
    struct tm parts;
    time_t now = time(NULL);
    if (localtime_r(&now, &parts))
        strftime(clock, sizeof clock, "%T", &parts);
    double members = json_real_at(report, "members");
    print_paragraph(screen, BOLD,
                    json_sprintf("%.0f of %.0f node%s answering, as seen by %s at %s; the last "
                                 "%.0f s",
                                 json_real_at(report, "answering"), members,
                                 members == 1 ? "" : "s", json_string_or(report, "node", "-"),
                                 clock, json_real_at(report, "window_seconds")));
    const json_t *verdict = json_object_get(report, "verdict");
    print_paragraph(screen,
                    strcmp(json_string_or(verdict, "slow_part", "-"), "none") == 0 ? GREEN : YELLOW,
                    json_string(json_string_or(verdict, "summary", "-")));
}

static void print_problems(struct screen *screen, const json_t *report)
{
    const json_t *nodes = json_object_get(report, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const json_t *problems = json_object_get(node, "problems");
        for (size_t j = 0; j < json_array_size(problems) && screen->rows_left > 0; j++) {
            const char *problem = json_string_value(json_array_get(problems, j));
            print_paragraph(screen, RED,
                            json_sprintf("Problem with %s: %s", json_string_or(node, "id", "-"),
                                         problem ? problem : "-"));
        }
    }
}

static void print_totals(struct screen *screen, const json_t *cluster)
{
    const json_t *latency = json_object_get(cluster, "latency");
    printf("\nRequests    %s/s, %s errors/s, %.0f connections\n",
           SHOWN(as_count, cluster, "requests_per_second"),
           SHOWN(as_count, cluster, "errors_per_second"), json_real_at(cluster, "connections"));
    printf("First byte  p50 %s, p95 %s, p99 %s\n", SHOWN(as_latency, latency, "p50_ms"),
           SHOWN(as_latency, latency, "p95_ms"), SHOWN(as_latency, latency, "p99_ms"));
    printf("Bytes       %s/s read, %s/s fetched from origins\n",
           SHOWN(as_size, cluster, "bytes_per_second"),
           SHOWN(as_size, cluster, "origin_bytes_per_second"));
    printf("Hit ratio   %s of bytes, %s in the row cache\n",
           SHOWN(as_percent, cluster, "hit_ratio"), SHOWN(as_percent, cluster, "row_hit_ratio"));
    printf("Holding     %s of %s in RAM, %s of %s on disk\n", SHOWN(as_size, cluster, "ram_bytes"),
           SHOWN(as_size, cluster, "ram_limit_bytes"), SHOWN(as_size, cluster, "disk_bytes"),
           SHOWN(as_size, cluster, "disk_limit_bytes"));
    spend_rows(screen, 6);
}

void status_print(const json_t *report, bool fits_screen)
{
    struct screen screen = measure_screen(fits_screen);
    print_heading(&screen, report);
    print_problems(&screen, report);
    print_totals(&screen, json_object_get(report, "cluster"));
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        print_section(&screen, report, &sections[i]);
}
