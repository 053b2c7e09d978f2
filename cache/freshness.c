#include "cache/freshness.h"

#include "base/clock.h"
#include "base/macros.h"

/* RFC 9111 caps a number of seconds at 2^31. */
#define SECONDS_MAX ((uint64_t)1 << 31)
#define UNSTATED (-1)

struct directives {
    int64_t max_age, s_maxage, while_revalidate, if_error;
    bool no_store, is_private, no_cache, must_revalidate;
};

/* What is not a number counts as zero, which errs towards asking the origin. */
static int64_t parse_seconds(struct text text)
{
    if (text.length >= 2 && text.data[0] == '"' && text.data[text.length - 1] == '"')
        text = (struct text){text.data + 1, text.length - 2};
    uint64_t seconds = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return 0;
        seconds = min_u64(seconds * 10 + (uint64_t)(text.data[i] - '0'), SECONDS_MAX);
    }
    return (int64_t)(seconds * SECOND_MS);
}

static void keep_least(int64_t *field, struct text value)
{
    int64_t ms = parse_seconds(text_trim(value));
    if (*field == UNSTATED || ms < *field)
        *field = ms;
}

static struct directives parse_directives(struct text list)
{
    struct directives found = {UNSTATED, UNSTATED, UNSTATED, UNSTATED, false, false, false, false};
    for (struct text value, name;
         text_next_member(&list, &value) && text_split(&value, '=', &name);) {
        name = text_trim(name);
        if (text_equals_nocase(name, TEXT("max-age")))
            keep_least(&found.max_age, value);
        else if (text_equals_nocase(name, TEXT("s-maxage")))
            keep_least(&found.s_maxage, value);
        else if (text_equals_nocase(name, TEXT("stale-while-revalidate")))
            keep_least(&found.while_revalidate, value);
        else if (text_equals_nocase(name, TEXT("stale-if-error")))
            keep_least(&found.if_error, value);
        else if (text_equals_nocase(name, TEXT("no-store")))
            found.no_store = true;
        else if (text_equals_nocase(name, TEXT("private")))
            found.is_private = true;
        else if (text_equals_nocase(name, TEXT("no-cache")))
            found.no_cache = true;
        else if (text_equals_nocase(name, TEXT("must-revalidate")) ||
                 text_equals_nocase(name, TEXT("proxy-revalidate")))
            found.must_revalidate = true;
    }
    return found;
}

/* Clients' headers never reach the origin, so only "*" makes replies differ. */
static bool varies_on_anything(struct text vary)
{
    for (struct text member; text_next_member(&vary, &member);)
        if (text_equals(member, TEXT("*")))
            return true;
    return false;
}

static int64_t lifetime_of(const struct freshness_input *input, const struct directives *found,
                           int64_t date)
{
    if (found->no_cache)
        return 0;
    if (found->s_maxage != UNSTATED)
        return found->s_maxage;
    if (found->max_age != UNSTATED)
        return found->max_age;
    if (!input->expires.data)
        return input->default_lifetime;
    int64_t expires;
    return http_date_parse(input->expires, &expires) && expires * 1000 > date
               ? expires * 1000 - date
               : 0;
}

struct freshness freshness_compute(const struct freshness_input *input)
{
    struct directives found = parse_directives(input->cache_control);
    int64_t date;
    date = http_date_parse(input->date, &date) ? date * 1000 : input->received;

    /* Date is rounded down to a second, which is no sign of age. */
    int64_t born_by_date = date + 999;
    struct text ages = input->age;
    struct text age = {0};
    text_split(&ages, ',', &age);
    int64_t born_by_age = input->requested - parse_seconds(text_trim(age));

    bool never_stale = found.no_cache || found.must_revalidate;
    bool default_applies = !never_stale && found.s_maxage == UNSTATED;
    return (struct freshness){
        .born = born_by_date < born_by_age ? born_by_date : born_by_age,
        .lifetime = lifetime_of(input, &found, date),
        .while_revalidate =
            never_stale || found.while_revalidate == UNSTATED ? 0 : found.while_revalidate,
        .if_error = found.if_error != UNSTATED ? found.if_error
                    : default_applies          ? input->default_if_error
                                               : 0,
        .storable = !found.no_store && (!found.is_private || input->stores_private) &&
                    !varies_on_anything(input->vary),
    };
}

int64_t freshness_request_limit(struct text cache_control)
{
    struct directives found = parse_directives(cache_control);
    return found.no_cache ? 0 : found.max_age == UNSTATED ? INT64_MAX : found.max_age;
}
