/* A Parquet file's row groups as streams. Each column is decoded by itself, a page at a time, so
 * memory depends on neither the file's size nor a row group's. */
#include "lake/internal.hh"

#include <arrow/array/data.h>
#include <arrow/type.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_reader.h>
#include <parquet/exception.h>

#include <algorithm>

namespace lake
{
namespace
{

constexpr int64_t MOST_BATCH_BYTES = 8 << 20;
constexpr int64_t BATCHES_IN_MEMORY = 32;  /* A batch is at most this share of the memory. */
constexpr int64_t BUFFER_BYTES = 32 << 10; /* For each column. */

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the schema, which Arrow has already walked */
void add_leaves(const parquet::arrow::SchemaField &field, std::vector<int> &leaves)
{
    if (field.is_leaf()) {
        leaves.push_back(field.column_index);
    }
    for (const auto &child : field.children) {
        add_leaves(child, leaves);
    }
}

/* Gives the batches of one row group. While the caller works on one, the columns of the next are
 * the session's tasks, for any of the caller's threads to decode ahead. */
class group_reader
{
  public:
    group_reader(std::shared_ptr<arrow::Schema> schema, std::vector<column_stream> columns,
                 lake_session &session, int64_t batch_rows, int64_t rows)
        : schema_(std::move(schema)), columns_(std::move(columns)), session_(session),
          batch_rows_(batch_rows), rows_left_(rows), arrays_(columns_.size())
    {
        begin_batch();
    }

    ~group_reader()
    {
        tasks_->cancel();
    }

    arrow::Result<batch_ptr> next()
    {
        if (rows_ <= 0) {
            return nullptr;
        }
        tasks_->finish();
        std::vector<data_ptr> arrays;
        for (size_t i = 0; i < arrays_.size(); i++) {
            const arrow::Status status = arrays_[i].status();
            if (!status.ok()) {
                return status.WithMessage("column \"", schema_->field(static_cast<int>(i))->name(),
                                          "\": ", status.message());
            }
            arrays.push_back(arrays_[i].MoveValueUnsafe());
        }
        auto batch = arrow::RecordBatch::Make(schema_, rows_, std::move(arrays));
        begin_batch();
        return batch;
    }

  private:
    void begin_batch()
    {
        rows_ = std::min(batch_rows_, rows_left_);
        rows_left_ -= rows_;
        tasks_ = std::make_shared<task_list>(rows_ > 0 ? columns_.size() : 0,
                                             [this](size_t index) { decode(index); });
        const std::lock_guard held(session_.lock);
        session_.decoding = tasks_;
    }

    arrow::Status decode_column(size_t index, data_ptr *out) const
    {
        BEGIN_PARQUET_CATCH_EXCEPTIONS
        ARROW_ASSIGN_OR_RAISE(*out, columns_[index].next(rows_));
        END_PARQUET_CATCH_EXCEPTIONS
        return *out != nullptr && (*out)->length == rows_
                   ? arrow::Status::OK()
                   : arrow::Status::Invalid("it has not as many values as there are rows");
    }

    void decode(size_t index)
    {
        data_ptr array;
        const auto status = without_exceptions([&] { return decode_column(index, &array); });
        arrays_[index] = status.ok() ? arrow::Result(std::move(array)) : status;
    }

    std::shared_ptr<arrow::Schema> schema_;
    std::vector<column_stream> columns_;
    lake_session &session_;
    int64_t batch_rows_;
    int64_t rows_left_; /* After the batch that is being decoded. */

    int64_t rows_ = 0;                            /* In that batch. */
    std::vector<arrow::Result<data_ptr>> arrays_; /* Its columns. */
    std::shared_ptr<task_list> tasks_;            /* One for each of those. */
};

struct parquet_table : lake_table {
    std::shared_ptr<parquet::arrow::FileReader> file; /* That of the latest stream. */
    parquet::ReaderProperties settings;               /* Those that it was opened with. */

    /* Replaces `file`, and reads the footer only the first time. Arrow has one size of batch for
     * all the streams of a reader, so a stream that needs another size needs another reader. */
    arrow::Status open_file(int64_t batch_rows)
    {
        parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
        arrays.set_batch_size(batch_rows);
        arrays.set_pre_buffer(false);
        arrays.set_arrow_extensions_enabled(true); /* Or a UUID would be bare bytes. */
        /* In nanoseconds, a time after the year 2262 would wrap around. */
        arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
        parquet::arrow::FileReaderBuilder builder;
        ARROW_RETURN_NOT_OK(builder.Open(
            bytes, settings, file != nullptr ? file->parquet_reader()->metadata() : nullptr));
        ARROW_ASSIGN_OR_RAISE(file, builder.memory_pool(memory())->properties(arrays)->Build());
        return arrow::Status::OK();
    }

