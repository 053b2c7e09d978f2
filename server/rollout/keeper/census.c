#include "server/rollout/keeper/census.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_read.h"
#include "base/json_text.h"
#include "server/cluster/cluster.h"
#include "server/rollout/keeper/holding.h"

void marks_append(struct buffer *marks, size_t *next, size_t index, enum mark mark)
{
    if (index > *next)
        buffer_printf(marks, "%zu", index - *next);
    buffer_append(marks, &(char){(char)mark}, 1);
    *next = index + 1;
}

bool marks_take(struct text *marks, size_t count, size_t *next, enum mark *mark)
{
    size_t digits = 0;
    while (digits < marks->length && marks->data[digits] >= '0' && marks->data[digits] <= '9')
        digits++;
    uint64_t skipped = 0;
    if (digits == marks->length ||
        (digits > 0 && !text_to_u64((struct text){marks->data, digits}, &skipped)) ||
        skipped >= count - *next)
        return false;
    *mark = (enum mark)marks->data[digits];
    *next += skipped + 1;
    *marks = (struct text){marks->data + digits + 1, marks->length - digits - 1};
    return true;
}

const char *ring_text(uint64_t digest, char out[static RING_TEXT_SIZE])
{
    snprintf(out, RING_TEXT_SIZE, "%016" PRIx64, digest);
    return out;
}

json_t *failure_to_json(const struct error *failure)
{
    return failure->kind == ERROR_NONE ? json_null() : json_from_text(text_of(failure->message));
}

json_t *plan_id_to_arguments(const struct key *id)
{
    char digits[KEY_HEX_SIZE];
    hex_encode(id, sizeof *id, digits);
    return json_pack("{ss}", "id", digits);
}

static void count_report(struct census *census, const json_t *report)
{
    char ring[RING_TEXT_SIZE];
    bool agrees = text_equals(json_text_at(report, "ring"), text_of(ring_text(census->ring, ring)));
    struct text marks = json_text_at(report, "marks");
    enum mark mark;
    for (size_t next = 0; marks_take(&marks, census->count, &next, &mark);) {
        if ((mark != MARK_HELD && mark != MARK_SPARE) || census->holders[next - 1] == UINT8_MAX)
            continue;
        census->holders[next - 1]++;
        census->owners[next - 1] += mark == MARK_HELD && agrees;
    }
}

bool census_count(struct census *census, const struct plan *plan)
{
    census->blocks = plan_list_blocks(plan, &census->count);
    census->owners = calloc(census->count + 1, 1);
    census->holders = calloc(census->count + 1, 1);
    if (!census->blocks || !census->owners || !census->holders)
        return false;
    for (size_t i = 0; i < census->reports->count; i++)
        count_report(census, census->reports->items[i].result);
    return true;
}

static unsigned copies_in(const struct view *view, const struct plan *plan)
{
    return (unsigned)min_u64(plan->terms.copies,
                             view ? max_u64(ring_size(view->current.ring), 1) : 1);
}

unsigned census_copies(struct node *node, const struct plan *plan)
{
    struct view *view = node->cluster ? cluster_view(node->cluster) : NULL;
    unsigned copies = copies_in(view, plan);
    view_release(view);
    return copies;
}

bool census_take(struct node *node, const struct plan *plan, struct census *census,
                 struct error *err)
{
    struct view *view = node->cluster ? cluster_view(node->cluster) : NULL;
    *census = (struct census){.ring = view_ring_digest(view), .copies = copies_in(view, plan)};
    view_release(view);
    json_t *arguments = plan_id_to_arguments(&plan->terms.id);
    census->reports = arguments ? operation_call_all(node, keeper_report, arguments, err) : NULL;
    json_decref(arguments);
    return (census->reports && census_count(census, plan)) || error_no_memory(err);
}

void census_free(struct census *census)
{
    outcomes_free(census->reports);
    free(census->blocks);
    free(census->owners);
    free(census->holders);
}
