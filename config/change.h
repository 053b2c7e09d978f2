/* How two sets of settings differ, and what of that a running node can take. Any thread. */
#ifndef CONFIG_CHANGE_H
#define CONFIG_CHANGE_H

#include "config/spec.h"

/* As settings_load(), but refuses a settings file that is a pipe, which has been read already. */
struct settings *settings_load_again(int argc, char *const argv[], char *const environment[],
                                     struct error *err);

bool setting_reloads(const struct setting_spec *spec);
/* For a setting of the node. */
bool setting_differs(const struct setting_spec *spec, const struct settings *a,
                     const struct settings *b);
bool settings_differ(const struct settings *a, const struct settings *b);
bool origins_share_place(const struct origin_settings *a, const struct origin_settings *b);
/* For two origins at one place: whether they are reached in the same way, whoever may read them. */
bool origins_connect_alike(const struct origin_settings *a, const struct origin_settings *b);

/* The running settings, with those of `loaded` that reload. It borrows from both, and is not to be
 * freed. Peers stay as they are if only one of the two has any. */
struct settings settings_after_reload(const struct settings *running,
                                      const struct settings *loaded);

#endif
