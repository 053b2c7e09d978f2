/* Holds the tables in docs/ to those in the source. With --write, as `make docs` runs it, it
 * rewrites them instead. Run it from the top of the repository. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>

#include "base/metrics_table.h"
#include "base/metrics_text.h"
#include "config/change.h"
#include "config/small_file.h"
#include "config/spec.h"
#include "config/units.h"

static bool rewrite;

static void write_limits(struct buffer *out, const struct setting_spec *spec)
{
    enum unit unit = spec->type == SETTING_SIZE       ? UNIT_SIZE
                     : spec->type == SETTING_DURATION ? UNIT_DURATION
                                                      : UNIT_COUNT;
    char least[UNIT_TEXT_SIZE];
    char most[UNIT_TEXT_SIZE];
    unit_format(unit, spec->least, least);
    unit_format(unit, spec->most, most);
    if (setting_is_list(spec))
        buffer_printf(out, "list of up to %s", most);
    else if (spec->type == SETTING_STRING)
        buffer_printf(out, "up to %s bytes", most);
    else if (spec->most > 0)
        buffer_printf(out, "%s to %s", least, most);
}

static void write_settings(struct buffer *out, bool per_origin)
{
    buffer_printf(
        out, "| Key | Value | Default | Limits | Reloads | Meaning |\n|---|---|---|---|---|---|\n");
    for (const struct setting_spec *spec = setting_specs; spec->name; spec++) {
        if (spec->per_origin != per_origin)
            continue;
        buffer_printf(out, "| `%s` | `%s` | ", spec->name, setting_form(spec));
        if (spec->initial)
            buffer_printf(out, "`%s`", spec->initial);
        buffer_printf(out, " | ");
        write_limits(out, spec);
        buffer_printf(out, " | %s | %s |\n", setting_reloads(spec) ? "yes" : "no", spec->help);
    }
}

/* Of name="value" pairs, or of bare names where the values are the operator's. */
static struct text label_value(const struct metric_spec *row, struct text name)
{
    struct text rest = text_of(row->labels), pair, key;
    while (text_split(&rest, ',', &pair))
        if (text_split(&pair, '=', &key) && text_equals(key, name) && pair.data)
            return (struct text){pair.data + 1, pair.length - 2};
    return TEXT("");
}

static void write_labels(struct buffer *out, const struct metric_spec *rows, size_t count)
{
    struct text rest = text_of(rows->labels), pair, name;
    for (const char *gap = " "; rest.length > 0 && text_split(&rest, ',', &pair); gap = "; ") {
        text_split(&pair, '=', &name);
        buffer_printf(out, "%s`%.*s`", gap, TEXT_ARGS(name));
        for (size_t i = 0; pair.data && i < count; i++) {
            struct text value = label_value(&rows[i], name);
            size_t first = 0;
            while (!text_equals(label_value(&rows[first], name), value))
                first++;
            if (first == i)
                buffer_printf(out, "%s %.*s", i == 0 ? ":" : ",", TEXT_ARGS(value));
        }
    }
}

static void write_metrics(struct buffer *out)
{
    static const struct metric_spec rows[] = {
        /* clang-format off */
        METRICS(METRIC_SPEC)
        TIMINGS(METRIC_SPEC)
        DISK_STATE_METRIC(METRIC_SPEC)
        DISK_COUNTS(METRIC_SPEC)
        ORIGIN_METRICS(METRIC_SPEC)
        RELEASE_METRICS(METRIC_SPEC)
        ALIAS_METRIC(METRIC_SPEC)
        NODE_METRICS(METRIC_SPEC)
        PROCESS_METRICS(PROCESS_METRIC_SPEC)
        /* clang-format on */
    };
    buffer_printf(out, "| Name | Type | Meaning | Labels |\n|---|---|---|---|\n");
    for (size_t i = 0, end; i < COUNT_OF(rows); i = end) {
        end = i + 1;
        while (end < COUNT_OF(rows) && !rows[end].help[0])
            assert_string_equal(rows[end++].name, rows[i].name);
        buffer_printf(out, "| `%s` | %s | %s |", rows[i].name, rows[i].type, rows[i].help);
        write_labels(out, &rows[i], end - i);
        buffer_printf(out, " |\n");
    }
}

/* The table stands between the marker and the next blank line. Frees `table`. */
static void expect_table(const char *path, const char *marker, struct buffer *table)
{
    struct buffer page = {0};
    struct error err;
    if (!small_file_read(path, MIB, &page, &err))
        fail_msg("%s", err.message);
    const char *start = strstr(page.data, marker);
    assert_non_null(start);
    start += strlen(marker);
    const char *blank = strstr(start - 1, "\n\n");
    const char *end = blank ? blank + 1 : page.data + page.length;
    if (rewrite) {
        FILE *file = fopen(path, "w");
        assert_non_null(file);
        fprintf(file, "%.*s%s%s", (int)(start - page.data), page.data, table->data, end);
        assert_int_equal(fclose(file), 0);
    } else if (!text_equals((struct text){start, (size_t)(end - start)}, buffer_text(table))) {
        fail_msg("%s is out of date: run 'make docs'", path);
    }
    buffer_free(&page);
    buffer_free(table);
}

static void test_the_settings_reference_is_current(void **state)
{
    (void)state;
    struct buffer table = {0};
    write_settings(&table, false);
    expect_table("docs/settings.md", "<!-- make docs: node settings -->\n\n", &table);
    write_settings(&table, true);
    expect_table("docs/settings.md", "<!-- make docs: origin settings -->\n\n", &table);
}

static void test_the_metrics_reference_is_current(void **state)
{
    (void)state;
    struct buffer table = {0};
    write_metrics(&table);
    expect_table("docs/metrics.md", "<!-- make docs: metrics -->\n\n", &table);
}

int main(int argc, char **argv)
{
    rewrite = argc > 1 && strcmp(argv[1], "--write") == 0;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_settings_reference_is_current),
        cmocka_unit_test(test_the_metrics_reference_is_current),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
