/* The dashboard's page. */
#ifndef WORKER_ADMIN_DASHBOARD_H
#define WORKER_ADMIN_DASHBOARD_H

#include <fyke/buf.h>

enum { FK__POLICY_SIZE = 256 };

/* Appends it, and stores the Content-Security-Policy that lets its own style and script work. */
void fk__dashboard_write(fk_buf *out, char policy[FK__POLICY_SIZE]);

#endif
