/* The files and tables that a job reads, and how to read them. */
#ifndef MUSTER_INPUT_INPUT_H
#define MUSTER_INPUT_INPUT_H

#include "base/file.h"
#include "base/job_events.h"
#include "base/pool.h"
#include "cell/rules.h"
#include "input/table_batches.h"
#include "input/type_notes.h"
#include "kernel/kernel.h"
#include "lake/module.h"
#include "listing/partition.h"

/* What input_make_rereadable() has made of a pipe or a table, which can itself be read only once.
 */
typedef struct {
    path name;          /* Of the pipe or the table. */
    int copy;           /* As in an input_file. */
    kept_batches *kept; /* Likewise. */
    uint64_t rows;      /* Likewise. */
} input_copy;

/* Keeps such copies for a job that opens the same input more than once. Starts as all zeros. */
typedef ARRAY(input_copy) input_copies;

/* Call it once every input that borrows from it is closed. */
void input_copies_free(input_copies *self);

/* All borrowed. */
typedef struct {
    const char *encoding;   /* An iconv name, or NULL for UTF-8. */
    const char *separator;  /* What --separator gives, or NULL to take it from each file. */
    const char *quoting;    /* What --quoting gives, or NULL. */
    const strings *columns; /* Names for files with no header row; empty if they have one. */
    char decimal;           /* '.' or ',', or 0 to take it from each file. */
    rules_version rules;    /* Which release's way of reading to follow. */
    /* The spellings of a missing value that --missing gives. NULL or empty if it was not given. */
    const strings *missing;
    const char *list_separator; /* What --list-separator gives, or NULL. */
    const char *output; /* A directory that is not read as a part of one above it, or NULL. */
    bool skip_bad_rows;
    /* A row of nothing but nulls in a table or a columnar file is a row. One of text never is. */
    bool keeps_blank_rows;
    bool is_joined; /* The rows line up with another party's, so none can be skipped. */
    /* Damage that shows only as a columnar file's rows are decoded is MUSTER_INVALID. Otherwise it
     * is MUSTER_IO, which programs written for release 0.1 expect. */
    bool damage_is_invalid;
    /* What one pass over the input may hold: rows, a decompressor's window and a sample. */
    uint64_t memory_bytes;

    const cpu_kernel *kernel;
    pool *threads;
    job_events *events;
    /* May be NULL. An operand that is the name of one of its files is not listed again, and its
     * partition folders count as they did there. */
    const struct listing *listed;
    const arrow_tables *tables; /* What some paths may name instead of files, or NULL. */
    input_copies *copies; /* Owns the copies of pipes and tables. With NULL, each input does. */
} input_settings;

/* What is known of a path before it is opened. */
typedef struct {
    int copy;            /* A scratch file to read in its place, or -1. */
    kept_batches *kept;  /* A table's batches, once it can be read again, or NULL. */
    bool is_lent;        /* Those two belong to the settings' `copies`. */
    partition folders;   /* Those in its path that may give columns. */
    bool is_block;       /* A join wrote it, so no flag says how it is spelled. */
    uint64_t size;       /* In bytes, when it was listed. */
    int64_t modified_ns; /* Since 1970, when it was listed. */
    uint64_t version;    /* Of an object in S3 when it was first opened, and until then 0. */
    uint64_t rows;       /* If it is a kept table, has a footer or was counted. Otherwise 0. */
} input_file;

/* A place where reading can begin. */
typedef struct {
    size_t file;     /* Its number in the input. */
    uint64_t offset; /* 0 for the file's start, or that of a row in a plain file, past its top. */
    uint64_t row;    /* How many rows the input has before it. */
    uint64_t line;   /* Its line in the file, if the offset is not 0. */
} input_mark;

typedef ARRAY(input_mark) mark_list;

/* Starts as all zeros. */
typedef struct {
    input_settings settings;
    strings paths;           /* "-" is standard input. */
    ARRAY(input_file) files; /* One for each path. */
    strings shared_folders; /* The columns that partition folders give to every one of the files. */
    type_notes *notes;      /* What its columnar files have shown so far. */
    mark_list *marks;       /* If not NULL, a scan fills it while it is empty. */
    /* These two are all zeros unless it is a split of a larger input (splits/split.h). */
    input_mark begin;    /* Where it begins in its first file. */
    uint64_t end_offset; /* Where it ends in its last, or 0 at that file's end. */
} input;

/* Lists the files that `operands` name, each of which is as listing/listing.h says, or a table. */
MUST_USE muster_status input_open(input *self, const strings *operands, input_settings settings,
                                  muster_error *error);

/* Has the next scan leave marks: at the start of each file, and some megabytes apart in a plain
 * one. */
MUST_USE static inline muster_status input_keep_marks(input *self, muster_error *error)
{
    return ALLOCATE(&self->marks, 1, error);
}

/* Takes the files whose paths are among `names` off the list. Call it before any file is read. */
void input_leave_out(input *self, const strings *names);

/* The most that the types of the tables, and of the columnar files that have been opened, declare
 * of the column `name`. */
arrow_declaration input_declare(const input *self, const char *name);

/* For a column that is read as lists of ids, once it has been read. Warns if the lists of a table
 * or a columnar file held fractions. */
void input_warn_of_fractions(const input *self, const char *name);

/* Copies standard input and pipes into `directory` and keeps tables' batches, so that the input can
 * be read again. */
MUST_USE muster_status input_make_rereadable(input *self, const char *directory,
                                             muster_error *error);

/* How many rows the input is likely to have at least, from its kept tables and the footers that
 * have been read. It is 0 if there are none. */
uint64_t input_guess_rows(const input *self);

/* What messages call file number `index`. */
const char *input_name(const input *self, size_t index);

/* The settings for file number `index`. A join's block is spelled in Muster's own way, so the flags
 * that describe the user's files do not apply to it. */
input_settings input_settings_of(const input *self, size_t index);

/* The table that stands as file number `index`, or NULL. */
static inline arrow_table *input_table(const input *self, size_t index)
{
    return arrow_tables_find(self->settings.tables, self->paths.items[index]);
}

/* A pass over that table from its first batch. */
table_pass input_table_pass(const input *self, size_t index);

/* Opens file number `index`, which is neither a table nor in S3, at its first byte. */
MUST_USE muster_status input_open_file(const input *self, size_t index, file *out,
                                       muster_error *error);

/* Reads `size` bytes, or fewer at the end. Waits for a pipe, but not past a request to stop. */
MUST_USE muster_status input_read(const input *self, const file *from, char *data, size_t size,
                                  size_t *count, muster_error *error);

void input_close(input *self);

#endif
