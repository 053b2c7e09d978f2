/* Splits a command line into flags and operands. It knows no flag by name, and borrows argv. */
#ifndef CONFIG_FLAGS_H
#define CONFIG_FLAGS_H

#include "base/error.h"
#include "base/text.h"

/* Set argc and argv, and zero the rest. */
struct flag_reader {
    int argc, next;
    char *const *argv;
    bool only_operands; /* "--" was seen. */
};

struct flag {
    struct text name;  /* With its dashes; absent for an operand. */
    const char *value; /* An operand, or what followed "=" or a one-letter flag; else NULL. */
};

/* False after the last argument. */
bool flag_next(struct flag_reader *reader, struct flag *flag);
/* For a flag that needs a value: takes the next argument unless it has one already. */
bool flag_take_value(struct flag_reader *reader, struct flag *flag, struct error *err);

static inline bool flag_asks_for_help(const struct flag *flag)
{
    return text_equals(flag->name, TEXT("--help")) || text_equals(flag->name, TEXT("-h"));
}

#endif
