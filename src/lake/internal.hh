/* What the C++ files of the Arrow module share. module.h describes the functions of the same names.
 */
#ifndef MUSTER_LAKE_INTERNAL_HH
#define MUSTER_LAKE_INTERNAL_HH

#include "lake/module.h"

#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/result.h>

#include <functional>

struct lake_object {
    std::shared_ptr<arrow::io::RandomAccessFile> bytes; /* Fails once the object is replaced. */
    std::string url;                                    /* For messages. */
};

/* One class for each format derives from this. */
struct lake_table {
    virtual ~lake_table() = default;
    virtual arrow::Result<std::shared_ptr<arrow::RecordBatchReader>>
    read_part(int part, const std::vector<int> &columns) = 0;

    std::string name;                      /* For messages. */
    std::shared_ptr<arrow::Schema> schema; /* Of all the columns. */
    lake_shape shape = {};
};

namespace lake
{

using bytes_ptr = std::shared_ptr<arrow::io::RandomAccessFile>;
using batch_ptr = std::shared_ptr<arrow::RecordBatch>;
using stream_ptr = std::shared_ptr<arrow::RecordBatchReader>;

/* Enough rows that a batch's own costs vanish, and few enough to stay near the processor. */
constexpr int64_t BATCH_ROWS = 8192;

/* Marks a status as a failure to fetch bytes. Arrow gives damage in a file the same code. */
arrow::Status transport_failure(const std::string &cause);

/* Runs `work`, and turns its failure or exception into `kind`, with `action` before the cause. */
muster_status guard(muster_error *error, muster_status kind, const std::string &action,
                    const std::function<arrow::Status()> &work);

/* A stream whose batches `next` makes. It gives nullptr after the last, and may throw. */
stream_ptr make_stream(std::shared_ptr<arrow::Schema> schema,
                       std::function<arrow::Result<batch_ptr>()> next);

/* parquet_table.cc */
arrow::Result<std::unique_ptr<lake_table>> open_parquet(const bytes_ptr &bytes,
                                                        const lake_file &file);

/* tables.cc */
muster_status open_table(const lake_file *file, lake_table **out, ArrowSchema *schema,
                         lake_shape *shape, muster_error *error);
muster_status read_part(lake_table *table, size_t part, const uint32_t *columns, size_t count,
                        ArrowArrayStream *out, muster_error *error);

/* s3.cc */
muster_status start_s3(const char *certificates, muster_error *error);
muster_status list(const char *url, lake_depth depth, lake_visitor visitor, muster_error *error);
muster_status open_object(const char *url, uint64_t *version, lake_object **out,
                          muster_error *error);
muster_status read_object(lake_object *object, uint64_t offset, char *data, size_t size,
                          size_t *count, muster_error *error);

/* parquet_writer.cc */
muster_status open_writer(const char *name, int descriptor, const lake_column *columns,
                          size_t count, lake_writer **out, muster_error *error);
muster_status write_rows(lake_writer *writer, const char *cells, size_t size, muster_error *error);
muster_status finish_writer(lake_writer *writer, muster_error *error);
void close_writer(lake_writer *writer);

} // namespace lake

#endif
