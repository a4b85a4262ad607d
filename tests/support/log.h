/* Reading what the code under test writes to standard error. */
#ifndef TESTS_SUPPORT_LOG_H
#define TESTS_SUPPORT_LOG_H

/* Diverts standard error, in this process and its new children, until captured_log(). */
void capture_log(void);

/* Ends the capture. The text is good until the next one ends. */
const char *captured_log(void);

void assert_contains(const char *text, const char *part);

/* Calls `misuse` in a child process, which must abort with `rule` in its message. */
void assert_aborts(void (*misuse)(void *arg), void *arg, const char *rule);

#endif
