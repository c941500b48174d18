/* Reads the top of a file: its line ends, separator, header row and style of numbers. */
#ifndef MUSTER_INPUT_HEADER_H
#define MUSTER_INPUT_HEADER_H

#include "cell/number.h"
#include "input/dialect.h"
#include "input/input.h"

/* The header row must end within this many bytes and lines. */
#define HEADER_MAX_BYTES ((size_t)1 << 20)
#define HEADER_MAX_LINES 100
#define HEADER_ABSENT UINT32_MAX

#define HEADER_ROW_NAMES_ADVICE                                                                    \
    "if each row begins with a row name, as R writes them, put a separator at the start of the "   \
    "header, or write the table with row.names = FALSE"

/* What every part of a file needs to know about the whole. */
typedef struct {
    const char *name;
    file_dialect written;  /* As the file has it. */
    csv_dialect dialect;   /* As the splitter sees it. */
    bool is_quoting_given; /* It is known to follow RFC 4180, so its quotes are not examined. */
    short_text other_separator; /* One that may be the file's true separator, or "". */
    number_style style;
    size_t cells;             /* In the header row. */
    size_t named_cells;       /* Up to the last that has a name. */
    bool is_padded;           /* Most rows end in more separators than the header row does. */
    bool has_fitting_row;     /* One of the first rows has as many cells as the header row. */
    size_t row_size;          /* The length of the header row's text. */
    uint64_t row_hash;        /* The hash of that text, to know it if it recurs. */
    size_t lines;             /* Lines up to the first row of data. */
    bool is_table;            /* Not text, so messages count rows and not lines. */
    const partition *folders; /* The input's, for this file. */
    bool reads_folders;       /* A wanted column comes from one of `folders`. */
} file_format;

static inline const char *header_unit(const file_format *format)
{
    return format->is_table ? "row" : "line";
}

/* The position of the column that partition folder number `index` gives. The folders' cells follow
 * a row's own after a gap of one, which input/chunk.c explains. */
static inline size_t header_folder_position(const file_format *format, size_t index)
{
    return format->named_cells + 1 + index;
}

/* Starts as all zeros. A file with nothing in it has no names. */
typedef struct {
    file_format format;
    /* As cell_add_name() spells them, and "" where a column has none. The file's own come first,
     * and then those that only its folders give. */
    strings names;
    /* The name of a wanted column in which the file and a folder disagree, or NULL. */
    const char *contradicted;
    u32_array positions; /* For each wanted name, its column or HEADER_ABSENT. */
    size_t size;         /* Bytes up to the first row of data. */
    size_t rows_above;   /* Rows above the header that are as wide and as full as data. */
} header;

/* The names to look for, as cell_add_name() spells them. A name may repeat. */
typedef struct {
    strings names;
    size_t required;    /* The first so many must be there. */
    u32_array optional; /* The places of those among them that may be absent all the same. */
    bool takes_second_for_first; /* A file that has the second name may lack the first. */
    bool warns; /* Of likely mistakes in a file. Set for one of the passes over it. */
    /* The names came from the first file, so a column that only later ones have gets a warning. */
    bool warns_of_later_columns;
} wanted_columns;

/* `top_text` is the start of file number `index`, and has room for a newline and CSV_SLACK. If it
 * is all of the file, a missing last newline is added. The header is the first row, under whichever
 * separator, that holds the most of the wanted names. */
MUST_USE muster_status header_read(header *self, byte_array *top_text, bool is_whole,
                                   const input *from, size_t index, const wanted_columns *wanted,
                                   muster_error *error);

/* The same for a table or a columnar file whose columns have `names`. Nothing about it
 * is guessed. */
MUST_USE muster_status header_of_columnar(header *self, const strings *names, const input *from,
                                          size_t index, const wanted_columns *wanted,
                                          muster_error *error);
void header_free(header *self);

/* Fails, naming the line and --encoding, unless `text` is UTF-8. It starts on line `line`. */
MUST_USE muster_status header_check_text(const file_format *format, span text, uint64_t line,
                                         muster_error *error);

/* The end of a message, from "; " on, or "". */
typedef struct {
    char text[256];
} row_advice;

/* Advises --separator if the file's may be another. `is_undivided` says that nothing in the file
 * seems to be separated at all. */
row_advice header_advise_separator(const file_format *format, bool is_undivided);

/* Files that were joined with `cat` have the header again, perhaps after a byte-order mark. */
bool header_is_repeated(const file_format *format, span row);

/* How many lines of the file end in `text`. */
size_t header_count_lines(const file_format *format, span text);

/* The error for a column that is not among `names`. `role` says who wants it, or is "". */
MUST_USE muster_status header_fail_absent(const char *file_name, const strings *names,
                                          const char *wanted, const char *role,
                                          muster_error *error);

#endif
