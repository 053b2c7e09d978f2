/* Tells systemd, or whatever else set $NOTIFY_SOCKET, how the node is doing. Without that variable
 * it does nothing. A failure is logged. */
#ifndef TOOLS_COMMAND_SUPERVISOR_H
#define TOOLS_COMMAND_SUPERVISOR_H

/* The status is shown to operators. */
void supervisor_tell_ready(const char *status);
void supervisor_tell_reloading(void);
void supervisor_tell_stopping(void);

#endif
