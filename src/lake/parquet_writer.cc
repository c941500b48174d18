/* Writes rows of text and floats as Parquet. Row groups end by the rows alone, so the file's bytes
 * do not depend on how many rows each call brings. */
#include "lake/internal.hh"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/table.h>
#include <arrow/table_builder.h>
#include <parquet/arrow/writer.h>

#include <cerrno>
#include <cstring>
#include <unistd.h>

namespace
{

constexpr size_t GROUP_BYTES = 16 << 20;

/* Arrow's own stream seeks, which a pipe cannot. This one can also be cut off, because Parquet's
 * writer adds a footer when it is destroyed, which would make a failed file look whole. */
struct descriptor_stream : arrow::io::OutputStream {
    int descriptor = -1;
    int64_t written = 0;

    using OutputStream::Write;

    arrow::Status Write(const void *data, int64_t size) override
    {
        for (int64_t done = 0; done < size && descriptor >= 0;) {
            const ssize_t count =
                write(descriptor, static_cast<const char *>(data) + done, size - done);
            if (count < 0 && errno != EINTR) {
                return arrow::Status::IOError(std::strerror(errno));
            }
            done += count > 0 ? count : 0;
        }
        written += size;
        return arrow::Status::OK();
    }

    arrow::Result<int64_t> Tell() const override
    {
        return written;
    }

    arrow::Status Close() override
    {
        descriptor = -1;
        return arrow::Status::OK();
    }

    bool closed() const override
    {
        return descriptor < 0;
    }
};

} // namespace

struct lake_writer {
    std::string action; /* How a message begins. */
    std::shared_ptr<descriptor_stream> stream = std::make_shared<descriptor_stream>();
    std::unique_ptr<parquet::arrow::FileWriter> file;
    std::unique_ptr<arrow::RecordBatchBuilder> group; /* The rows that are not yet written. */
    size_t group_bytes = 0;

    arrow::Status add_cell(int column, std::string_view cell) const
    {
        if (cell.empty()) {
            return group->GetField(column)->AppendNull();
        }
        if (group->schema()->field(column)->type()->id() == arrow::Type::STRING) {
            return group->GetFieldAs<arrow::StringBuilder>(column)->Append(cell);
        }
        float value = 0;
        std::memcpy(&value, cell.data(), sizeof value);
        return group->GetFieldAs<arrow::FloatBuilder>(column)->Append(value);
    }

    arrow::Status write_group()
    {
        group_bytes = 0;
        ARROW_ASSIGN_OR_RAISE(const auto batch, group->Flush());
        ARROW_ASSIGN_OR_RAISE(const auto table, arrow::Table::FromRecordBatches({batch}));
        return file->WriteTable(*table);
    }
};

namespace lake
{

muster_status open_writer(const char *name, int descriptor, const lake_column *columns,
                          size_t count, lake_writer **out, muster_error *error)
{
    const std::string action = std::string("cannot write ") + name;
    return guard(error, MUSTER_IO, action, [&] {
        arrow::FieldVector fields;
        for (size_t i = 0; i < count; i++) {
            fields.push_back(arrow::field(columns[i].name,
                                          columns[i].is_float ? arrow::float32() : arrow::utf8()));
        }
        const auto schema = arrow::schema(std::move(fields));
        const auto properties =
            parquet::WriterProperties::Builder().compression(arrow::Compression::SNAPPY)->build();
        arrow::MemoryPool *pool = arrow::default_memory_pool();
        auto writer = std::make_unique<lake_writer>();
        writer->action = action;
        writer->stream->descriptor = descriptor;
        ARROW_ASSIGN_OR_RAISE(writer->group, arrow::RecordBatchBuilder::Make(schema, pool));
        ARROW_ASSIGN_OR_RAISE(writer->file, parquet::arrow::FileWriter::Open(
                                                *schema, pool, writer->stream, properties));
        *out = writer.release();
        return arrow::Status::OK();
    });
}

muster_status write_rows(lake_writer *writer, const char *cells, size_t size, muster_error *error)
{
    return guard(error, MUSTER_IO, writer->action, [&] {
        for (const char *end = cells + size; cells < end;) {
            for (int column = 0; column < writer->group->num_fields(); column++) {
                uint32_t length = 0;
                std::memcpy(&length, cells, sizeof length);
                ARROW_RETURN_NOT_OK(writer->add_cell(column, {cells + sizeof length, length}));
                cells += sizeof length + length;
                writer->group_bytes += sizeof length + length;
            }
            if (writer->group_bytes >= GROUP_BYTES) {
                ARROW_RETURN_NOT_OK(writer->write_group());
            }
        }
        return arrow::Status::OK();
    });
}

muster_status finish_writer(lake_writer *writer, muster_error *error)
{
    return guard(error, MUSTER_IO, writer->action, [&] {
        if (writer->group_bytes > 0) {
            ARROW_RETURN_NOT_OK(writer->write_group());
        }
        return writer->file->Close();
    });
}

void close_writer(lake_writer *writer)
{
    if (writer != nullptr) {
        (void)writer->stream->Close();
    }
    delete writer;
}

} // namespace lake
