#include "base/metrics.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdatomic.h>

struct metric_spec {
    const char *type, *name, *labels, *help;
};

#define AS_SPEC(id, type, name, labels, help) {#type, "nearshard_" name, labels, help},
static const struct metric_spec specs[] = {METRICS(AS_SPEC)};
#undef AS_SPEC

/* Threads count apart, so that they share no cache line. */
static struct shard {
    alignas(64) _Atomic int64_t values[METRIC_COUNT];
} shards[128];

void metric_add(enum metric metric, int64_t delta)
{
    static atomic_uint threads;
    static _Thread_local struct shard *own;
    if (!own)
        own = &shards[threads++ % COUNT_OF(shards)];
    atomic_fetch_add_explicit(&own->values[metric], delta, memory_order_relaxed);
}

int64_t metric_value(enum metric metric)
{
    int64_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(shards); i++)
        sum += atomic_load_explicit(&shards[i].values[metric], memory_order_relaxed);
    return sum;
}

void metric_set(enum metric metric, int64_t value)
{
    metric_add(metric, value - metric_value(metric));
}

void metrics_render_head(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void metrics_render(struct buffer *out)
{
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        const struct metric_spec *spec = &specs[metric];
        if (spec->help[0])
            metrics_render_head(out, spec->name, spec->type, spec->help);
        buffer_append_text(out, text_of(spec->name));
        if (spec->labels[0])
            buffer_printf(out, "{%s}", spec->labels);
        buffer_printf(out, " %" PRId64 "\n", metric_value(metric));
    }
}
