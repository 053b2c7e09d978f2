/* One node's part of GET /v1/status. */
#include "base/json_build.h"
#include "base/json_text.h"
#include "base/metrics.h"
#include "cache/disk/report.h"
#include "cache/source.h"
#include "server/status/hottest.h"
#include "server/status/recorder.h"
#include "server/status/rollouts.h"

static json_t *describe_disk(const struct disk_report *report)
{
    struct buffer text = {0};
    buffer_printf(&text, "its disk %s is %s", report->path,
                  report->state == DISK_BUDGET_SPENT ? "at its daily write budget"
                                                     : disk_state_name(report->state));
    if (report->cause.kind != ERROR_NONE)
        buffer_printf(&text, ": %s", report->cause.message);
    json_t *problem = text.failed ? NULL : json_from_text(buffer_text(&text));
    buffer_free(&text);
    return problem;
}

static json_t *list_problems(struct node *node)
{
    json_t *problems = json_array();
    struct disk_report report;
    for (size_t i = 0; store_report_disk(cache_store(node->cache), i, &report); i++)
        if (report.state != DISK_OK)
            json_push(&problems, describe_disk(&report));
    if (metric_value(METRIC_RELOAD_FAILED))
        json_push(&problems, json_string("its last reload was refused; its log says why"));
    if (metric_value(METRIC_SETTINGS_AWAITING_RESTART))
        json_push(&problems, json_string("some of its changed settings need a restart"));
    return problems;
}

static json_t *list_levels(void)
{
    json_int_t ram = 0;
    for (enum metric use = METRIC_RAM_BLOCKS; use <= METRIC_RAM_REPLIES; use++)
        ram += metric_value(use);
    return json_pack("{sI sI sI sI sI}", "connections",
                     (json_int_t)metric_value(METRIC_CONNECTIONS), "ram_bytes", ram,
                     "ram_limit_bytes", (json_int_t)metric_value(METRIC_RAM_LIMIT), "disk_bytes",
                     (json_int_t)metric_value(METRIC_DISK_BYTES), "disk_limit_bytes",
                     (json_int_t)metric_value(METRIC_DISK_LIMIT));
}

json_t *status_here(struct node *node, json_t *arguments, struct error *err)
{
    int window = 0, step = 0, points = 0, names_protected = 0;
    json_t *plans = NULL;
    if (!operation_unpack(arguments, err, "{si si si sb so}", "window", &window, "step", &step,
                          "points", &points, "names_protected", &names_protected, "plans", &plans))
        return NULL;
    if (window < 1 || step < 1 || points < 0) {
        error_set(err, ERROR_INVALID, "a window and a step are at least a second");
        return NULL;
    }
    struct activity activity;
    recorder_recent(node->recorder, (unsigned)window, &activity);
    return json_pack("{ss sI sI so so so so so so}", "version", NEARSHARD_VERSION, "uptime_seconds",
                     (json_int_t)recorder_uptime_seconds(node->recorder), "workers",
                     (json_int_t)metric_value(METRIC_WORKERS), "levels", list_levels(), "problems",
                     list_problems(node), "activity", activity_encode(&activity, false), "history",
                     recorder_history(node->recorder, (unsigned)step, (unsigned)points), "hottest",
                     hottest_here(names_protected), "plans", rollouts_here(node, plans, err));
}
