/* libcurl 7.88 reports success for a reply whose connection closed before the end of its headers,
 * and such a reply looks like an empty file. This tells the two apart. */
#ifndef BASE_REPLY_HEAD_H
#define BASE_REPLY_HEAD_H

#include <curl/curl.h>
#include <stdbool.h>

/* Call before each transfer, which `is_whole` must outlast. Takes the handle's header callback. */
void reply_head_watch(CURL *easy, bool *is_whole);

/* Returns the transfer's result, or CURLE_PARTIAL_FILE with the cause in `detail` if it succeeded
 * without a whole head. */
CURLcode reply_head_check(CURLcode result, bool is_whole, char detail[static CURL_ERROR_SIZE]);

#endif
