/* The checks of `nearshard gate`. Each adds its verdicts, and what cannot be found out fails. */
#ifndef TOOLS_COMMAND_GATE_CHECKS_H
#define TOOLS_COMMAND_GATE_CHECKS_H

#include <jansson.h>

#include "tools/command/command.h"

/* A threshold of 0 is not checked. */
struct gate_options {
    const char *admin;
    const char *release; /* Or an alias. NULL where objects are probed instead. */
    char **objects;      /* Ends with NULL. */
    struct option_values urls, regions, region_token_files;
    const char *digest;
    bool allows_single_copy;
    uint64_t max_down, max_p95_ms, max_p99_ms, min_throughput;
    double min_hit_ratio;
    uint64_t probes, probe_size, throughput_size, connections, time_limit_ms;
};

struct gate {
    struct gate_options options;
    json_t *release; /* As the admin API describes it; NULL if it did not. */
    json_t *urls;    /* Of the nodes to read from. */
    json_t *checks;  /* As docs/gate.md describes them. NULL once memory has run out. */
};

enum verdict {
    VERDICT_FAIL,
    VERDICT_PASS,
    VERDICT_INFO /* Measured, with no threshold to meet. */
};

/* Takes over `value` and `limit`, either of which may be NULL. */
void gate_record(struct gate *gate, const char *check, enum verdict verdict, json_t *value,
                 json_t *limit, const char *format, ...) PRINTF_LIKE(6, 7);

/* In this order. They block. */
void check_release(struct gate *gate);
void check_nodes(struct gate *gate);
void check_reads(struct gate *gate);

#endif
