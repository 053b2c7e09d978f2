#include "config/flags.h"

bool flag_next(struct flag_reader *reader, struct flag *flag)
{
    if (!reader->only_operands && reader->next < reader->argc &&
        strcmp(reader->argv[reader->next], "--") == 0) {
        reader->only_operands = true;
        reader->next++;
    }
    if (reader->next >= reader->argc)
        return false;
    const char *word = reader->argv[reader->next++];
    if (reader->only_operands || word[0] != '-' || word[1] == '\0') {
        *flag = (struct flag){.value = word};
        return true;
    }
    size_t length = word[1] == '-' ? strcspn(word, "=") : 2;
    const char *rest = word + length;
    *flag = (struct flag){{word, length}, *rest ? rest + (*rest == '=') : NULL};
    return true;
}

bool flag_take_value(struct flag_reader *reader, struct flag *flag, struct error *err)
{
    if (flag->value)
        return true;
    if (reader->next >= reader->argc || strncmp(reader->argv[reader->next], "--", 2) == 0)
        return error_set(err, ERROR_INVALID, "%.*s needs a value", TEXT_ARGS(flag->name));
    flag->value = reader->argv[reader->next++];
    return true;
}
