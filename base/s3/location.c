#include "base/s3/location.h"

#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

static bool is_made_of(struct text text, const char *letters)
{
    for (size_t i = 0; i < text.length; i++)
        if (!text.data[i] || !strchr(letters, text.data[i]))
            return false;
    return text.length > 0;
}

bool s3_location_parse(struct text url, struct s3_location *location, struct error *err)
{
    struct text scheme;
    if (!text_split(&url, ':', &scheme) || !text_equals_nocase(scheme, TEXT("s3")) ||
        !text_skip(&url, TEXT("//")) || !text_split(&url, '/', &location->bucket) ||
        location->bucket.length == 0)
        return error_set(err, ERROR_INVALID, "it needs a bucket, as in s3://BUCKET/PREFIX");
    /* What stands there may be a password, so it is not repeated. */
    if (!is_made_of(location->bucket, WORD_LETTERS ".") || location->bucket.data[0] == '.' ||
        location->bucket.length >= S3_BUCKET_SIZE)
        return error_set(err, ERROR_INVALID,
                         "after s3:// comes a bucket's name, of letters, digits and . - _; the "
                         "endpoint and credentials are given apart from it");
    location->key = url.data ? url : TEXT("");
    return true;
}

bool s3_addressing_parse(struct text name, enum s3_addressing *addressing, struct error *err)
{
    static const char *const names[] = {"auto", "path", "virtual"};
    for (*addressing = 0; *addressing < COUNT_OF(names); ++*addressing)
        if (text_equals_nocase(name, text_of(names[*addressing])))
            return true;
    return error_set(err, ERROR_INVALID, "'%.*s' is not auto, path or virtual", TEXT_ARGS(name));
}

bool s3_region_check(struct text region, struct error *err)
{
    return (is_made_of(region, WORD_LETTERS) && region.length < S3_REGION_SIZE) ||
           error_set(err, ERROR_INVALID, "'%.*s' is not a region's name, such as eu-west-1",
                     (int)min_u64(region.length, 80), region.data);
}
