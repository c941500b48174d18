/* The segments of one dataset, and the dictionary that their rows are packed with.
 *
 * A segment is the pieces that one writer made, one after another, so writers share no lock and no
 * file. Its bytes never change once they are written. Which rows it has depends on timing, and only
 * the dataset's index says where a row is.
 *
 * Private segments are in memory, or in scratch files that die with the process. Named ones are the
 * files NAME-0.rows, NAME-1.rows and so on, beside NAME.dictionary. Other processes can open those,
 * and every piece is checked as it is read. */
#ifndef MUSTER_DATASET_SEGMENTS_H
#define MUSTER_DATASET_SEGMENTS_H

#include "base/spool.h"
#include "dataset/piece.h"

#define SEGMENTS_DIRECTORY "segments" /* Where a run directory has its named segments. */
#define SEGMENTS_MAX 65535

/* What it takes to open named segments in a directory. All zeros for private ones. */
typedef struct {
    char name[16]; /* Lower-case letters, such as "train". */
    uint64_t id;   /* Differs for each set that is written. Every checksum depends on it. */
    size_t count;  /* Of the segments. */
} segments_label;

/* Starts as all zeros. Any number of threads may read it, and each segment may have one writer. */
typedef struct {
    segments_label label; /* Private segments have only the count. */
    dictionary *dictionary;
    spool *at;         /* [label.count], and room for as many as segments_create() was told. */
    char *directory;   /* Of the files, or NULL. */
    bool is_published; /* They are in the run's SEGMENTS_DIRECTORY, where workers look. */
} segment_set;

/* Where a piece is. */
typedef struct {
    uint64_t offset; /* In its segment. */
    uint32_t bytes;
    uint32_t segment;
} piece_place;

/* Prepares for up to `most` segments. They are named if `name` is not NULL, and are then written in
 * `directory`. Free `self` even after a failure. */
MUST_USE muster_status segments_create(segment_set *self, size_t most, const char *directory,
                                       const char *name, muster_error *error);

static inline bool segments_are_named(const segment_set *self)
{
    return self->label.name[0] != '\0';
}

/* Begins a segment, and returns its number. One thread at a time. */
static inline uint32_t segments_add(segment_set *self)
{
    return (uint32_t)self->label.count++;
}

/* Stores `count` pieces one after another at the end of a segment. */
MUST_USE muster_status segments_append(segment_set *self, uint32_t segment,
                                       const packed_rows *pieces, size_t count, byte_array *scratch,
                                       muster_error *error);

/* Adds the next named segment, which another set with the same name, id and dictionary has written
 * in `directory`. */
MUST_USE muster_status segments_take(segment_set *self, const char *directory, muster_error *error);

/* Removes the files of named segments. */
void segments_remove(const segment_set *self);

/* Call it after the last piece. Other hosts can then read named segments. Nothing is synced, since
 * every piece is checked when it is read. */
MUST_USE muster_status segments_finish(segment_set *self, muster_error *error);

/* Opens named segments in `directory`. Free `self` even after a failure. */
MUST_USE muster_status segments_open(segment_set *self, const char *directory,
                                     const segments_label *label, muster_error *error);

/* A hash of the sizes of named segments' files, and of when each was last changed in any way. While
 * it stays the same, nobody has written to them, and no crash has cut them short. */
uint64_t segments_stamp(const segment_set *self);

/* Says that named segments are now in `directory`, the run's own. */
void segments_publish(segment_set *self, const char *directory);

/* Points *out at the bytes of `place`, which may be in `scratch`, and may span several pieces. */
MUST_USE muster_status segments_read(const segment_set *self, piece_place place,
                                     byte_array *scratch, const char **out, muster_error *error);

/* Fails unless `stored` is the piece that was written at `place`. */
MUST_USE muster_status segments_check(const segment_set *self, piece_place place,
                                      const char *stored, muster_error *error);

/* Reads and checks one piece, which borrows from `self` or from `scratch`. */
MUST_USE muster_status segments_read_piece(const segment_set *self, piece_place place,
                                           byte_array *scratch, packed_rows *out,
                                           muster_error *error);

/* A hint that a piece will be read soon. */
void segments_prefetch(const segment_set *self, piece_place place);

/* The error for a piece whose content is wrong: MUSTER_DAMAGED, or MUSTER_IO once it is published,
 * since a rerun then mends it. For that, it changes the stamp. */
MUST_USE muster_status segments_fail_damaged(const segment_set *self, piece_place place,
                                             muster_error *error);

void segments_free(segment_set *self);

#endif
