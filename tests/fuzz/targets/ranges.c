/* Range, conditions, and the multipart replies that the loader reads. */
#include "server/routes/ranges.h"
#include "server/routes/conditions.h"
#include "shard/loader/byteranges.h"
#include "tests/fuzz/target.h"

/* Lines: the object's size, and the header. */
static bool parse_ranges(struct text input)
{
    uint64_t size = 0, total = 0;
    text_to_u64(take_line(&input), &size);
    struct byte_range ranges[16];
    size_t count, capacity = min_u64(ranges_bound(input), COUNT_OF(ranges));
    enum range_verdict verdict = ranges_parse(input, size, ranges, capacity, &count);
    REQUIRE(verdict != RANGES_TOO_MANY || ranges_bound(input) > capacity);
    if (verdict != RANGES_SELECTED)
        return false;
    REQUIRE(count > 0 && count <= capacity);
    for (const struct byte_range *range = ranges; range < ranges + count; range++) {
        REQUIRE(range->length > 0 && range->offset < size && range->length <= size - range->offset);
        REQUIRE(range->length <= size - total);
        total += range->length;
        char text[CONTENT_RANGE_SIZE];
        struct content_range read;
        REQUIRE(content_range_parse(content_range_format(range, size, text), &read));
        REQUIRE(read.first == range->offset && read.end - read.first == range->length &&
                read.size == size);
    }
    return true;
}

static struct text take_header(struct text *input)
{
    struct text line = take_line(input);
    return line.length > 0 ? line : (struct text){0};
}

/* Lines: Last-Modified, and the five headers. */
static bool parse_conditions(struct text input)
{
    struct text etag = TEXT("\"v1\""), modified = take_header(&input);
    struct conditions asked = {.is_get_or_head = true};
    asked.if_match = take_header(&input);
    asked.if_unmodified_since = take_header(&input);
    asked.if_none_match = take_header(&input);
    asked.if_modified_since = take_header(&input);
    int status = conditions_evaluate(&asked, etag, modified);
    REQUIRE(status == 0 || status == 304 || status == 412);
    struct text match = asked.if_match;
    REQUIRE(status == 412 || !match.data || memchr(match.data, '*', match.length) ||
            memmem(match.data, match.length, "v1", 2));
    asked.is_get_or_head = false;
    REQUIRE(conditions_evaluate(&asked, etag, modified) != 304);
    REQUIRE(!if_range_holds(input, etag, modified, 2000000000) || modified.data ||
            text_equals(text_trim(input), etag));
    return status == 0;
}

/* Returns a digest of the parts, or 0. */
static uint64_t read_parts(struct text type, struct text body, size_t piece_size)
{
    struct byteranges parser;
    if (!byteranges_start(&parser, type))
        return 0;
    uint64_t digest = 1, left = 0;
    for (size_t at = 0; at < body.length; at += piece_size) {
        struct text piece = {body.data + at, min_u64(piece_size, body.length - at)}, bytes;
        for (enum byteranges_step step;
             (step = byteranges_next(&parser, &piece, &bytes)) != BYTERANGES_MORE;) {
            if (step == BYTERANGES_MALFORMED)
                return 0;
            if (step == BYTERANGES_PART) {
                REQUIRE(left == 0 && parser.part.first < parser.part.end &&
                        parser.part.end <= parser.part.size);
                left = parser.part.end - parser.part.first;
                digest = digest * 31 + parser.part.first;
                continue;
            }
            require_within(bytes, body);
            REQUIRE(bytes.length <= left);
            left -= bytes.length;
            for (size_t i = 0; i < bytes.length; i++)
                digest = digest * 31 + (uint8_t)bytes.data[i];
        }
    }
    if (!byteranges_finish(&parser))
        return 0;
    REQUIRE(left == 0);
    return digest | 1;
}

/* A line with the Content-Type, and the body. */
static bool parse_multipart(struct text input)
{
    struct text type = take_line(&input);
    uint64_t digest = read_parts(type, input, input.length);
    REQUIRE(digest == read_parts(type, input, 3));
    return digest != 0;
}

#define DATE "Sun, 06 Nov 1994 08:49:37 GMT"

static void sow(void)
{
    seed(parse_ranges, TEXT("1000\nbytes=0-9, 20-29,-5 ,990-"));
    seed(parse_ranges, TEXT("9223372036854775807\nBytes=5-99999999999999999999"));
    seed_refused(parse_ranges, TEXT("0\nbytes=-1"));
    seed(parse_conditions, TEXT(DATE "\n\"a,b\", \"v1\"\n\nW/\"v0\"\n\n\"v1\""));
    seed(parse_conditions,
         TEXT(DATE "\n\nSunday, 06-Nov-94 08:49:37 GMT\n\nSat Nov  5 08:49:37 1994\n" DATE));
    seed(parse_multipart,
         TEXT("multipart/byteranges; boundary=\"b\"\n\r\n--b\r\nContent-Type: a/b\r\n"
              "Content-Range: bytes 0-2/10\r\n\r\nabc\r\n--b\r\n"
              "content-range: bytes 9-9/10\r\n\r\nz\r\n--b--\r\n"));
}

const struct fuzz_target ranges_target = {
    "ranges",
    {parse_ranges, parse_conditions, parse_multipart},
    sow,
    "bytes= W/ \"v1\" * GMT Feb 18446744073709551615 boundary= \r\n --b--"};
