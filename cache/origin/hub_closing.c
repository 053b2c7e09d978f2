/* The Hub's word that a repository is public has copies: on peers, and in the plans that put it
 * back after a restart. In an outage any of them would open the repository again. A purge ends them
 * all. */
#include <stdlib.h>

#include "base/log.h"
#include "cache/origin/hub_parts.h"
#include "cache/parts.h"
#include "cache/purges.h"

struct closing {
    struct task task;
    struct purges *purges;
    struct buffer name;
};

static void purge(struct task *task)
{
    struct closing *closing = CONTAINER_OF(task, struct closing, task);
    uint64_t generation = max_u64((uint64_t)clock_wall_ms(), purges_latest(closing->purges) + 1);
    json_t *entry =
        closing->name.failed ? NULL : purge_to_json(buffer_text(&closing->name), false, generation);
    struct error err;
    if (!(entry ? purges_merge(closing->purges, entry, &err) : error_no_memory(&err)))
        log_warn("a repository is no longer public, and that cannot be recorded: %s", err.message);
    json_decref(entry);
    buffer_free(&closing->name);
    free(closing);
}

void hub_note_closed(struct http_origin *http, struct text path)
{
    struct closing *closing = calloc(1, sizeof *closing);
    if (!closing)
        return;
    closing->task.run = purge;
    closing->purges = http->origin->cache->purges;
    buffer_printf(&closing->name, "%s/%.*s", http->origin->name.data, TEXT_ARGS(path));
    pool_submit(hub_of(http)->pool, &closing->task, PRIORITY_URGENT);
}
