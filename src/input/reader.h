/* Cuts the input's files, one after another, into chunks of whole rows. One thread at a time. */
#ifndef MUSTER_INPUT_READER_H
#define MUSTER_INPUT_READER_H

#include "input/columnar.h"
#include "input/source.h"

/* Small enough that a chunk and what is made from it stay in the processor's cache. */
#define READER_CHUNK_BYTES ((size_t)128 << 10)

/* A chunk is the start of a row that the last one left, and then a stride of the file. If that
 * start is longer than a short row, it is just READER_CHUNK_BYTES. */
#define READER_SHORT_ROW_BYTES ((size_t)16 << 10)
#define READER_STRIDE_BYTES (READER_CHUNK_BYTES - READER_SHORT_ROW_BYTES)

/* The most memory that such a chunk and what is made from it take. Empty cells cost the most. */
#define READER_USUAL_COST ((uint64_t)4 << 20)

/* What a chunk costs beyond the usual, when a long row makes it longer. Starts as all zeros. */
typedef struct {
    size_t copies;     /* How many more copies of its text are made. */
    bool splits_lists; /* Cells may be lists, whose every value takes memory. */
} reader_costs;

typedef struct {
    const input *input;
    const wanted_columns *wanted;
    reader_costs costs;
    uint64_t largest_budget; /* In bytes. Set it before reader_next(). */
    bool shares_decoding;    /* Its callers use the module's decode_ahead(). Likewise. */
    size_t sparseness;       /* As in columnar_next(), or 0. It may change between chunks. */
    header header;           /* Of the file that the last chunk came from. */

    size_t next_file;
    source *source;
    columnar_file *columnar; /* If the file is one or a table, until its rows end. */
    lake_pass lake;          /* For columnar files and S3. */
    size_t next_expected;    /* The files before this one are not to be fetched ahead. */
    bool source_ended;
    bool at_first_row;
    uint64_t unread;  /* The bytes of the source that are left of a split, or UINT64_MAX. */
    byte_array ahead; /* Read, and from `ahead_from` on not yet in a chunk. */
    size_t ahead_from;
    byte_array rewritten; /* Scratch for a dialect that the splitter cannot take as it is. */
    uint64_t most_cost;   /* Of any chunk of the largest budget, whose buffers never shrink. */
    bool has_warned_of_folder;
    const char *first_file; /* The name of the first file that had a header row, or NULL. */
    json_t *seen_columns;   /* The set of the column names in the files so far, or NULL. */
} reader;

/* Where the next stride begins in a file whose bytes are its text. */
typedef struct {
    int descriptor; /* Borrowed. It is -1 if the file is not such, or its rows are not short. */
    size_t file;    /* Its number in the input. */
    uint64_t offset;
    char newline;
} reader_stride;

/* Bytes of a file that are in a chunk's text before reader_next() is
 * called (input/read_ahead.h). */
typedef struct {
    size_t file;
    uint64_t offset;
    size_t size; /* 0 if there are none. */
} reader_guess;

/* Starts as all zeros, and can be reused. */
typedef struct {
    byte_array text; /* Whole rows, followed by CSV_SLACK readable bytes. */
    batch_run rows;  /* What a columnar file gives in place of text. */
    reader_guess guess;
    size_t file;      /* The number of its file. */
    bool is_first;    /* Of its file. */
    bool is_overlong; /* No row ended within CSV_MAX_ROW bytes. */
    /* The row needs more memory than the caller has, and `text` is its start. */
    bool is_too_costly;
    /* It is empty, and the caller is to decode ahead and ask again. Other threads can then help. */
    bool awaits_decoding;
} reader_chunk;

/* It is empty after the last. */
static inline bool reader_chunk_is_empty(const reader_chunk *self)
{
    return self->text.count == 0 && self->rows.batch == NULL;
}

/* The memory that one caller of reader_next() may use. */
typedef struct {
    uint64_t bytes;
    /* One caller has the largest budget. It also pays for the decompressor's window, and it is
     * given the rows that cost another caller too much. */
    bool is_largest;
} reader_budget;

/* Borrows `from` and `wanted`. */
static inline reader reader_create(const input *from, const wanted_columns *wanted,
                                   reader_costs costs)
{
    return (reader){.input = from, .wanted = wanted, .costs = costs};
}

/* Moves to the next file that has a header row. After the last, `header` has no names. */
MUST_USE muster_status reader_next_file(reader *self, muster_error *error);

/* A caller whose budget is not the largest gets no text with `is_too_costly`, and may stop. */
MUST_USE muster_status reader_next(reader *self, reader_budget budget, reader_chunk *out,
                                   muster_error *error);

reader_stride reader_next_stride(const reader *self);

/* Where the next chunk begins in its file, or 0 if reading could not begin there. */
uint64_t reader_next_offset(const reader *self);

/* Free the chunks that it has given first. */
void reader_close(reader *self);

#endif
