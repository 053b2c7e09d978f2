/* The client certificates that one origin accepts. It never changes once open. */
#ifndef SERVER_ACCESS_AUTHORITY_H
#define SERVER_ACCESS_AUTHORITY_H

#include "config/settings.h"

struct authority;
struct client_certificate;

/* Where a connection remembers an authority's verdict. */
struct verdict_place {
    uint64_t serial; /* Shared by the authorities that are in use together, and by no others. */
    size_t slot;     /* The origin's index in the settings. */
};

/* Trusts every certificate in the PEM files. With any `names`, which it borrows, a client must
 * bear one of them. Blocks. The caller owns the
 * result; on failure returns NULL and fills err. */
struct authority *authority_open(const struct string_list *files, const struct string_list *names,
                                 struct verdict_place place, struct error *err);
/* Accepts NULL. */
void authority_close(struct authority *authority);

/* NULL if the certificate is accepted, and otherwise a static phrase that says why not. For the
 * loop of the certificate's connection, which remembers the verdict for some seconds. */
const char *authority_judge(const struct authority *authority,
                            struct client_certificate *certificate);

#endif
