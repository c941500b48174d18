/* A Parquet file's row groups as streams. Each column is decoded by itself, a few pages at a time,
 * so memory depends on neither the file's size nor a row group's. A column that is stored with a
 * dictionary stays one, which lets the encoder find each value's key once. */
#include "lake/internal.hh"

#include <arrow/array/array_base.h>
#include <arrow/array/builder_binary.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/util/bitmap_generate.h>
#include <arrow/util/parallel.h>
#include <arrow/util/thread_pool.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_reader.h>
#include <parquet/exception.h>

#include <algorithm>
#include <cstring>

namespace lake
{
namespace
{

constexpr int64_t BATCH_BYTES = 8 << 20;
constexpr int64_t LOCAL_BUFFER_BYTES = 64 << 10; /* For each column. */
constexpr int64_t REMOTE_BUFFER_BYTES = 4 << 20; /* Likewise. Each refill is a request. */

using data_ptr = std::shared_ptr<arrow::ArrayData>;
using type_ptr = std::shared_ptr<arrow::DataType>;

/* One column of one row group. */
struct column_stream {
    type_ptr type;
    std::function<arrow::Result<data_ptr>(int64_t rows)> next;
};

arrow::Result<data_ptr> copy_values(const type_ptr &, const parquet::ByteArray *values, int count)
{
    arrow::StringBuilder builder;
    for (int i = 0; i < count; i++) {
        ARROW_RETURN_NOT_OK(builder.Append(values[i].ptr, static_cast<int32_t>(values[i].len)));
    }
    ARROW_ASSIGN_OR_RAISE(const auto array, builder.Finish());
    return array->data();
}

template <class number>
arrow::Result<data_ptr> copy_values(const type_ptr &type, const number *values, int count)
{
    auto buffer = arrow::Buffer::FromVector(std::vector<number>(values, values + count));
    return arrow::ArrayData::Make(type, count, {nullptr, std::move(buffer)}, 0);
}

/* Gives the indices as the file has them. Arrow's own reader would look each value up, or hash the
 * dictionary again and copy it for each batch. */
template <class physical> struct dictionary_reader {
    std::shared_ptr<parquet::ColumnReader> column;
    type_ptr value_type;
    data_ptr values = nullptr;
    std::vector<int16_t> levels = {};

    /* Sets *present to the count of indices. Nulls have none. */
    arrow::Status read(int64_t rows, int32_t *indices, int64_t *present)
    {
        auto &reader = static_cast<parquet::TypedColumnReader<physical> &>(*column);
        levels.resize(rows);
        for (int64_t done = 0; done < rows;) {
            const typename physical::c_type *stored = nullptr;
            int32_t size = 0;
            int64_t added = 0;
            const int64_t count = reader.ReadBatchWithDictionary(
                rows - done, &levels[done], nullptr, indices + *present, &added, &stored, &size);
            if (count == 0) {
                return arrow::Status::Invalid("it has too few values");
            }
            if (values == nullptr) {
                ARROW_ASSIGN_OR_RAISE(values, copy_values(value_type, stored, size));
            }
            done += count;
            *present += added;
        }
        return arrow::Status::OK();
    }

    arrow::Result<data_ptr> operator()(int64_t rows)
    {
        ARROW_ASSIGN_OR_RAISE(const std::shared_ptr buffer, arrow::AllocateBuffer(rows * 4));
        auto *indices = buffer->template mutable_data_as<int32_t>();
        int64_t present = 0;
        ARROW_RETURN_NOT_OK(read(rows, indices, &present));
        std::shared_ptr<arrow::Buffer> validity;
        if (present < rows) {
            if (std::count(levels.begin(), levels.end(), 1) != present) {
                return arrow::Status::Invalid("its nulls and its values do not add up");
            }
            ARROW_ASSIGN_OR_RAISE(validity, arrow::AllocateEmptyBitmap(rows));
            const int16_t *level = levels.data();
            arrow::internal::GenerateBitsUnrolled(validity->mutable_data(), 0, rows,
                                                  [&] { return *level++ == 1; });
            for (int64_t row = rows - 1, from = present - 1; from >= 0; row--) {
                indices[row] = indices[from];
                from -= levels[row] == 1;
            }
        }
        auto out = arrow::ArrayData::Make(arrow::dictionary(arrow::int32(), value_type), rows,
                                          {validity, buffer}, rows - present);
        out->dictionary = values;
        return out;
    }
};

template <class physical>
column_stream keep_dictionary(std::shared_ptr<parquet::ColumnReader> column, const type_ptr &type)
{
    if (column->type() != physical::type_num) {
        return {};
    }
    return {arrow::dictionary(arrow::int32(), type),
            dictionary_reader<physical>{std::move(column), type}};
}

/* Has no type unless every page uses the dictionary, and its values need no conversion. */
column_stream open_dictionary(parquet::RowGroupReader &group, int leaf, type_ptr type)
{
    auto column = group.ColumnWithExposeEncoding(leaf, parquet::ExposedEncoding::DICTIONARY);
    if (column->GetExposedEncoding() != parquet::ExposedEncoding::DICTIONARY ||
        column->descr()->max_repetition_level() > 0) {
        return {};
    }
    if (type->id() == arrow::Type::DICTIONARY) {
        type = static_cast<const arrow::DictionaryType &>(*type).value_type();
    }
    switch (type->id()) {
    case arrow::Type::STRING:
    case arrow::Type::LARGE_STRING:
    case arrow::Type::STRING_VIEW:
        return keep_dictionary<parquet::ByteArrayType>(column, arrow::utf8());
    case arrow::Type::INT32:
    case arrow::Type::DATE32:
        return keep_dictionary<parquet::Int32Type>(column, type);
    case arrow::Type::INT64:
        return keep_dictionary<parquet::Int64Type>(column, type);
    case arrow::Type::FLOAT:
        return keep_dictionary<parquet::FloatType>(column, type);
    case arrow::Type::DOUBLE:
        return keep_dictionary<parquet::DoubleType>(column, type);
    default:
        return {};
    }
}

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

/* The open columns of one row group. Each call gives its next batch. */
struct group_reader {
    std::shared_ptr<arrow::Schema> schema;
    std::vector<column_stream> columns;
    arrow::internal::ThreadPool *threads; /* Or nullptr. */
    int64_t batch_rows;
    int64_t rows_left;

