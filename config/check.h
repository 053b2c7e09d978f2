/* The rules that span several settings. Private to config/. It blocks on disk. */
#ifndef CONFIG_CHECK_H
#define CONFIG_CHECK_H

#include "config/settings.h"

bool settings_check(const struct settings *settings, struct error *err);

#endif
