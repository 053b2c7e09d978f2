/* Holds the tables in docs/ to those in the source. With --write, as `make docs` runs it, it
 * rewrites them instead. Run it from the top of the repository. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>

#include "base/metrics_table.h"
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

static void write_metrics(struct buffer *out)
{
#define AS_ROW(id, type, name, labels, help) {#type, name, labels, help},
    static const struct {
        const char *type, *name, *labels, *help;
    } rows[] = {METRICS(AS_ROW) DISK_STATE_METRIC(AS_ROW) DISK_COUNTS(AS_ROW)};
    buffer_printf(out, "| Name | Type | Meaning | Labels |\n|---|---|---|---|\n");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].help[0])
            buffer_printf(out, "| `nearshard_%s` | %s | %s |", rows[i].name, rows[i].type,
                          rows[i].help);
        if (rows[i].labels[0])
            buffer_printf(out, " `%s`", rows[i].labels);
        if (i + 1 == COUNT_OF(rows) || rows[i + 1].help[0])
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
