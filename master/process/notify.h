/* Telling a service manager how the server is, as sd_notify(3) describes. */
#ifndef MASTER_PROCESS_NOTIFY_H
#define MASTER_PROCESS_NOTIFY_H

/* Each does nothing without NOTIFY_SOCKET. A reload ends with being ready, failed or not. */
void fk__notify_ready(void);
void fk__notify_reloading(void);
void fk__notify_reload_failed(const char *reason);
void fk__notify_stopping(void);

/* In a child: it has nothing to say in the master's name. */
void fk__notify_forget(void);

#endif
