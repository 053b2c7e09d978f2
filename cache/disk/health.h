/* Takes disks that fail or hang out of service, and brings them back. For cache/disk/ alone. */
#ifndef CACHE_DISK_HEALTH_H
#define CACHE_DISK_HEALTH_H

#include "cache/disk/index.h"

/* Starts the store's watchdog, which also has each writer do its chores. */
bool health_start(struct store *store, struct error *err);
/* At the start, for a disk that stays out until the next one. */
void health_write_off(struct disk *disk, const struct error *cause);

/* Whether this errno says that the device or its file system is broken. */
bool health_is_device_error(int number);

#endif
