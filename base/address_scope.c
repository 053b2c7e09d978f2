#include "base/address_scope.h"

#include <arpa/inet.h>

#include "base/macros.h"
#include "base/text.h"

struct network {
    uint8_t bytes[16];
    unsigned bits;
    enum address_scope scope;
};

/* The first match counts. */
static const struct network v4_networks[] = {
    {{169, 254}, 16, SCOPE_LINK_LOCAL},
    {{100, 100, 100, 200}, 32, SCOPE_LINK_LOCAL}, /* Alibaba Cloud's metadata */
    {{168, 63, 129, 16}, 32, SCOPE_LINK_LOCAL},   /* Azure's host agent */
    {{127}, 8, SCOPE_LOOPBACK},
    {{0}, 8, SCOPE_LOOPBACK}, /* Linux connects 0.0.0.0 to itself. */
    {{10}, 8, SCOPE_PRIVATE},
    {{100, 64}, 10, SCOPE_PRIVATE},
    {{172, 16}, 12, SCOPE_PRIVATE},
    {{192, 0, 0}, 24, SCOPE_PRIVATE},
    {{192, 168}, 16, SCOPE_PRIVATE},
    {{198, 18}, 15, SCOPE_PRIVATE},
    {{224}, 3, SCOPE_PRIVATE},
    {{0}, 0, SCOPE_PUBLIC},
};

static const struct network v6_networks[] = {
    {{0xfe, 0x80}, 10, SCOPE_LINK_LOCAL},
    {{0xfd, 0x00, 0x0e, 0xc2}, 32, SCOPE_LINK_LOCAL}, /* AWS's metadata */
    {{0xfd, 0x20, 0x00, 0xce}, 32, SCOPE_LINK_LOCAL}, /* Google Cloud's */
    {{0}, 127, SCOPE_LOOPBACK},
    {{0x20}, 3, SCOPE_PUBLIC},
    {{0}, 0, SCOPE_PRIVATE},
};

/* Mapped, NAT64 and 6to4 addresses, in which an IPv4 address follows the prefix. */
static const struct network wrappers[] = {
    {.bytes = {[10] = 0xff, 0xff}, .bits = 96},
    {.bytes = {0x00, 0x64, 0xff, 0x9b}, .bits = 96},
    {.bytes = {0x20, 0x02}, .bits = 16},
};

static bool contains(const struct network *network, const uint8_t *address)
{
    for (unsigned bit = 0; bit < network->bits; bit++)
        if ((network->bytes[bit / 8] ^ address[bit / 8]) & 0x80U >> bit % 8)
            return false;
    return true;
}

static enum address_scope first_match(const struct network *network, const uint8_t *address)
{
    while (!contains(network, address))
        network++;
    return network->scope;
}

static enum address_scope scope_of_v6(const uint8_t *address)
{
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (contains(&wrappers[i], address))
            return first_match(v4_networks, address + wrappers[i].bits / 8);
    return first_match(v6_networks, address);
}

enum address_scope address_scope_of(const struct sockaddr *address)
{
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
    if (address->sa_family == AF_INET)
        return first_match(v4_networks, (const uint8_t *)&v4->sin_addr);
    return address->sa_family == AF_INET6 ? scope_of_v6(v6->sin6_addr.s6_addr) : SCOPE_LINK_LOCAL;
}

enum address_scope address_scope_of_text(const char *address)
{
    uint8_t bytes[16] = {0};
    if (inet_pton(AF_INET, address, bytes) == 1)
        return first_match(v4_networks, bytes);
    return inet_pton(AF_INET6, address, bytes) == 1 ? scope_of_v6(bytes) : SCOPE_LINK_LOCAL;
}

const char *address_scope_name(enum address_scope scope)
{
    static const char *const names[] = {"public", "private", "loopback", "link-local"};
    return names[scope];
}
