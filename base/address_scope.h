/* How far inside an IP address lies, so that a server cannot redirect us further in than it is
 * itself. No I/O. Any thread. */
#ifndef BASE_ADDRESS_SCOPE_H
#define BASE_ADDRESS_SCOPE_H

struct sockaddr;

/* From the outside in. */
enum address_scope {
    SCOPE_PUBLIC,
    SCOPE_PRIVATE, /* Also shared, reserved and multicast addresses. */
    SCOPE_LOOPBACK,
    SCOPE_LINK_LOCAL, /* Also where clouds put their metadata services. */
};

/* An IPv6 address that wraps an IPv4 one counts as that. What is neither counts as innermost. */
enum address_scope address_scope_of(const struct sockaddr *address);
/* The same for one in numbers, without brackets. */
enum address_scope address_scope_of_text(const char *address);
/* Static: "public", "private", "loopback" or "link-local". */
const char *address_scope_name(enum address_scope scope);

#endif
