/* What the C++ files of the Arrow module share. module.h describes their namesakes. */
#ifndef MUSTER_LAKE_INTERNAL_HH
#define MUSTER_LAKE_INTERNAL_HH

#include "lake/module.h"
#include "lake/remote_file.hh"

#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/future.h>
#include <arrow/util/thread_pool.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <latch>
#include <mutex>

namespace parquet
{
class ColumnChunkMetaData;
class FileMetaData;
class PageReader;
class ReaderProperties;
class RowGroupMetaData;
class RowGroupReader;
} // namespace parquet

namespace lake
{

using bytes_ptr = std::shared_ptr<arrow::io::RandomAccessFile>;
using batch_ptr = std::shared_ptr<arrow::RecordBatch>;
using stream_ptr = std::shared_ptr<arrow::RecordBatchReader>;
using data_ptr = std::shared_ptr<arrow::ArrayData>;
using type_ptr = std::shared_ptr<arrow::DataType>;
using table_result = arrow::Result<std::unique_ptr<lake_table>>;

/* The most rows in a batch of Parquet: enough that a batch's own costs vanish, and few enough to
 * stay near the processor. */
constexpr int64_t BATCH_ROWS = 16384;

/* An object in S3 whose start has been fetched. */
struct opened_object {
    std::shared_ptr<remote_file> bytes; /* They fail once the object is replaced. */
    uint64_t version;                   /* A hash of its ETag, which is never 0. */
};

/* An object that is being opened before its turn. */
struct expected_object {
    std::string url;                     /* It begins with s3://. */
    int64_t bytes;                       /* The memory that its start takes. */
    arrow::Future<opened_object> opened; /* A failure waits there until its turn. */
};

/* Numbered tasks, each of which is run by whichever thread takes it first. */
class task_list
{
  public:
    /* `run` does not throw. */
    task_list(size_t count, std::function<void(size_t)> run);

    /* Whether some have not been taken. */
    bool has_work() const;
    /* Takes and runs tasks until none is left. */
    void work();
    /* The same, and then waits for those that other threads have taken. */
    void finish();
    /* Drops those that are left, and waits for the others. */
    void cancel();

  private:
    size_t count_;
    std::function<void(size_t)> run_;
    std::atomic<size_t> next_ = 0; /* The first that has not been taken. */
    std::latch unfinished_;
};

/* What a table is read from. */
struct table_source {
    lake_session *session = nullptr; /* It outlives the table. */
    bytes_ptr bytes;                 /* The whole file. */
    remote_file *remote = nullptr;   /* The same, if it is in S3. */

    /* Where the table's buffers come from. */
    arrow::MemoryPool *memory() const;
};

} // namespace lake

/* The caller's threads decode. Those that fetch are its own, since Arrow's shared ones may be a
 * Python program's too. They start when they are first needed, and end before `memory` does. */
struct lake_session {
    int64_t memory_bytes;                      /* The most that `memory` gives out at once. */
    std::shared_ptr<arrow::MemoryPool> memory; /* For everything that is fetched or decoded. */
    std::shared_ptr<arrow::internal::ThreadPool> fetchers; /* They wait for answers from S3. */
    std::deque<lake::expected_object> expected;            /* In the order of their turns. */
    std::mutex lock;                                       /* Guards `decoding`. */
    std::shared_ptr<lake::task_list> decoding; /* The columns of a stream's next batch, or null. */

    /* How much may be fetched ahead within one object, and again of the objects that follow. */
    int64_t ahead_bytes() const
    {
        return std::min<int64_t>(memory_bytes / 8, 64 << 20);
    }
};

struct lake_object {
    std::shared_ptr<lake::remote_file> bytes;         /* They fail once the object is replaced. */
    std::string url;                                  /* For messages. */
    std::shared_ptr<lake::fetch_plan> rest = nullptr; /* Set once it is read as text. */
};

/* One class for each format derives from this. */
struct lake_table : lake::table_source {
    virtual ~lake_table() = default;
    virtual arrow::Result<lake::stream_ptr> read_part(int part,
                                                      const std::vector<int> &columns) = 0;

