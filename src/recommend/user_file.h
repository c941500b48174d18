/* Reads the USERS of `muster recommend`. A row has a user, a history or both, and may have
 * a time. */
#ifndef MUSTER_RECOMMEND_USER_FILE_H
#define MUSTER_RECOMMEND_USER_FILE_H

#include "recommend/list_writer.h"

/* Gives `to` a query for each row, in order, and warns of bad rows and of unknown items. `layout`
 * is the schema that `to->pending` was prepared with. The input must not use the writer's pool. A
 * file that has no column of users gives each the number of its row as a name. */
MUST_USE muster_status user_file_read(const input *from, const schema *layout, list_writer *to,
                                      scan_totals *totals, muster_error *error);

#endif
