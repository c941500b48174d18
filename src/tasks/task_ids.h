/* Tasks travel as the jobs and results of cluster.proto, and their ids tell them from slices. */
#ifndef MUSTER_TASKS_TASK_IDS_H
#define MUSTER_TASKS_TASK_IDS_H

#include <stdint.h>

/* Set in the id of every task, and of no slice. */
#define TASK_ID_BIT (UINT64_C(1) << 63)

/* A job with this id asks a worker to give up its task. Both get an answer. */
#define TASK_CANCEL_ID UINT64_MAX

#endif