    std::string name;                      /* For messages. */
    std::shared_ptr<arrow::Schema> schema; /* Of all the columns. */
    lake_shape shape = {};                 /* As the footer has it. */
};

namespace lake
{

inline arrow::MemoryPool *table_source::memory() const
{
    return session->memory.get();
}

/* A table of one format's class, with only its source set. */
template <class format> std::unique_ptr<format> make_table(const table_source &source)
{
    auto table = std::make_unique<format>();
    static_cast<table_source &>(*table) = source;
    return table;
}

/* The failure to fit in a session's memory. */
arrow::Status memory_failure();

/* Runs `work`, and turns an exception into a status. */
arrow::Status without_exceptions(const std::function<arrow::Status()> &work);

/* Runs `work`, which gives an arrow::Result and may throw, on one of `threads`. */
template <class function> auto in_background(arrow::internal::ThreadPool &threads, function work)
{
    return arrow::DeferNotOk(threads.Submit([work = std::move(work)]() -> decltype(work()) {
        typename decltype(work())::ValueType value;
        ARROW_RETURN_NOT_OK(without_exceptions([&] { return work().Value(&value); }));
        return value;
    }));
}

/* Marks a status as a failure to fetch bytes. Arrow gives damage in a file the same code. */
arrow::Status transport_failure(const std::string &cause);

/* Runs `work`, and turns its failure or exception into `kind`, with `action` before the cause. */
muster_status guard(muster_error *error, muster_status kind, const std::string &action,
                    const std::function<arrow::Status()> &work);

/* A stream whose batches `next` makes. It gives nullptr after the last, and may throw. */
stream_ptr make_stream(std::shared_ptr<arrow::Schema> schema,
                       std::function<arrow::Result<batch_ptr>()> next);

/* session.cc */
bool can_decode_ahead(lake_session *session);
void decode_ahead(lake_session *session);
muster_status open_session(uint64_t memory_bytes, lake_session **out, muster_error *error);

/* One column of one row group of Parquet. */
struct column_stream {
    type_ptr type;                                             /* Of the arrays. */
    std::function<arrow::Result<data_ptr>(int64_t rows)> next; /* For up to BATCH_ROWS rows. */
};

/* parquet_pages.cc. Where the file has one column of a row group. */
arrow::io::ReadRange range_of(const parquet::ColumnChunkMetaData &chunk);

/* The pages of such a column. Nothing is read yet. */
std::unique_ptr<parquet::PageReader> open_pages(const table_source &source,
                                                const parquet::FileMetaData &footer,
                                                const parquet::ReaderProperties &settings,
                                                parquet::RowGroupReader &group, int leaf);

/* spread.cc. Moves the first `present` indices to the rows whose level is 1, in their order, and
 * gives `null` to the rows whose level is 0. */
void spread_indices(int32_t *indices, int64_t present, const int16_t *levels, int64_t rows,
                    int32_t null);

/* parquet_column.cc. The stream has no type if the column is not of a sort that is read so. */
column_stream open_as_dictionary(const parquet::RowGroupMetaData &group, int leaf,
                                 std::unique_ptr<parquet::PageReader> pages, type_ptr type,
                                 arrow::MemoryPool *memory);

/* parquet_table.cc */
table_result open_parquet(const table_source &source);

/* tables.cc */
muster_status open_table(const lake_file *file, lake_table **out, ArrowSchema *schema,
                         lake_shape *shape, muster_error *error);
muster_status read_part(lake_table *table, size_t part, const uint32_t *columns, size_t count,
                        ArrowArrayStream *out, muster_error *error);

/* s3.cc */
muster_status start_s3(const char *certificates, muster_error *error);
muster_status list(const char *url, lake_depth depth, lake_visitor visitor, muster_error *error);
bool expect_object(lake_session *session, const char *url, uint64_t size);
muster_status open_object(lake_session *session, const char *url, uint64_t *version,
                          lake_object **out, muster_error *error);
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
