/* What flags, variables and the file say, before any of it is interpreted. Private to config/. */
#ifndef CONFIG_INPUT_H
#define CONFIG_INPUT_H

#include "base/list.h"
#include "config/spec.h"

/* Weakest first. */
enum source {
    SOURCE_FILE,
    SOURCE_VARIABLE,
    SOURCE_FLAG
};

/* Which setting is meant, and where it was given. */
struct mention {
    const struct setting_spec *spec;
    enum source source;
    size_t line;        /* In the file. */
    struct text origin; /* Absent unless the setting is for one origin. */
};

/* One value, or one item of a list. */
struct assignment {
    struct list link;
    struct mention mention;
    struct text value; /* Trimmed. */
    char storage[];
};

struct input {
    struct list assignments; /* In the order given. */
    size_t count;
    const char *file; /* Borrowed; NULL if there is none. */
    bool is_again;    /* For a reload. */
};

/* Fills a zeroed input, which needs input_free() whether or not this succeeds. */
bool input_read(struct input *input, int argc, char *const argv[], char *const environment[],
                struct error *err);
void input_free(struct input *input);
/* Puts the setting's name and place before the message. Returns false. */
bool input_blame(const struct input *input, const struct mention *mention, struct error *err);

/* For the file's reader. input_add() copies, and splits a list that has commas. */
bool input_read_file(struct input *input, struct error *err);
bool input_add(struct input *input, struct mention mention, struct text value, struct error *err);

/* NULL if the variable is unset or empty. */
const char *environment_find(char *const environment[], struct text name);

#endif
