/* Process-wide counters, gauges and histograms, as base/metrics_table.h lists them. Any thread. An
 * update takes no lock, and touches only memory of the thread's own. */
#ifndef BASE_METRICS_H
#define BASE_METRICS_H

#include "base/histogram.h"
#include "base/metrics_table.h"

#define AS_IDENTIFIER(id, ...) METRIC_##id,
enum metric {
    METRICS(AS_IDENTIFIER) METRIC_COUNT
};
#undef AS_IDENTIFIER

#define AS_IDENTIFIER(id, ...) TIMING_##id,
enum timing {
    TIMINGS(AS_IDENTIFIER) TIMING_COUNT
};
#undef AS_IDENTIFIER

/* A metric whose name is in seconds takes and gives nanoseconds. */
void metric_add(enum metric metric, int64_t delta);
/* For a gauge that only one thread at a time changes. */
void metric_set(enum metric metric, int64_t value);
int64_t metric_value(enum metric metric);

void timing_observe(enum timing timing, uint64_t ns);
/* Since the process began. For a window, subtract an earlier reading. Takes microseconds. */
struct histogram timing_read(enum timing timing);

#endif
