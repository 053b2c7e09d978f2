#include "server/access/admin_guard.h"

#include "config/host.h"

static bool is_own_origin(struct text origin, struct text host)
{
    return (text_skip(&origin, TEXT("http://")) || text_skip(&origin, TEXT("https://"))) &&
           text_equals_nocase(origin, host);
}

/* A GET for an image or a script has no Origin, but it has Sec-Fetch-Site. "none" is a typed URL.
 */
bool admin_guard_site(const struct admin_caller *caller, struct error *err)
{
    struct text site = caller->fetch_site;
    if ((caller->origin.data && !is_own_origin(caller->origin, caller->host)) ||
        (site.data && !text_equals(site, TEXT("same-origin")) && !text_equals(site, TEXT("none"))))
        return error_set(err, ERROR_FORBIDDEN,
                         "a page of another site may not use the admin listener; in a browser, "
                         "type the address");
    return true;
}

/* No browser leaves Host out, but a load balancer's check in HTTP/1.0 does. */
bool admin_guard_local(const struct admin_caller *caller, struct error *err)
{
    return (caller->is_local && (!caller->host.data || host_is_loopback(caller->host))) ||
           error_set(err, ERROR_FORBIDDEN,
                     "this node has no admin token, so a call must come from its own machine and "
                     "be addressed to 127.0.0.1, [::1] or localhost; see --admin-token-file");
}
