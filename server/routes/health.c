#include "server/routes/health.h"

#include "server/rollout/warm/jobs.h"

static void send_line(struct request *request, int status, struct text line)
{
    reply_header(request, TEXT("content-type"), TEXT("text/plain; charset=utf-8"));
    reply_header(request, TEXT("cache-control"), TEXT("no-store"));
    reply_send(request, status, line);
}

void healthz_route(struct node *node, struct request *request, struct text rest)
{
    (void)node;
    (void)rest;
    send_line(request, 200, TEXT("ok\n"));
}

void readyz_route(struct node *node, struct request *request, struct text rest)
{
    (void)rest;
    if (node->stopping)
        send_line(request, 503, TEXT("stopping\n"));
    else if (!node_is_ready(node))
        send_line(request, 503, TEXT("looking for the cluster's members\n"));
    else if (jobs_awaited(node->jobs))
        send_line(request, 503, TEXT("waiting for what --ready-after names to be warm\n"));
    else
        send_line(request, 200, TEXT("ready\n"));
}
