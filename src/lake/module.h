/* The interface of the Arrow module, which is all that Muster asks of Apache Arrow's C++ library:
 * the batches of a columnar file, objects in S3, and writing Parquet. Only C types cross it, so the
 * rest of Muster needs neither C++ nor any one release of Arrow. */
#ifndef MUSTER_LAKE_MODULE_H
#define MUSTER_LAKE_MODULE_H

#include <muster/muster.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LAKE_MODULE_FILE "libmuster-arrow.so"
#define LAKE_MODULE_SYMBOL "muster_lake_module"
#define LAKE_MODULE_VERSION 3

struct ArrowSchema;
struct ArrowArrayStream;

typedef struct lake_session
    lake_session;                       /* Memory and pending work for one pass over some files. */
typedef struct lake_object lake_object; /* An object in S3, open for reading. */
typedef struct lake_table lake_table;   /* A columnar file, open for reading. */
typedef struct lake_writer lake_writer; /* A Parquet file that is being written. */

typedef enum {
    LAKE_NOT_COLUMNAR,
    LAKE_PARQUET,
    LAKE_ORC,
    LAKE_ARROW_FILE,   /* Arrow IPC with a footer, which is also called Feather. */
    LAKE_ARROW_STREAM, /* Arrow IPC without one. */
} lake_format;

/* A columnar file to open. */
typedef struct {
    const char *name;      /* For messages. */
    lake_format format;    /* What its first bytes say. */
    lake_object *object;   /* Its bytes, if it is in S3. */
    int descriptor;        /* Otherwise its bytes. The module makes a duplicate. */
    lake_session *session; /* What reads it. */
} lake_file;

/* A part is a row group of Parquet, a stripe of ORC or a batch of Arrow IPC. */
typedef struct {
    size_t parts;  /* How many the file has. */
    uint64_t rows; /* How many it has, or 0 if that takes reading it. */
    bool has_rows; /* False only if it is known to have none. */
} lake_shape;

/* An object or a folder that a listing found. */
typedef struct {
    const char *url;     /* It begins with s3://, and lasts until the visitor returns. */
    bool is_folder;      /* It is a prefix of other objects' names. */
    uint64_t size;       /* In bytes. */
    int64_t modified_ns; /* Since 1970. */
} lake_entry;

typedef enum {
    LAKE_LIST_ITSELF,   /* The object or the folder of that name, or nothing. */
    LAKE_LIST_CHILDREN, /* What is directly in the folder. */
    LAKE_LIST_ALL,      /* What is in the folder, at any depth. */
} lake_depth;

/* Receives the entries of a listing, in no fixed order. A failure ends the listing. */
typedef struct {
    void *context;
    muster_status (*visit)(void *context, const lake_entry *entry, muster_error *error);
} lake_visitor;

/* A column to write. */
typedef struct {
    const char *name;
    bool is_float; /* Otherwise it is text. */
} lake_column;

/* Every `close` accepts NULL. A handle is for one thread at a time. */
typedef struct {
    int version; /* LAKE_MODULE_VERSION. */

    /* All that the session fetches and decodes must fit in `memory_bytes`, or fails with
     * MUSTER_NO_MEMORY. Close it after its objects and tables, and after releasing
     * their batches. */
    muster_status (*open_session)(uint64_t memory_bytes, lake_session **out, muster_error *error);
    void (*close_session)(lake_session *session);
    /* Whether a stream's next batch has columns that no thread has begun to decode. */
    bool (*can_decode_ahead)(lake_session *session);
    /* Decodes such columns until none is left, which the stream would otherwise do when it is asked
     * for the batch. Any number of threads may call this, whatever else the session is doing. */
    void (*decode_ahead)(lake_session *session);

    /* Reads the file's footer. The caller releases `schema`, if this succeeds. */
    muster_status (*open_table)(const lake_file *file, lake_table **out, struct ArrowSchema *schema,
                                lake_shape *shape, muster_error *error);
    /* Gives some columns of one part, in batches of a few megabytes where the format allows.
     * `columns` ascend. A column may come as a dictionary, whatever the file's schema says.
     * Release the stream before the table is closed. Batches may stay. The stream fails with EIO if
     * the bytes cannot be fetched, with ENOMEM, or with any other code if they are damaged. */
    muster_status (*read_part)(lake_table *table, size_t part, const uint32_t *columns,
                               size_t count, struct ArrowArrayStream *out, muster_error *error);
    void (*close_table)(lake_table *table);

    /* Call it before the other functions for S3. `certificates` is a file of authorities,
     * or NULL. */
    muster_status (*start_s3)(const char *certificates, muster_error *error);
    /* Gives the visitor what `depth` asks for. A folder that does not exist is empty. */
    muster_status (*list)(const char *url, lake_depth depth, lake_visitor visitor,
                          muster_error *error);
    /* Begins to open an object of about `size` bytes, whose turn comes after those that are already
     * expected. Returns false, and does nothing, if enough of them are. */
    bool (*expect_object)(lake_session *session, const char *url, uint64_t size);
    /* Sets *version if it is 0. This and every read fail if the object is of any other version. */
    muster_status (*open_object)(lake_session *session, const char *url, uint64_t *version,
                                 lake_object **out, muster_error *error);
    /* Gives `size` bytes from `offset` on, or fewer at the end. Each call goes on where the last
     * one ended. */
    muster_status (*read_object)(lake_object *object, uint64_t offset, char *data, size_t size,
                                 size_t *count, muster_error *error);
    void (*close_object)(lake_object *object);

    /* Begins a Parquet file on `descriptor`, which is borrowed and may be a pipe's. */
    muster_status (*open_writer)(const char *name, int descriptor, const lake_column *columns,
                                 size_t count, lake_writer **out, muster_error *error);
    /* Adds whole rows. A cell is a uint32_t, and then that many bytes: text, a float, or none for
     * a null. */
    muster_status (*write_rows)(lake_writer *writer, const char *cells, size_t size,
                                muster_error *error);
    /* Writes the last rows and the footer. A file that is closed without it cannot be read. */
    muster_status (*finish_writer)(lake_writer *writer, muster_error *error);
    void (*close_writer)(lake_writer *writer);
} lake_module;

#endif
