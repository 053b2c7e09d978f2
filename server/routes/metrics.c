#include "server/routes/metrics.h"

#include <stdlib.h>

#include "base/metrics_table.h"
#include "base/metrics_text.h"
#include "base/process_metrics.h"
#include "cache/disk/report.h"
#include "cache/origin/meter.h"
#include "cache/source.h"
#include "server/rollout/release_metrics.h"
#include "server/rollout/warm/jobs.h"
#include "server/tables/offload.h"

#define AS_IDENTIFIER(id, ...) ROW_##id,
enum row {
    NODE_METRICS(AS_IDENTIFIER)
};
#undef AS_IDENTIFIER

struct scrape {
    struct offload offload;
    struct node *node;
    struct request *request; /* For its loop alone. */
    struct buffer page;
};

static void render(struct buffer *out, enum row row, struct text labels, uint64_t value)
{
    static const struct metric_spec specs[] = {NODE_METRICS(METRIC_SPEC)};
    metrics_render_head(out, &specs[row]);
    metrics_render_sample(out, &specs[row], labels, value);
}

static bool write_page(struct offload *offload, struct buffer *counted, struct error *err)
{
    (void)counted;
    struct scrape *scrape = CONTAINER_OF(offload, struct scrape, offload);
    struct node *node = scrape->node;
    struct buffer *page = &scrape->page;
    render(page, ROW_BUILD, TEXT("version=\"" NEARSHARD_VERSION "\""), 1);
    render(page, ROW_READY, TEXT(""), node_is_ready(node) && !jobs_awaited(node->jobs));
    metrics_render(page);
    store_render_metrics(cache_store(node->cache), page);
    origins_render_metrics(node->cache, page);
    render(page, ROW_RELEASES, TEXT(""), releases_render_metrics(node, page));
    process_render_metrics(page);
    return !page->failed || error_no_memory(err);
}

static void free_scrape(struct offload *offload)
{
    struct scrape *scrape = CONTAINER_OF(offload, struct scrape, offload);
    buffer_free(&scrape->page);
    free(scrape);
}

static void send_page(void *state)
{
    struct scrape *scrape = state;
    struct span page;
    struct error err;
    if (offload_poll(&scrape->offload, &page, &err) != FLOW_END) {
        reply_problem(scrape->request, &err);
        return;
    }
    ref_retain(&scrape->offload.ref);
    page = (struct span){.data = (const uint8_t *)scrape->page.data,
                         .length = scrape->page.length,
                         .owner = &scrape->offload.ref};
    reply_header(scrape->request, TEXT("content-type"),
                 TEXT("text/plain; version=0.0.4; charset=utf-8"));
    reply_header(scrape->request, TEXT("cache-control"), TEXT("no-store"));
    reply_span(scrape->request, 200, page);
}

static void close_scrape(void *state)
{
    offload_close(&((struct scrape *)state)->offload);
}

void metrics_route(struct node *node, struct request *request, struct text rest)
{
    (void)rest;
    struct scrape *scrape = malloc(sizeof *scrape);
    if (!scrape) {
        reply_problem_status(request, 503, "out of memory");
        return;
    }
    *scrape = (struct scrape){
        .offload = {.produce = write_page, .destroy = free_scrape, .pool = node->scraper},
        .node = node,
        .request = request};
    /* This priority is never refused. The admin listener's connections bound the queue. */
    offload_submit(&scrape->offload, node, (struct wake){request->loop, send_page, scrape},
                   PRIORITY_BACKGROUND);
    request_on_close(request, close_scrape, scrape);
}
