/* What the kernel says of this process. */
#ifndef BASE_PROCESS_METRICS_H
#define BASE_PROCESS_METRICS_H

#include "base/buffer.h"

/* Appends PROCESS_METRICS, but for those that /proc does not give. May block. Any thread. */
void process_render_metrics(struct buffer *out);

#endif
