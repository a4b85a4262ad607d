/* Formats the date once a second on each thread. */
#include "lib/http/date.h"

#include <stdio.h>
#include <string.h>

void fk__http_format_date(char *out, time_t when)
{
    static const char days[][4] = { "Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat" };
    static const char months[][4] = { "Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                      "Jul", "Aug", "Sep", "Oct", "Nov", "Dec" };
    struct tm utc = { 0 };
    gmtime_r(&when, &utc);

    char text[128];
    snprintf(text, sizeof text, "%s, %02d %s %04d %02d:%02d:%02d GMT", days[utc.tm_wday],
             utc.tm_mday, months[utc.tm_mon], utc.tm_year + 1900, utc.tm_hour, utc.tm_min,
             utc.tm_sec);
    memcpy(out, text, HTTP_DATE_LEN);
}

const char *fk__http_date(fk_time now)
{
    static _Thread_local struct {
        fk_time from, until;
        char text[HTTP_DATE_LEN];
    } cache;

    if (now < cache.from || now >= cache.until) {
        struct timespec wall;
        clock_gettime(CLOCK_REALTIME, &wall);
        fk__http_format_date(cache.text, wall.tv_sec);
        cache.from = now;
        cache.until = fk_time_after(now, FK_SECONDS(1) - wall.tv_nsec);
    }
    return cache.text;
}
