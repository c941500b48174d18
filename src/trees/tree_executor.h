/* The executor of --model trees, alone or as either of two parties. A step grows one tree from all
 * the training rows, so its job brings no batch. */
#ifndef MUSTER_TREES_TREE_EXECUTOR_H
#define MUSTER_TREES_TREE_EXECUTOR_H

#include "executor/executor.h"
#include "party/peer.h"
#include "trees/tree_rows.h"

/* `other` is NULL if there is no other party. It borrows its arguments, and what `from`
 * points to. */
MUST_USE muster_status tree_executor_create(const plan *steps, const tree_input *from,
                                            const cpu_kernel *kernel, peer *other, executor **out,
                                            muster_error *error);

/* About the most memory that it takes. `peer_fields` counts the other party's columns. */
uint64_t tree_executor_bytes(const plan *steps, const tree_input *from, size_t peer_fields);

#endif
