#include "base/reply_head.h"

#include <stdio.h>

#include "base/text.h"

/* A proxy's reply or a 1xx may come before the head that counts, and trailers after it. */
static size_t on_line(char *bytes, size_t size, size_t count, void *argument)
{
    bool *is_whole = argument;
    struct text line = {bytes, size * count};
    if (text_skip(&line, TEXT("HTTP/")))
        *is_whole = false;
    else if (text_equals(line, TEXT("\r\n")) || text_equals(line, TEXT("\n")))
        *is_whole = true;
    return size * count;
}

void reply_head_watch(CURL *easy, bool *is_whole)
{
    *is_whole = false;
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, is_whole);
}

CURLcode reply_head_check(CURLcode result, bool is_whole, char detail[static CURL_ERROR_SIZE])
{
    if (result != CURLE_OK || is_whole)
        return result;
    snprintf(detail, CURL_ERROR_SIZE, "the connection closed within the reply's headers");
    return CURLE_PARTIAL_FILE;
}