    std::vector<int> leaves_of(int column) const
    {
        std::vector<int> leaves;
        add_leaves(file->manifest().schema_fields[column], leaves);
        return leaves;
    }

    /* Where the file has those columns of a row group. */
    std::vector<arrow::io::ReadRange> ranges_of(const parquet::RowGroupMetaData &group,
                                                const std::vector<int> &columns) const
    {
        std::vector<arrow::io::ReadRange> ranges;
        for (const int column : columns) {
            for (const int leaf : leaves_of(column)) {
                ranges.push_back(range_of(*group.ColumnChunk(leaf)));
            }
        }
        return ranges;
    }

    arrow::Result<column_stream> open_column(int part, int column) const
    {
        const parquet::arrow::SchemaField &field = file->manifest().schema_fields[column];
        if (field.is_leaf()) {
            parquet::ParquetFileReader &whole = *file->parquet_reader();
            const auto group = whole.RowGroup(part);
            const int leaf = field.column_index;
            auto kept =
                open_as_dictionary(*group->metadata(), leaf,
                                   open_pages(*this, *whole.metadata(), settings, *group, leaf),
                                   field.field->type(), memory());
            if (kept.type != nullptr) {
                return kept;
            }
        }
        ARROW_ASSIGN_OR_RAISE(const stream_ptr reader,
                              file->GetRecordBatchReader({part}, leaves_of(column)));
        if (reader->schema()->num_fields() != 1) {
            return arrow::Status::Invalid("column \"", field.field->name(), "\" has no values");
        }
        const auto next = [owner = file, reader](int64_t) -> arrow::Result<data_ptr> {
            ARROW_ASSIGN_OR_RAISE(const auto batch, reader->Next());
            return batch != nullptr ? batch->column_data(0) : nullptr;
        };
        return column_stream{.type = reader->schema()->field(0)->type(), .next = next};
    }

    arrow::Result<stream_ptr> read_part(int part, const std::vector<int> &columns) override
    {
        const auto group = file->parquet_reader()->metadata()->RowGroup(part);
        const auto plan = remote != nullptr ? remote->expect(ranges_of(*group, columns)) : nullptr;
        /* A value that takes a few bits in the file takes up to 8 bytes in an array. */
        const int64_t row_bytes =
            std::max(group->total_byte_size() / std::max<int64_t>(group->num_rows(), 1),
                     8 * std::ssize(columns));
        const int64_t batch_bytes =
            std::min(MOST_BATCH_BYTES, session->memory_bytes / BATCHES_IN_MEMORY);
        const int64_t batch_rows = std::clamp<int64_t>(batch_bytes / row_bytes, 1, BATCH_ROWS);
        if (batch_rows != file->properties().batch_size()) {
            ARROW_RETURN_NOT_OK(open_file(batch_rows));
        }
        arrow::FieldVector fields;
        std::vector<column_stream> opened;
        for (const int column : columns) {
            ARROW_ASSIGN_OR_RAISE(opened.emplace_back(), open_column(part, column));
            fields.push_back(schema->field(column)->WithType(opened.back().type));
        }
        const auto chosen = arrow::schema(std::move(fields));
        const auto reader = std::make_shared<group_reader>(chosen, std::move(opened), *session,
                                                           batch_rows, group->num_rows());
        return make_stream(chosen, [plan, reader] { return reader->next(); });
    }
};

} // namespace

table_result open_parquet(const table_source &source)
{
    auto table = make_table<parquet_table>(source);
    parquet::ReaderProperties pages(table->memory());
    pages.enable_buffered_stream();
    pages.set_buffer_size(BUFFER_BYTES);
    pages.set_page_checksum_verification(true);
    table->settings = pages;
    ARROW_RETURN_NOT_OK(table->open_file(BATCH_ROWS));
    ARROW_RETURN_NOT_OK(table->file->GetSchema(&table->schema));
    const auto footer = table->file->parquet_reader()->metadata();
    table->shape = {.parts = static_cast<size_t>(footer->num_row_groups()),
                    .rows = static_cast<uint64_t>(footer->num_rows()),
                    .has_rows = footer->num_rows() > 0};
    return table;
}

} // namespace lake
