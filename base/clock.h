/* Time, and dates as HTTP writes them. Any thread. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include "base/text.h"

#define SECOND_MS ((uint64_t)1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
#define HTTP_DATE_SIZE 30

/* Never go back. For deadlines and durations. */
uint64_t clock_ns(void);
uint64_t clock_ms(void);
/* Since 1970, to within a few milliseconds; cheap. For times that outlive the process. */
int64_t clock_wall_ms(void);
void clock_sleep_ms(uint64_t ms);

/* Seconds since 1970. Parsing takes all three forms of RFC 9110 and nothing else. */
bool http_date_parse(struct text text, int64_t *seconds);
struct text http_date_format(int64_t seconds, char out[static HTTP_DATE_SIZE]);
/* RFC 3339, such as 2024-05-01T12:00:00.000Z. Fractions are dropped. */
bool iso_date_parse(struct text text, int64_t *seconds);

#endif
