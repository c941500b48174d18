/* With --positive or --positives, every other label is negative, so a second spelling of a positive
 * one would be misread in silence. This lists the labels of an input, and warns of one that may be
 * such. */
#ifndef MUSTER_COLUMNS_LABEL_SPELLINGS_H
#define MUSTER_COLUMNS_LABEL_SPELLINGS_H

#include "features/schema.h"
#include "input/chunk.h"

#define LABEL_SPELLINGS_MOST 32

typedef struct {
    char text[64];          /* A negative label. Longer ones are not listed. */
    const char *file;       /* Borrowed from the input: the first file that has it. */
    bool is_in_this_file;   /* The file that is being read has it. */
    bool is_with_positives; /* Some file has both it and positive labels. */
} label_spelling;

/* What one label's column has held. */
typedef struct {
    label_spelling negatives[LABEL_SPELLINGS_MOST];
    size_t count;
    const char *file;        /* The one that is being read. */
    bool file_has_positives; /* So far. */
} head_spellings;

/* Starts as all zeros. */
typedef struct {
    head_spellings heads[MAX_HEADS];
} label_spellings;

/* For a sink's `commit`. It looks only at the chunk's labels whose positive values are named. */
void label_spellings_observe(label_spellings *self, const schema *layout, scan_chunk *chunk);

/* Call it while the input is open. */
void label_spellings_report(label_spellings *self, const schema *layout, job_events *events);

#endif
