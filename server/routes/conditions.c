#include "server/routes/conditions.h"

#include "base/clock.h"

enum comparison {
    COMPARE_STRONG,
    COMPARE_WEAK
};

static bool tags_match(struct text a, struct text b, enum comparison comparison)
{
    bool a_is_weak = text_skip(&a, TEXT("W/"));
    bool b_is_weak = text_skip(&b, TEXT("W/"));
    return (comparison == COMPARE_WEAK || (!a_is_weak && !b_is_weak)) && text_equals(a, b);
}

/* A tag may hold commas, and a backslash in it escapes nothing. */
static bool list_matches(struct text list, struct text etag, enum comparison comparison)
{
    if (text_equals(text_trim(list), TEXT("*")))
        return true;
    bool quoted = false;
    for (size_t start = 0, i = 0; i <= list.length; i++) {
        if (i < list.length && (list.data[i] != ',' || quoted)) {
            quoted ^= list.data[i] == '"';
            continue;
        }
        if (tags_match(text_trim((struct text){list.data + start, i - start}), etag, comparison))
            return true;
        start = i + 1;
    }
    return false;
}

/* False, so that the condition is ignored, unless both are valid dates. */
static bool compare_dates(struct text last_modified, struct text date, bool *is_later)
{
    int64_t modified;
    int64_t limit;
    if (!date.data || !http_date_parse(date, &limit) || !http_date_parse(last_modified, &modified))
        return false;
    *is_later = modified > limit;
    return true;
}

int conditions_evaluate(const struct conditions *conditions, struct text etag,
                        struct text last_modified)
{
    bool is_later;
    if (conditions->if_match.data) {
        if (!list_matches(conditions->if_match, etag, COMPARE_STRONG))
            return 412;
    } else if (compare_dates(last_modified, conditions->if_unmodified_since, &is_later) &&
               is_later) {
        return 412;
    }
    if (conditions->if_none_match.data) {
        if (list_matches(conditions->if_none_match, etag, COMPARE_WEAK))
            return conditions->is_get_or_head ? 304 : 412;
    } else if (conditions->is_get_or_head &&
               compare_dates(last_modified, conditions->if_modified_since, &is_later) &&
               !is_later) {
        return 304;
    }
    return 0;
}

bool if_range_holds(struct text if_range, struct text etag, struct text last_modified,
                    int64_t validated)
{
    int64_t modified;
    return tags_match(if_range, etag, COMPARE_STRONG) ||
           (text_equals(if_range, last_modified) && http_date_parse(last_modified, &modified) &&
            modified < validated);
}