    arrow::Status read_column(int index, int64_t rows, data_ptr &out) const
    {
        BEGIN_PARQUET_CATCH_EXCEPTIONS
        ARROW_ASSIGN_OR_RAISE(out, columns[index].next(rows));
        END_PARQUET_CATCH_EXCEPTIONS
        return out != nullptr && out->length == rows
                   ? arrow::Status::OK()
                   : arrow::Status::Invalid("it has not as many values as there are rows");
    }

    arrow::Result<batch_ptr> operator()()
    {
        const int64_t rows = std::min(batch_rows, rows_left);
        if (rows <= 0) {
            return nullptr;
        }
        rows_left -= rows;
        std::vector<data_ptr> arrays(columns.size());
        const auto task = [&](int index) {
            const arrow::Status status = read_column(index, rows, arrays[index]);
            return status.ok() ? status
                               : status.WithMessage("column \"", schema->field(index)->name(),
                                                    "\": ", status.message());
        };
        ARROW_RETURN_NOT_OK(arrow::internal::OptionalParallelFor(
            threads != nullptr, static_cast<int>(columns.size()), task, threads));
        return arrow::RecordBatch::Make(schema, rows, std::move(arrays));
    }
};

struct parquet_table : lake_table {
    std::unique_ptr<parquet::arrow::FileReader> file;
    /* Its own, since Arrow's shared pool ignores --threads and may be a Python program's too. */
    std::shared_ptr<arrow::internal::ThreadPool> threads;

    arrow::Result<column_stream> open_column(int part, int column) const
    {
        const parquet::arrow::SchemaField &field = file->manifest().schema_fields[column];
        if (field.is_leaf()) {
            auto kept = open_dictionary(*file->parquet_reader()->RowGroup(part), field.column_index,
                                        field.field->type());
            if (kept.type != nullptr) {
                return kept;
            }
        }
        std::vector<int> leaves;
        add_leaves(field, leaves);
        ARROW_ASSIGN_OR_RAISE(const stream_ptr reader, file->GetRecordBatchReader({part}, leaves));
        if (reader->schema()->num_fields() != 1) {
            return arrow::Status::Invalid("column \"", field.field->name(), "\" has no values");
        }
        const auto next = [reader](int64_t) -> arrow::Result<data_ptr> {
            ARROW_ASSIGN_OR_RAISE(const auto batch, reader->Next());
            return batch != nullptr ? batch->column_data(0) : nullptr;
        };
        return column_stream{reader->schema()->field(0)->type(), next};
    }

    arrow::Result<stream_ptr> read_part(int part, const std::vector<int> &columns) override
    {
        const auto group = file->parquet_reader()->metadata()->RowGroup(part);
        const int64_t row_bytes =
            group->total_byte_size() / std::max<int64_t>(group->num_rows(), 1);
        group_reader reader = {.schema = nullptr,
                               .columns = {},
                               .threads = threads.get(),
                               .batch_rows = std::clamp<int64_t>(
                                   BATCH_BYTES / std::max<int64_t>(row_bytes, 1), 1, BATCH_ROWS),
                               .rows_left = group->num_rows()};
        file->set_batch_size(reader.batch_rows);
        arrow::FieldVector fields;
        for (const int column : columns) {
            ARROW_ASSIGN_OR_RAISE(auto opened, open_column(part, column));
            fields.push_back(schema->field(column)->WithType(opened.type));
            reader.columns.push_back(std::move(opened));
        }
        const auto chosen = reader.schema = arrow::schema(std::move(fields));
        return make_stream(chosen, std::move(reader));
    }
};

} // namespace

arrow::Result<std::unique_ptr<lake_table>> open_parquet(const bytes_ptr &bytes,
                                                        const lake_file &file)
{
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_buffer_size(file.object != nullptr ? REMOTE_BUFFER_BYTES : LOCAL_BUFFER_BYTES);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
    arrays.set_pre_buffer(false);
    /* In nanoseconds, a time after the year 2262 would wrap around. */
    arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);

    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(bytes, pages));
    auto table = std::make_unique<parquet_table>();
    ARROW_ASSIGN_OR_RAISE(table->file, builder.properties(arrays)->Build());
    ARROW_RETURN_NOT_OK(table->file->GetSchema(&table->schema));
    const auto footer = table->file->parquet_reader()->metadata();
    table->shape = {.parts = static_cast<size_t>(footer->num_row_groups()),
                    .has_rows = footer->num_rows() > 0};
    if (file.threads > 1 && footer->num_rows() > BATCH_ROWS) {
        ARROW_ASSIGN_OR_RAISE(table->threads,
                              arrow::internal::ThreadPool::Make(static_cast<int>(file.threads)));
    }
    return table;
}

} // namespace lake
