#include "server/cluster/profile.h"

#include "shard/ring.h"

static bool is_visible_ascii(const char *string)
{
    for (; *string; string++)
        if (*string <= ' ' || *string > '~')
            return false;
    return true;
}

static bool is_http_url(const char *url)
{
    struct text rest = text_of(url);
    return (text_skip(&rest, TEXT("http://")) || text_skip(&rest, TEXT("https://"))) &&
           rest.length > 0 && is_visible_ascii(url) && !strpbrk(url, "@?#");
}

bool profile_init(struct profile *profile, const char *id, const char *zone, const char *url,
                  struct error *err)
{
    *profile = (struct profile){.weight = PROFILE_USUAL_WEIGHT};
    /* An id is a field of the proof header, where "*" stands for any node. */
    if (!id[0] || !is_visible_ascii(id) || strcmp(id, "*") == 0 ||
        !text_copy(text_of(id), profile->id, sizeof profile->id))
        return error_set(err, ERROR_INVALID,
                         "'%.200s' cannot be a node id: use up to %d ASCII letters, digits and "
                         "punctuation, with no spaces",
                         id, MEMBER_NAME_MAX);
    if (zone && !(text_is_utf8(text_of(zone)) &&
                  text_copy(text_of(zone), profile->zone, sizeof profile->zone)))
        return error_set(err, ERROR_INVALID, "the zone of %s must be UTF-8 of at most %d bytes", id,
                         MEMBER_NAME_MAX);
    if (url && url[0] &&
        !(is_http_url(url) && text_copy(text_of(url), profile->url, sizeof profile->url)))
        return error_set(err, ERROR_INVALID,
                         "the URL of %s must be like http://HOST:PORT or https://HOST:PORT, with "
                         "no user or query, in at most %d characters",
                         id, MEMBER_URL_MAX);
    return true;
}

bool profile_is_newer(const struct profile *profile, const struct profile *known)
{
    return profile->run > known->run ||
           (profile->run == known->run && profile->leaving && !known->leaving);
}

json_t *profile_to_json(const struct profile *profile)
{
    return json_pack("{s:s, s:s, s:s, s:I, s:I, s:b}", "id", profile->id, "url", profile->url,
                     "zone", profile->zone, "weight", (json_int_t)profile->weight, "run",
                     (json_int_t)profile->run, "leaving", profile->leaving);
}

bool profile_from_json(json_t *object, struct profile *profile, struct error *err)
{
    const char *id, *url, *zone;
    json_int_t weight, run;
    int leaving;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, "{s:s, s:s, s:s, s:I, s:I, s:b}", "id", &id, "url",
                       &url, "zone", &zone, "weight", &weight, "run", &run, "leaving",
                       &leaving) != 0)
        return error_set(err, ERROR_INVALID, "not a description of a node: %s", problem.text);
    if (!profile_init(profile, id, zone, url, err))
        return false;
    if (weight < 1 || weight > RING_WEIGHT_MAX || run < 0)
        return error_set(err, ERROR_INVALID, "the weight or run of %s is out of range", id);
    profile->weight = (uint32_t)weight;
    profile->run = run;
    profile->leaving = leaving;
    return true;
}
