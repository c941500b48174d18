/* Opens a columnar file, and hands its parts over as streams. ORC and Arrow IPC need little more
 * than Arrow's own readers, and are here too. */
#include "lake/internal.hh"

#include <arrow/adapters/orc/adapter.h>
#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/type.h>

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <utility>

namespace lake
{
namespace
{

constexpr int64_t ORC_BATCH_ROWS = 8192;

struct orc_table : lake_table {
    /* A reader has one position, and two streams may be open at once, so each has its own. */
    arrow::Result<stream_ptr> read_part(int part, const std::vector<int> &columns) override
    {
        ARROW_ASSIGN_OR_RAISE(const std::shared_ptr reader, open_reader());
        const auto place = reader->GetStripeInformation(part);
        const auto plan =
            remote != nullptr ? remote->expect_parts({place.offset, place.length}) : nullptr;
        ARROW_RETURN_NOT_OK(reader->Seek(place.first_row_id));
        ARROW_ASSIGN_OR_RAISE(const auto stripe, reader->NextStripeReader(ORC_BATCH_ROWS, columns));
        if (stripe == nullptr) {
            return arrow::Status::Invalid("stripe ", part, " is missing");
        }
        return make_stream(stripe->schema(), [plan, reader, stripe] { return stripe->Next(); });
    }

    arrow::Result<std::unique_ptr<arrow::adapters::orc::ORCFileReader>> open_reader() const
    {
        return arrow::adapters::orc::ORCFileReader::Open(bytes, memory());
    }
};

table_result open_orc(const table_source &source)
{
    auto table = make_table<orc_table>(source);
    ARROW_ASSIGN_OR_RAISE(const auto reader, table->open_reader());
    ARROW_ASSIGN_OR_RAISE(table->schema, reader->ReadSchema());
    table->shape = {.parts = static_cast<size_t>(reader->NumberOfStripes()),
                    .rows = static_cast<uint64_t>(reader->NumberOfRows()),
                    .has_rows = reader->NumberOfRows() > 0};
    return table;
}

arrow::ipc::IpcReadOptions ipc_options(const std::vector<int> &columns, arrow::MemoryPool *memory)
{
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.memory_pool = memory;
    options.use_threads = false;
    options.included_fields = columns;
    return options;
}

/* IPC holds arrays as they lie in memory, so nothing else checks their offsets. */
arrow::Result<batch_ptr> validated(arrow::Result<batch_ptr> batch)
{
    if (batch.ok() && *batch != nullptr) {
        ARROW_RETURN_NOT_OK((*batch)->ValidateFull());
    }
    return batch;
}

struct ipc_file_table : lake_table {
    std::vector<int> chosen; /* The columns of `reader`, which keeps their dictionaries. */
    std::shared_ptr<arrow::ipc::RecordBatchFileReader> reader;

    arrow::Status choose(const std::vector<int> &columns)
    {
        chosen = columns;
        return arrow::ipc::RecordBatchFileReader::Open(bytes, ipc_options(columns, memory()))
            .Value(&reader);
    }

    arrow::Result<stream_ptr> read_part(int part, const std::vector<int> &columns) override
    {
        if (columns != chosen) {
            ARROW_RETURN_NOT_OK(choose(columns));
        }
        ARROW_ASSIGN_OR_RAISE(auto batch, validated(reader->ReadRecordBatch(part)));
        return make_stream(batch->schema(), [batch]() mutable { return std::exchange(batch, {}); });
    }
};

table_result open_ipc_file(const table_source &source)
{
    auto table = make_table<ipc_file_table>(source);
    ARROW_RETURN_NOT_OK(table->choose({}));
    table->schema = table->reader->schema();
    const int batches = table->reader->num_record_batches();
    table->shape = {.parts = static_cast<size_t>(batches), .rows = 0, .has_rows = batches > 0};
    return table;
}

/* It can only be read from its start, so all of it is one part. */
struct ipc_stream_table : lake_table {
    arrow::Result<stream_ptr> read_part(int, const std::vector<int> &columns) override
    {
        ARROW_ASSIGN_OR_RAISE(const int64_t size, bytes->GetSize());
        const auto plan =
            remote != nullptr && !columns.empty() ? remote->expect({{0, size}}) : nullptr;
        ARROW_ASSIGN_OR_RAISE(const auto all,
                              arrow::io::RandomAccessFile::GetStream(bytes, 0, size));
        ARROW_ASSIGN_OR_RAISE(const auto reader, arrow::ipc::RecordBatchStreamReader::Open(
                                                     all, ipc_options(columns, memory())));
        return make_stream(reader->schema(), [plan, reader] { return validated(reader->Next()); });
    }
};

table_result open_ipc_stream(const table_source &source)
{
    auto table = make_table<ipc_stream_table>(source);
    ARROW_ASSIGN_OR_RAISE(const auto all, table->read_part(0, {}));
    table->schema = all->schema();
    table->shape = {.parts = 1, .rows = 0, .has_rows = true};
    return table;
}

arrow::Result<table_source> open_source(const lake_file &file)
{
    if (file.object != nullptr) {
        const auto &remote = file.object->bytes;
        return table_source{.session = file.session, .bytes = remote, .remote = remote.get()};
    }
    const int descriptor = fcntl(file.descriptor, F_DUPFD_CLOEXEC, 0);
    if (descriptor < 0) {
        return arrow::Status::IOError(std::strerror(errno));
    }
    ARROW_ASSIGN_OR_RAISE(const auto local,
                          arrow::io::ReadableFile::Open(descriptor, file.session->memory.get()));
    return table_source{.session = file.session, .bytes = local};
}

/* In the order of lake_format, from LAKE_PARQUET on. */
constexpr struct {
    const char *name;
    table_result (*open)(const table_source &);
} FORMATS[] = {{"Parquet", open_parquet},
               {"ORC", open_orc},
               {"Arrow IPC", open_ipc_file},
               {"an Arrow IPC stream", open_ipc_stream}};

} // namespace

muster_status open_table(const lake_file *file, lake_table **out, ArrowSchema *schema,
                         lake_shape *shape, muster_error *error)
{
    const auto &format = FORMATS[file->format - LAKE_PARQUET];
    const std::string name = file->name;
    return guard(error, MUSTER_INVALID, "cannot read " + name + " as " + format.name, [&] {
        ARROW_ASSIGN_OR_RAISE(const auto source, open_source(*file));
        ARROW_ASSIGN_OR_RAISE(auto table, format.open(source));
        ARROW_RETURN_NOT_OK(arrow::ExportSchema(*table->schema, schema));
        table->name = name;
        *shape = table->shape;
        *out = table.release();
        return arrow::Status::OK();
    });
}

muster_status read_part(lake_table *table, size_t part, const uint32_t *columns, size_t count,
                        ArrowArrayStream *out, muster_error *error)
{
    return guard(error, MUSTER_INVALID, "cannot read " + table->name, [&] {
        const std::vector<int> chosen(columns, columns + count);
        ARROW_ASSIGN_OR_RAISE(auto stream, table->read_part(static_cast<int>(part), chosen));
        return arrow::ExportRecordBatchReader(std::move(stream), out);
    });
}

} // namespace lake
