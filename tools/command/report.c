#include "tools/command/report.h"

#include "config/units.h"

json_t *report_call(const char *admin, const char *before, const char *name, const char *after,
                    json_t *body, struct error *err)
{
    struct buffer target = {0};
    buffer_printf(&target, "%s", before);
    buffer_append_url_path(&target, text_of(name));
    buffer_printf(&target, "%s", after);
    error_no_memory(err);
    json_t *reply = target.failed ? NULL : call_admin(admin, target.data, body, err);
    buffer_free(&target);
    json_decref(body);
    return reply;
}

static size_t print_scalar(FILE *stream, const json_t *value)
{
    char digits[20];
    if (json_is_integer(value))
        return print_escaped(stream, text_from_u64((uint64_t)json_integer_value(value), digits));
    return print_escaped(stream,
                         json_is_string(value) ? text_of(json_string_value(value)) : TEXT("-"));
}

size_t report_value(FILE *stream, const json_t *value)
{
    size_t width = print_scalar(stream, json_is_array(value) ? json_array_get(value, 0) : value);
    for (size_t i = 1; i < json_array_size(value); i++) {
        width += print_escaped(stream, TEXT(", "));
        width += print_scalar(stream, json_array_get(value, i));
    }
    return width;
}

/* With no row, the title. */
static size_t print_cell(FILE *stream, const json_t *row, const struct report_column *column)
{
    char size[UNIT_TEXT_SIZE];
    const json_t *value = json_object_get(row, column->key);
    if (!row)
        return print_escaped(stream, text_of(column->title));
    if (column->is_size && json_is_integer(value))
        return print_escaped(stream,
                             text_of(size_describe((uint64_t)json_integer_value(value), size)));
    return report_value(stream, value);
}

static void print_row(const json_t *row, const struct report_column *columns, const size_t *widths)
{
    for (size_t i = 0; i < REPORT_COLUMNS_MAX && columns[i].title; i++) {
        size_t width = print_cell(stdout, row, &columns[i]);
        if (columns[i + 1].title)
            printf("%*s", (int)(widths[i] - width + 2), "");
    }
    putchar('\n');
}

void report_table(const json_t *rows, const struct report_column *columns)
{
    size_t widths[REPORT_COLUMNS_MAX] = {0};
    for (size_t i = 0; i < REPORT_COLUMNS_MAX && columns[i].title; i++) {
        widths[i] = print_cell(NULL, NULL, &columns[i]);
        for (size_t row = 0; row < json_array_size(rows); row++)
            widths[i] =
                max_u64(widths[i], print_cell(NULL, json_array_get(rows, row), &columns[i]));
    }
    print_row(NULL, columns, widths);
    for (size_t row = 0; row < json_array_size(rows); row++)
        print_row(json_array_get(rows, row), columns, widths);
}

void report_missed(const json_t *reply)
{
    const json_t *missed = json_object_get(reply, "missed");
    if (json_array_size(missed) == 0)
        return;
    fflush(stdout);
    fputs("nearshard: these nodes were not reached, and will catch up when they are: ", stderr);
    report_value(stderr, missed);
    fputc('\n', stderr);
}
