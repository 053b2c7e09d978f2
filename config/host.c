#include "config/host.h"

#include <arpa/inet.h>

bool host_is_loopback(struct text host)
{
    struct text name = {0};
    uint64_t port;
    bool is_v6 = text_skip(&host, TEXT("[::1]"));
    text_split(&host, ':', &name);
    if (host.data && !text_to_u64(host, &port))
        return false;
    if (is_v6)
        return name.length == 0;
    char literal[INET_ADDRSTRLEN];
    uint8_t address[4];
    return text_equals_nocase(name, TEXT("localhost")) ||
           (text_copy(name, literal, sizeof literal) && inet_pton(AF_INET, literal, address) == 1 &&
            address[0] == 127);
}
