#include "base/clock.h"

#include <errno.h>
#include <time.h>

#include "base/macros.h"

uint64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t clock_ms(void)
{
    return clock_ns() / 1000000;
}

int64_t clock_wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void clock_sleep_ms(uint64_t ms)
{
    struct timespec left = {(time_t)(ms / 1000), (long)(ms % 1000) * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

/* The command never calls setlocale(), so day and month names are English. */
bool http_date_parse(struct text text, int64_t *seconds)
{
    static const char *const forms[] = {"%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT",
                                        "%a %b %e %H:%M:%S %Y"};
    char date[64];
    if (!text_copy(text, date, sizeof date))
        return false;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct tm fields = {0};
        if (strptime(date, forms[i], &fields) == date + text.length) {
            *seconds = timegm(&fields);
            return true;
        }
    }
    return false;
}

struct text http_date_format(int64_t seconds, char out[static HTTP_DATE_SIZE])
{
    time_t time = (time_t)seconds;
    struct tm fields = {0};
    gmtime_r(&time, &fields);
    size_t length = strftime(out, HTTP_DATE_SIZE, "%a, %d %b %Y %H:%M:%S GMT", &fields);
    out[length] = '\0';
    return (struct text){out, length};
}

bool iso_date_parse(struct text text, int64_t *seconds)
{
    char date[64];
    struct tm fields = {0};
    const char *rest =
        text_copy(text, date, sizeof date) ? strptime(date, "%Y-%m-%dT%H:%M:%S", &fields) : NULL;
    if (!rest || strptime(rest + strspn(rest, ".0123456789"), "%z", &fields) != date + text.length)
        return false;
    long offset = fields.tm_gmtoff; /* timegm() clears it. */
    *seconds = timegm(&fields) - offset;
    return true;
}
