/* From hot rows of one version to the rows that stand for the same things in another: by key where
 * the table has keys, and else by position in the tensor of the same name. Blocks. */
#ifndef SERVER_HOT_SUCCESSOR_H
#define SERVER_HOT_SUCCESSOR_H

#include "cache/hot_set.h"
#include "server/hot/loading.h"

/* Opens, into the zeroed `file`, the successor of the file that holds the tensor. The caller closes
 * it in any case. ERROR_NOT_FOUND means that there is none, which is no fault. */
typedef bool successor_finder(void *state, const struct loading *loading,
                              const struct version *former, struct text tensor,
                              struct loading_file *file, struct error *err);

/* Loads the successors of the run's rows. Rows that have none are passed over. */
bool successors_load(struct loading *loading, const struct hot_run *run, successor_finder *find,
                     void *state, struct error *err);

#endif
