/* Writes metrics in Prometheus's text format. Any thread. */
#ifndef BASE_METRICS_TEXT_H
#define BASE_METRICS_TEXT_H

#include "base/buffer.h"
#include "base/histogram.h"

/* A row of base/metrics_table.h. */
struct metric_spec {
    const char *type, *name, *labels, *help;
};
#define METRIC_SPEC(id, type, name, labels, help) {#type, "nearshard_" name, labels, help},
#define PROCESS_METRIC_SPEC(id, type, name, labels, help) {#type, name, labels, help},

/* Appends all of METRICS and TIMINGS. Takes about a millisecond, so not on a worker. */
void metrics_render(struct buffer *out);

/* What comes before the samples of one name; nothing for a row without help. */
void metrics_render_head(struct buffer *out, const struct metric_spec *spec);
/* `labels` goes between the braces, and may be empty. A value in seconds is given in nanoseconds.
 */
void metrics_render_sample(struct buffer *out, const struct metric_spec *spec, struct text labels,
                           uint64_t value);
void metrics_render_histogram(struct buffer *out, const struct metric_spec *spec,
                              struct text labels, const struct histogram *histogram);
/* Adds name="value" to a list of labels, escaped. Control characters other than a newline, and
 * bytes that are not UTF-8, become '?'. */
void metrics_add_label(struct buffer *labels, const char *name, struct text value);

#endif
