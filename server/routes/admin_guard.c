#include "server/routes/admin_guard.h"

#include <arpa/inet.h>

static bool names_loopback(struct text host)
{
    struct text name = {0};
    if (text_skip(&host, TEXT("[::1]")))
        return host.length == 0 || host.data[0] == ':';
    text_split(&host, ':', &name);
    char literal[INET_ADDRSTRLEN];
    uint8_t address[4];
    return text_equals_nocase(name, TEXT("localhost")) ||
           (text_copy(name, literal, sizeof literal) && inet_pton(AF_INET, literal, address) == 1 &&
            address[0] == 127);
}

bool admin_guard(bool client_is_local, struct text host, struct text origin, struct error *err)
{
    if (!client_is_local || !names_loopback(host))
        return error_set(err, ERROR_FORBIDDEN,
                         "this call must come from the node's own machine and be addressed to "
                         "127.0.0.1, [::1] or localhost; run it there, or through a tunnel");
    if (origin.data && !(text_skip(&origin, TEXT("http://")) && text_equals_nocase(origin, host)))
        return error_set(err, ERROR_FORBIDDEN, "a page of another site may not make this call");
    return true;
}
