/* Logging: one line per event, on standard error. Any thread may log. */
#ifndef FYKE_LOG_H
#define FYKE_LOG_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { FK_LOG_ERROR, FK_LOG_WARN, FK_LOG_INFO, FK_LOG_DEBUG } fk_log_level;

/* Leaves out what is less important than `level`, FK_LOG_INFO at first. Set it before threads. */
void fk_log_set_level(fk_log_level level);

/* Whether a line of this level would be logged: for skipping the work of building one. */
bool fk_log_is_enabled(fk_log_level level);

/*
 * Logs the time, the level, the process id and the message. Control characters are escaped, so a
 * peer's text cannot forge a line. A message is cut at 1,000 bytes. errno is preserved.
 */
void fk_log(fk_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif

#endif
