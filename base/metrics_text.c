#include "base/metrics_text.h"

#include <string.h>

#include "base/metrics.h"

#define SECOND_NS ((uint64_t)1000000000)

void metrics_render_head(struct buffer *out, const struct metric_spec *spec)
{
    if (spec->help[0])
        buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", spec->name, spec->help, spec->name,
                      spec->type);
}

/* Exact, and with no zeros at the end. */
static void append_seconds(struct buffer *out, uint64_t ns)
{
    buffer_append_u64(out, ns / SECOND_NS);
    char digits[20];
    struct text fraction = text_from_u64(SECOND_NS + ns % SECOND_NS, digits);
    while (fraction.data[fraction.length - 1] == '0')
        fraction.length--;
    if (fraction.length > 1) {
        buffer_append_text(out, TEXT("."));
        buffer_append(out, fraction.data + 1, fraction.length - 1);
    }
}

static void append_sample(struct buffer *out, const char *name, const char *suffix,
                          struct text labels, uint64_t value, bool is_seconds)
{
    buffer_printf(out, labels.length > 0 ? "%s%s{%.*s} " : "%s%s%.*s ", name, suffix,
                  (int)labels.length, labels.data);
    /* A gauge that one thread raises and another lowers can be read between the two. */
    if ((int64_t)value < 0) {
        buffer_append_text(out, TEXT("-"));
        value = -value;
    }
    (is_seconds ? append_seconds : buffer_append_u64)(out, value);
    buffer_append_text(out, TEXT("\n"));
}

void metrics_render_sample(struct buffer *out, const struct metric_spec *spec, struct text labels,
                           uint64_t value)
{
    append_sample(out, spec->name, "", labels, value, strstr(spec->name, "_seconds") != NULL);
}

void metrics_render_histogram(struct buffer *out, const struct metric_spec *spec,
                              struct text labels, const struct histogram *histogram)
{
    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        count += histogram->buckets[i];
        buffer_append_text(out, text_of(spec->name));
        buffer_append_text(out, TEXT("_bucket{"));
        buffer_append_text(out, labels);
        buffer_append_text(out, text_of(labels.length > 0 ? ",le=\"" : "le=\""));
        if (i < HISTOGRAM_BUCKETS - 1)
            append_seconds(out, histogram_bound_ns(i));
        else
            buffer_append_text(out, TEXT("+Inf"));
        buffer_append_text(out, TEXT("\"} "));
        buffer_append_u64(out, count);
        buffer_append_text(out, TEXT("\n"));
    }
    append_sample(out, spec->name, "_sum", labels, histogram->sum_ns, true);
    append_sample(out, spec->name, "_count", labels, count, false);
}

void metrics_add_label(struct buffer *labels, const char *name, struct text value)
{
    buffer_printf(labels, "%s%s=\"", labels->length > 0 ? "," : "", name);
    while (value.length > 0) {
        size_t length = text_utf8_length(value);
        unsigned char first = (unsigned char)value.data[0];
        if (first == '"' || first == '\\' || first == '\n')
            buffer_printf(labels, "\\%c", first == '\n' ? 'n' : first);
        else if (length == 0 || first < ' ' || first == 0x7f)
            buffer_append_text(labels, TEXT("?"));
        else
            buffer_append(labels, value.data, length);
        length = max_u64(length, 1);
        value = (struct text){value.data + length, value.length - length};
    }
    buffer_append_text(labels, TEXT("\""));
}

void metrics_render(struct buffer *out)
{
    static const struct metric_spec metrics[] = {METRICS(METRIC_SPEC)};
    static const struct metric_spec timings[] = {TIMINGS(METRIC_SPEC)};
    for (enum metric i = 0; i < METRIC_COUNT; i++) {
        int64_t value = metric_value(i);
        metrics_render_head(out, &metrics[i]);
        metrics_render_sample(out, &metrics[i], text_of(metrics[i].labels), (uint64_t)value);
    }
    for (enum timing i = 0; i < TIMING_COUNT; i++) {
        struct histogram histogram = timing_read(i);
        metrics_render_head(out, &timings[i]);
        metrics_render_histogram(out, &timings[i], text_of(timings[i].labels), &histogram);
    }
}
