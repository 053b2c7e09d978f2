#include "base/confinement.h"

static bool allows(struct confinement *confinement, enum address_scope scope)
{
    if (scope > confinement->innermost)
        confinement->refused = scope;
    return scope <= confinement->innermost;
}

static curl_socket_t open_if_allowed(void *confinement, curlsocktype purpose,
                                     struct curl_sockaddr *to)
{
    (void)purpose;
    return allows(confinement, address_scope_of(&to->addr))
               ? socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol)
               : CURL_SOCKET_BAD;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl sets the signature. */
static int send_if_allowed(void *confinement, char *remote, char *local, int remote_port,
                           int local_port)
{
    (void)local;
    (void)remote_port;
    (void)local_port;
    return allows(confinement, address_scope_of_text(remote)) ? CURL_PREREQFUNC_OK
                                                              : CURL_PREREQFUNC_ABORT;
}

void confinement_apply(struct confinement *confinement, CURL *easy, enum address_scope innermost)
{
    *confinement = (struct confinement){innermost, SCOPE_PUBLIC};
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_if_allowed);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, confinement);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, send_if_allowed);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, confinement);
}

bool confinement_check(const struct confinement *confinement, CURLcode result, const char *option,
                       struct error *err)
{
    return confinement->refused == SCOPE_PUBLIC ||
           (result != CURLE_COULDNT_CONNECT && result != CURLE_ABORTED_BY_CALLBACK) ||
           error_set(err, ERROR_UPSTREAM,
                     "a server at a %s address redirected to a %s one; %s allows that",
                     address_scope_name(confinement->innermost),
                     address_scope_name(confinement->refused), option);
}

enum address_scope confinement_of_reply(CURL *easy)
{
    char *address = NULL;
    curl_easy_getinfo(easy, CURLINFO_PRIMARY_IP, &address);
    return address && address[0] ? address_scope_of_text(address) : SCOPE_PUBLIC;
}
