#include "server/cluster/discovery.h"

#include "base/metrics.h"

void discovery_report(struct context *context, const struct error *failure)
{
    struct roster *roster = &context->roster;
    if (failure)
        metric_add(METRIC_DISCOVERY_ERRORS, 1);
    if (failure && !roster->discovery_is_down)
        log_warn("%s; the last known members keep serving", failure->message);
    if (!failure && roster->discovery_is_down)
        log_info("discovery works again");
    roster->discovery_is_down = failure != NULL;
    context_review(context);
}
