/* Who may use the admin listener, and who may read each origin. It never changes once open: a
 * reload opens another. A request is judged on its own loop. */
#ifndef SERVER_ACCESS_ACCESS_H
#define SERVER_ACCESS_ACCESS_H

#include "config/settings.h"
#include "server/http/request.h"

struct access;
struct origin;

/* Reads the tokens and authorities that the settings name, and refuses an admin listener beyond
 * loopback that has no token. Blocks. Borrows the settings. The caller owns the result; on failure
 * returns NULL and fills err. */
struct access *access_open(const struct settings *settings, struct error *err);
/* Accepts NULL. */
void access_close(struct access *access);
/* Says at the level info what is protected, and how. */
void access_log_policies(const struct access *access);

/* These two fail with ERROR_UNAUTHENTICATED where a token would help, and otherwise with
 * ERROR_FORBIDDEN, or as signature_check() does. */

/* Whether the request may learn anything of the origin. If that is protected, the reply will be
 * marked private, whatever the answer, unless a CDN shows its pull secret. One on the admin
 * listener always may. The origin must be one of the settings', so not a retired one. */
bool access_admit(const struct access *access, struct request *request, const struct origin *origin,
                  struct error *err);

/* Sets a flag for each of the settings' origins that the request may read. It counts no denial. */
void access_survey(const struct access *access, struct request *request,
                   bool readable[static ORIGINS_MAX]);

/* Any thread. Whether the admin listener of a node with these settings asks for a token. */
bool access_has_admin_token(const struct settings *settings);

enum admin_need {
    ADMIN_NEEDS_TOKEN,
    ADMIN_NEEDS_METRICS_TOKEN, /* Or the admin token. */
    ADMIN_NEEDS_NO_TOKEN,
};

/* Whether a request on the admin listener may go on to its route. */
bool access_admit_admin(const struct access *access, struct request *request, enum admin_need need,
                        struct error *err);

#endif
