#include "server/routes/resolve_release.h"

#include <stdlib.h>

#include "server/rollout/release.h"
#include "server/routes/table_request.h"
#include "server/tables/offload.h"
#include "shard/format/json.h"

#define BYTES_PER_FILE 200 /* About. */

/* A list of files can be too long to write on a loop. */
struct description {
    struct offload offload;
    struct document *release;
    char alias[DOCUMENT_NAME_MAX + 1]; /* Or "". */
    bool has_files;
};

struct resolution_request {
    struct request *request;
    struct target target;
    struct offload *offload;
};

static void write_files(const struct plan *plan, struct buffer *out)
{
    buffer_append_text(out, TEXT(",\"files\":["));
    for (size_t i = 0; i < plan->file_count; i++) {
        char digits[SHA256_HEX_SIZE];
        hex_encode(plan->files[i].sha256, PLAN_SHA256_SIZE, digits);
        buffer_printf(out, "%s{\"path\":", i > 0 ? "," : "");
        json_write_string(out, plan->files[i].path);
        buffer_append_text(out, TEXT(",\"size\":"));
        buffer_append_u64(out, plan->files[i].size);
        buffer_printf(out, ",\"sha256\":\"%s\"}", digits);
    }
    buffer_append_text(out, TEXT("]"));
}

static bool produce(struct offload *offload, struct buffer *out, struct error *err)
{
    const struct description *description = CONTAINER_OF(offload, struct description, offload);
    const struct document *release = description->release;
    buffer_printf(out, "{\"release\":\"%s\",\"alias\":", release->name);
    if (description->alias[0])
        json_write_string(out, text_of(description->alias));
    else
        buffer_append_text(out, TEXT("null"));
    buffer_append_text(out, TEXT(",\"digest\":"));
    json_write_string(out, text_of(release->digest));
    if (description->has_files)
        write_files(release->plan, out);
    buffer_append_text(out, TEXT("}\n"));
    return !out->failed || error_no_memory(err);
}

static void destroy(struct offload *offload)
{
    struct description *description = CONTAINER_OF(offload, struct description, offload);
    document_release(description->release);
    free(description);
}

static void reply_when_done(void *state)
{
    struct resolution_request *self = state;
    struct span body;
    struct error err;
    enum flow flow = offload_poll(self->offload, &body, &err);
    if (flow == FLOW_WAIT)
        return;
    offload_close(self->offload);
    self->offload = NULL;
    if (flow == FLOW_ERROR) {
        reply_problem(self->request, &err);
        return;
    }
    reply_header(self->request, TEXT("content-type"), TEXT("application/json"));
    reply_header(self->request, TEXT("cache-control"), TEXT("no-cache"));
    target_reply_header(&self->target, self->request);
    reply_span(self->request, 200, body);
}

static void close_request(void *state)
{
    struct resolution_request *self = state;
    offload_close(self->offload);
    target_close(&self->target);
}

static bool start(struct resolution_request *self, struct node *node, struct text name,
                  struct error *err)
{
    static const char *const names[] = {"files"};
    static const struct table_options options = {names, 1, NULL, "the only option is files"};
    struct text files = {0};
    if (!route_decode_path(self->request, name, &name, err) ||
        !target_open_release(&self->target, node, self->request, name, err) ||
        !table_request_options(self->request, &options, &files, err))
        return false;
    struct description *description = calloc(1, sizeof *description);
    if (!description)
        return error_no_memory(err);
    description->offload.produce = produce;
    description->offload.destroy = destroy;
    description->release = document_retain(self->target.release);
    description->has_files = files.data != NULL;
    if (self->target.is_by_alias)
        text_copy(name, description->alias, sizeof description->alias);
    self->offload = &description->offload;
    offload_start(self->offload, node, (struct wake){self->request->loop, reply_when_done, self},
                  files.data ? description->release->plan->file_count * BYTES_PER_FILE : 0,
                  PRIORITY_BULK);
    return true;
}

void resolve_release_route(struct node *node, struct request *request, struct text rest)
{
    struct error err;
    struct resolution_request *self = request_alloc(request, sizeof *self);
    if (!self) {
        error_no_memory(&err);
        reply_problem(request, &err);
        return;
    }
    self->request = request;
    request_on_close(request, close_request, self);
    if (start(self, node, rest, &err))
        reply_when_done(self);
    else
        reply_problem(request, &err);
}
