/* Effective settings for people and programs to read. Both forms load again as a settings file,
 * but have *** for the values of headers and for the user and password in URLs. Any thread. */
#ifndef CONFIG_REPORT_H
#define CONFIG_REPORT_H

#include "base/buffer.h"
#include "config/settings.h"

/* Sizes are numbers of bytes. The caller owns the result; NULL if memory runs out. */
struct json_t *settings_to_json(const struct settings *settings);
void settings_to_yaml(const struct settings *settings, struct buffer *out);

#endif
