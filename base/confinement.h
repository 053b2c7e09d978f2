/* Keeps a libcurl transfer from addresses further in than the server that redirected it. Through a
 * proxy, the proxy's address counts. For the transfer's thread. */
#ifndef BASE_CONFINEMENT_H
#define BASE_CONFINEMENT_H

#include <curl/curl.h>

#include "base/address_scope.h"
#include "base/error.h"

struct confinement {
    enum address_scope innermost;
    enum address_scope refused; /* SCOPE_PUBLIC unless one was. */
};

/* The handle neither connects to an address further in than `innermost`, nor uses a connection that
 * is open to one. It borrows the confinement until its transfer ends. */
void confinement_apply(struct confinement *confinement, CURL *easy, enum address_scope innermost);
/* Fails with ERROR_UPSTREAM if that is why the transfer failed, and names the option that lifts it.
 * Accepts a zeroed one. */
bool confinement_check(const struct confinement *confinement, CURLcode result, const char *option,
                       struct error *err);
/* Of the address that the handle's last reply came from. */
enum address_scope confinement_of_reply(CURL *easy);

#endif
