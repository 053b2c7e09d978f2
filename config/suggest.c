#include "config/suggest.h"

#include <ctype.h>

enum {
    NAME_LENGTH_MAX = 63
};

static bool alike(char a, char b)
{
    return tolower((unsigned char)(a == '_' ? '-' : a)) ==
           tolower((unsigned char)(b == '_' ? '-' : b));
}

bool names_alike(struct text a, struct text b)
{
    if (a.length != b.length)
        return false;
    for (size_t i = 0; i < a.length; i++)
        if (!alike(a.data[i], b.data[i]))
            return false;
    return true;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(struct text a, struct text b)
{
    uint8_t costs[NAME_LENGTH_MAX + 1][NAME_LENGTH_MAX + 1];
    for (size_t i = 0; i <= a.length; i++) {
        for (size_t j = 0; j <= b.length; j++) {
            uint64_t cost = i + j;
            if (i > 0 && j > 0)
                cost = min_u64(min_u64(costs[i - 1][j], costs[i][j - 1]) + 1,
                               costs[i - 1][j - 1] + !alike(a.data[i - 1], b.data[j - 1]));
            if (i > 1 && j > 1 && alike(a.data[i - 1], b.data[j - 2]) &&
                alike(a.data[i - 2], b.data[j - 1]))
                cost = min_u64(cost, costs[i - 2][j - 2] + 1U);
            costs[i][j] = (uint8_t)cost;
        }
    }
    return costs[a.length][b.length];
}

static struct text without_dashes(struct text name)
{
    while (text_skip(&name, TEXT("-"))) {
    }
    return name;
}

static bool contains(struct text whole, struct text part)
{
    return part.length >= 3 && memmem(whole.data, whole.length, part.data, part.length);
}

void suggestion_offer(struct suggestion *suggestion, const char *name)
{
    struct text typed = without_dashes(suggestion->typed);
    struct text known = without_dashes(text_of(name));
    if (typed.length == 0 || typed.length > NAME_LENGTH_MAX || known.length > NAME_LENGTH_MAX)
        return;
    /* A secret's flag is often typed without its "-file". */
    struct text rest = known;
    bool lacks_file = text_skip(&rest, typed) && names_alike(rest, TEXT("-file"));
    size_t distance = lacks_file ? 0 : edit_distance(typed, known);
    bool close =
        distance <= (typed.length + 1) / 3 || contains(typed, known) || contains(known, typed);
    if (close && (!suggestion->best[0] || distance < suggestion->distance)) {
        text_copy(text_of(name), suggestion->best, sizeof suggestion->best);
        suggestion->distance = distance;
    }
}

bool suggestion_fail(const struct suggestion *suggestion, const char *what, const char *advice,
                     struct error *err)
{
    struct text typed = {suggestion->typed.data, min_u64(suggestion->typed.length, 80)};
    if (suggestion->best[0])
        return error_set(err, ERROR_INVALID, "unknown %s '%.*s'; did you mean '%s'?", what,
                         TEXT_ARGS(typed), suggestion->best);
    return error_set(err, ERROR_INVALID, "unknown %s '%.*s'; %s", what, TEXT_ARGS(typed), advice);
}
