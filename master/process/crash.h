/* The report that a process logs when it crashes, or when the master aborts it for being stuck. */
#ifndef MASTER_PROCESS_CRASH_H
#define MASTER_PROCESS_CRASH_H

/*
 * Catches the signals of a crash, except those that the program handles itself. Call it on the main
 * thread. A fork inherits the handlers, and an exec ends them.
 */
void fk__crash_report_install(void);

#endif
