/* How two parties' training ended: RUN/party.json. It is written before they close the link, so a
 * party that is killed after the other has left can still write its half of the model.
 *
 * The record is an object. "ours" and "theirs" are the handshakes, "step" is the last step, and
 * "best_step" is the one to export. "stopping" is the state of early stopping. Both halves of the
 * model carry "model_id". "is_mutual" says that the other party is known to have its own record.
 * The partner's also has "input", the paths that it trained on, which `muster serve`
 * answers for. Once a label holder has measured the partner's lift, "alone" has the validation of
 * its own columns, under the name of its fallback. */
#ifndef MUSTER_PARTY_FINAL_RECORD_H
#define MUSTER_PARTY_FINAL_RECORD_H

#include "checkpoint/claim.h"
#include "party/peer.h"
#include "table/store.h"

#define FINAL_RECORD_FILE_NAME "party.json"
#define FINAL_RECORD_INPUT "input"
#define FINAL_RECORD_ALONE "alone"

/* Agrees on the best step, which the label holder knows, and on the model's id. Replaces *record
 * with one that is not yet mutual. Borrows `stopping`. `plan` is that of the checkpoints
 * in `run`. */
MUST_USE muster_status final_record_reach(json_t **record, peer *other, const char *run,
                                          const store_plan *plan, uint64_t step, uint64_t best_step,
                                          json_t *stopping, muster_error *error);

/* Adds the absolute paths of `names`, or nothing if one of them has none that is UTF-8. */
void final_record_add_input(json_t *record, const strings *names);

MUST_USE muster_status final_record_write(json_t *record, const claim *owner, muster_error *error);

/* Sets *record to NULL if the file is absent. Otherwise fails as document_load() does. */
MUST_USE muster_status final_record_read(json_t **record, const char *run, muster_error *error);

#endif
