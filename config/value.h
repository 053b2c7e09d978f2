/* Turns one typed value into its field. Private to config/. No message repeats a URL or a header's
 * value, since they may hold secrets. */
#ifndef CONFIG_VALUE_H
#define CONFIG_VALUE_H

#include "config/spec.h"

struct value_context {
    char *const *environment;
    struct text folder; /* What relative paths start from, itself maybe relative; or absent. */
};

extern const char *const log_level_names[LOG_ERROR + 1];
extern const char *const log_format_names[LOG_JSON + 1];

/* Sets a scalar, or adds an item to a list. "auto" leaves a number zero. After a failure the field
 * may be half set, but can be freed. */
bool value_store(const struct setting_spec *spec, void *field, struct text value,
                 const struct value_context *context, struct error *err);
/* For origins, free their own settings first. */
void value_free(const struct setting_spec *spec, void *field);

/* Checks a "Name: value" line, and replaces ${VARIABLE} and ${file:PATH} in its value. The caller
 * frees *out. */
bool header_parse(struct text line, const struct value_context *context, char **out,
                  struct error *err);
/* Absolute, with ~ expanded and no "." part or final slash. The caller frees *out. */
bool path_parse(struct text path, const struct value_context *context, char **out,
                struct error *err);
/* Whether the text is not empty and has only ASCII letters, digits and these others. */
bool is_word(struct text text, const char *others);

#endif
