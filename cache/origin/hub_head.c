/* The Hub answers for a file with a redirect that names it: to itself for a small one, and to a
 * signed address for a large one. No range is asked for, since a signature could be bound to it. */
#include <stdlib.h>

#include "cache/origin/http_request.h"
#include "cache/origin/hub_parts.h"

static struct hub_head *head_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct hub_head, errand);
}

static enum priority priority(struct errand *errand)
{
    (void)errand;
    return PRIORITY_URGENT;
}

/* The hops of one attempt add to each other; those of two attempts may be about two commits. */
static void prepare(struct errand *errand, struct transfer *transfer)
{
    struct hub_head *head = head_of(errand);
    curl_easy_setopt(transfer->easy, CURLOPT_NOBODY, 1L);
    if (errand_is_redirected(errand))
        return;
    head->id[0] = head->commit[0] = '\0';
    head->size = SIZE_UNKNOWN;
}

struct text hub_stated_id(const struct errand *errand)
{
    const struct transfer *transfer = errand_transfer(errand);
    if (!errand->is_at_own_server || !transfer_header(transfer, "x-repo-commit", 0).data)
        return (struct text){0};
    struct text linked = transfer_header(transfer, "x-linked-etag", 0);
    if (linked.data || transfer_status(transfer) / 100 != 2)
        return hub_content_id(linked);
    return hub_content_id(transfer_header(transfer, "etag", 0));
}

static void take_note(struct hub_head *head)
{
    const struct transfer *transfer = errand_transfer(&head->errand);
    struct text id = hub_stated_id(&head->errand);
    struct text commit = transfer_header(transfer, "x-repo-commit", 0);
    if (!id.data || !hub_is_commit(commit))
        return;
    text_copy(id, head->id, sizeof head->id);
    text_copy(commit, head->commit, sizeof head->commit);
    if (!text_to_u64(transfer_header(transfer, "x-linked-size", 0), &head->size))
        head->size = SIZE_UNKNOWN;
}

enum verdict hub_head_judge_redirect(struct errand *errand)
{
    struct hub_head *head = head_of(errand);
    take_note(head);
    if (!head->id[0] || (head->needs_size && head->size == SIZE_UNKNOWN))
        return VERDICT_FOLLOW;
    return head->needs_size ||
                   http_request_redirect(errand_transfer(errand), &head->address, &errand->error)
               ? VERDICT_DONE
               : VERDICT_REFUSED;
}

static enum verdict take_head(struct errand *errand, const struct http_reply *reply)
{
    struct hub_head *head = head_of(errand);
    take_note(head);
    if (head->size == SIZE_UNKNOWN)
        head->size = reply->total;
    if (reply->status != 200 || !head->id[0] || head->size == SIZE_UNKNOWN)
        return errand_fail(errand, VERDICT_REFUSED, ERROR_UPSTREAM,
                           "its reply lacks a commit, a content id or a size; is %s a hub?",
                           errand->http->origin->settings->endpoint);
    return VERDICT_DONE;
}

static void end(struct errand *errand, const struct error *failure)
{
    head_of(errand)->done(head_of(errand), failure);
}

/* No verdict lets it reach a body. */
static const struct errand_ops ops = {
    .priority = priority, .prepare = prepare, .head = take_head, .end = end};

void hub_head_start(struct hub_head *head)
{
    head->errand.ops = &ops;
    errand_start(&head->errand);
}

bool errand_is_hub_head(const struct errand *errand)
{
    return errand->ops == &ops;
}
