/* Makes fork() wait until no other thread is inside libcurl, OpenSSL or a lock of ours, so that the
 * child finds none of their locks held. Any thread. Do not nest it. A long wait inside it holds
 * up a fork, and behind that every other thread, until the fork gives up and goes ahead. */
#ifndef SHARD_LOADER_FORK_GATE_H
#define SHARD_LOADER_FORK_GATE_H

#define FORK_WAIT_SECONDS 2

void fork_gate_enter(void);
void fork_gate_leave(void);

#endif
