/* Finds the known name that a mistyped one probably meant. Any thread. */
#ifndef CONFIG_SUGGEST_H
#define CONFIG_SUGGEST_H

#include "base/error.h"
#include "base/text.h"

/* Equal but for letter case and '-' in place of '_'. */
bool names_alike(struct text a, struct text b);

/* Set `typed`, zero the rest, then offer every known name. */
struct suggestion {
    struct text typed;
    char best[64]; /* Empty while nothing was close. */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *name);
/* Sets ERROR_INVALID to "unknown <what> '<typed>'", followed by the suggestion or, where there is
 * none, by `advice`. Returns false. */
bool suggestion_fail(const struct suggestion *suggestion, const char *what, const char *advice,
                     struct error *err);

#endif
