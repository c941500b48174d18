/* Cuts a table or a Parquet, ORC or Arrow IPC file into runs of rows. Of a file it decodes only the
 * wanted columns. One thread at a time. */
#ifndef MUSTER_INPUT_COLUMNAR_H
#define MUSTER_INPUT_COLUMNAR_H

#include "input/batch.h"
#include "input/header.h"

typedef struct columnar_file columnar_file;

/* Opens `bytes`, which is file number `index` of `from`, and sets `top` as header_read() does. A
 * file with no rows has no names, since its types need not be the data's. It borrows `from` and
 * `top`. Close *out even after a failure. */
MUST_USE muster_status columnar_open(const lake_module *module, const lake_file *bytes,
                                     const input *from, size_t index, const wanted_columns *wanted,
                                     header *top, columnar_file **out, muster_error *error);

/* The same for the table that stands as file number `index`. It has names even with no rows. */
MUST_USE muster_status columnar_open_table(const input *from, size_t index,
                                           const wanted_columns *wanted, header *top,
                                           columnar_file **out, muster_error *error);

/* Takes one step: gives the next rows to `out`, which holds no batch, or else moves to the next
 * part or batch. Sets *ended if there is neither. A caller that will look at only one row in
 * `sparseness` gets so many times more. */
MUST_USE muster_status columnar_next(columnar_file *self, size_t sparseness, batch_run *out,
                                     bool *ended, muster_error *error);

/* Whether the next step would take a batch. */
bool columnar_needs_batch(const columnar_file *self);

/* Accepts NULL. */
void columnar_close(columnar_file *self);

#endif
