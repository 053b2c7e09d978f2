/* GET /v1/disks: the state of this node's disks. */
#include "base/json_text.h"
#include "base/metrics_table.h"
#include "cache/disk/report.h"
#include "cache/source.h"
#include "server/admin/operation.h"

static json_t *describe(const struct disk_report *report)
{
    json_t *disk = json_pack(
        "{so ss ss so}", "path", json_from_text(text_of(report->path)), "class", report->class_name,
        "state", disk_state_name(report->state), "error",
        json_from_text(report->cause.kind ? text_of(report->cause.message) : (struct text){0}));
#define AS_ENTRY(field, ...) {#field, report->field},
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {DISK_COUNTS(AS_ENTRY)};
#undef AS_ENTRY
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (json_object_set_new(disk, counts[i].name, json_integer((json_int_t)counts[i].value))) {
            json_decref(disk);
            return NULL;
        }
    }
    return disk;
}

json_t *disks_get(struct node *node, json_t *arguments, struct error *err)
{
    (void)arguments;
    (void)err;
    json_t *disks = json_array();
    struct disk_report report;
    for (size_t i = 0; store_report_disk(cache_store(node->cache), i, &report); i++) {
        if (json_array_append_new(disks, describe(&report)) != 0) {
            json_decref(disks);
            return NULL;
        }
    }
    return json_pack("{so}", "disks", disks);
}
