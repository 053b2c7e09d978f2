/* Lists the files of one revision. A hub cannot list its repositories or revisions as folders. */
#include <errno.h>
#include <semaphore.h>
#include <stdio.h>

#include "base/cancel.h"
#include "cache/listing.h"
#include "cache/origin/hub_parts.h"

struct list_call {
    struct hub_survey survey;
    struct listing *listing;
    struct text root; /* The prefix up to the revision, and its slash. */
    struct error *err;
    bool ok;
    struct timer watch;
    sem_t ended;
};

static size_t first_wanted(const struct list_call *call)
{
    struct text from = call->survey.name.path, after = call->listing->after;
    if (text_skip(&after, call->root) && text_compare(after, from) > 0)
        from = after;
    return hub_tree_seek(call->survey.tree, from);
}

static void offer_files(struct list_call *call)
{
    const struct hub_tree *tree = call->survey.tree;
    struct buffer path = {0};
    bool has_room = true;
    for (size_t i = first_wanted(call); has_room && i < tree->count; i++) {
        const struct hub_file *file = &tree->files[i];
        if (!text_skip(&(struct text){file->path.data, file->path.length}, call->survey.name.path))
            break;
        path.length = 0;
        buffer_append_text(&path, call->root);
        buffer_append_text(&path, file->path);
        char etag[HUB_CONTENT_ID_MAX + 3] = "";
        if (file->id.length > 0)
            snprintf(etag, sizeof etag, "\"%.*s\"", TEXT_ARGS(file->id));
        struct listing_entry entry = {
            .path = buffer_text(&path), .size = file->size, .etag = text_of(etag)};
        has_room = !path.failed && listing_add(call->listing, &entry);
    }
    call->listing->failed |= path.failed;
    buffer_free(&path);
}

static void take_survey(struct hub_survey *survey, const struct error *failure)
{
    struct list_call *call = CONTAINER_OF(survey, struct list_call, survey);
    call->ok = !failure;
    if (failure)
        *call->err = *failure;
    else
        offer_files(call);
    timer_stop(&call->watch);
    hub_survey_close(survey);
    sem_post(&call->ended);
}

static void heed_cancel(struct timer *timer)
{
    struct list_call *call = CONTAINER_OF(timer, struct list_call, watch);
    struct error err;
    if (cancel_check(call->listing->cancel, &err))
        timer_start(timer, CANCEL_POLL_MS);
    else
        take_survey(&call->survey, &err);
}

static void start(void *state)
{
    struct list_call *call = state;
    timer_init(&call->watch, call->survey.http->loop, heed_cancel);
    timer_start(&call->watch, CANCEL_POLL_MS);
    hub_survey_start(&call->survey);
}

bool hub_list(struct http_origin *http, struct listing *listing, struct error *err)
{
    struct list_call call = {.survey = {.http = http,
                                        .trace = listing->trace,
                                        .age_limit = INT64_MAX,
                                        .done = take_survey},
                             .listing = listing,
                             .err = err};
    struct hub_name *name = &call.survey.name;
    if (!hub_name_parse(listing->prefix, name, err) || name->kind != HUB_FILE || !name->path.data)
        return error_set(err, ERROR_INVALID,
                         "origin %s is a hub, which lists only under ORG/MODEL/resolve/REVISION/",
                         http->origin->name.data);
    call.root = (struct text){listing->prefix.data, listing->prefix.length - name->path.length};
    sem_init(&call.ended, 0, 0);
    loop_call(http->loop, start, &call);
    while (sem_wait(&call.ended) != 0 && errno == EINTR) {
    }
    sem_destroy(&call.ended);
    return call.ok;
}
