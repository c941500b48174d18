/* A flat Parquet column of text or numbers as dictionary arrays, which lets the encoder find each
 * value's key once. Arrow's reader of arrays would look each value up, or hash the dictionary again
 * and copy it for each batch, so this takes the indices from its reader of columns.
 *
 * A writer stops using a dictionary that has grown too large. From there on, each batch has its own
 * values as its dictionary. A null is the index of a last entry that is null. */
#include "lake/internal.hh"

#include <arrow/array/data.h>
#include <arrow/buffer_builder.h>
#include <arrow/type.h>
#include <parquet/column_page.h>
#include <parquet/column_reader.h>
#include <parquet/encoding.h>
#include <parquet/exception.h>
#include <parquet/metadata.h>

#include <cstring>
#include <numeric>

namespace lake
{
namespace
{

constexpr int32_t VALUES_AT_ONCE = 1024; /* Their copies stay in the nearest cache. */
/* The null entry of text has so many bytes, which lets the caller read past the others' ends. */
constexpr int32_t NULL_TEXT_BYTES = 64;

/* Most ids are short enough for two moves, which cost less than a call. */
void copy_text(uint8_t *out, parquet::ByteArray text)
{
    if (text.len >= 8 && text.len <= 16) {
        std::memcpy(out, text.ptr, 8);
        std::memcpy(out + text.len - 8, text.ptr + text.len - 8, 8);
    } else {
        std::memcpy(out, text.ptr, text.len);
    }
}

/* Collects the entries of one dictionary. */
template <class value> class entry_builder
{
  public:
    static constexpr bool IS_TEXT = std::is_same_v<value, parquet::ByteArray>;

    explicit entry_builder(arrow::MemoryPool *memory)
        : memory_(memory), offsets_(memory), bytes_(memory)
    {
    }

    int32_t count() const
    {
        return count_;
    }

    /* Makes room for so many more entries, of so many bytes in all, and for the null. */
    arrow::Status reserve(int64_t count, int64_t bytes)
    {
        ARROW_RETURN_NOT_OK(offsets_.Reserve(IS_TEXT ? count + 2 : 0));
        return bytes_.Reserve(bytes + NULL_TEXT_BYTES);
    }

    arrow::Status append(const value *values, int32_t count)
    {
        int64_t size = IS_TEXT ? 0 : count * int64_t{sizeof *values};
        if constexpr (IS_TEXT) {
            for (int32_t i = 0; i < count; i++) {
                size += values[i].len;
            }
        }
        if (bytes_.length() + size > INT32_MAX - NULL_TEXT_BYTES) {
            return arrow::Status::Invalid("a few thousand of its values take more than 2 GB");
        }
        ARROW_RETURN_NOT_OK(reserve(count, size));
        if constexpr (IS_TEXT) {
            int32_t *starts = offsets_.mutable_data() + count_;
            uint8_t *text = bytes_.mutable_data();
            auto end = static_cast<int32_t>(bytes_.length());
            for (int32_t i = 0; i < count; i++) {
                const parquet::ByteArray next = values[i];
                starts[i] = end;
                copy_text(text + end, next);
                end += static_cast<int32_t>(next.len);
            }
            bytes_.UnsafeAdvance(size);
            offsets_.UnsafeAdvance(count);
        } else {
            bytes_.UnsafeAppend(values, size);
        }
        count_ += count;
        return arrow::Status::OK();
    }

    /* Appends entry number `index` of what finish() has given. */
    arrow::Status append_entry(const arrow::ArrayData &entries, int32_t index)
    {
        if (index < 0 || index >= entries.length - 1) {
            return arrow::Status::Invalid("index ", index, " is outside its dictionary");
        }
        if constexpr (IS_TEXT) {
            const int32_t *start = entries.GetValues<int32_t>(1) + index;
            const value text(start[1] - start[0], entries.GetValues<uint8_t>(2) + start[0]);
            return append(&text, 1);
        } else {
            return append(entries.GetValues<value>(1) + index, 1);
        }
    }

    /* Ends the entries with the null. */
    arrow::Result<data_ptr> finish(const type_ptr &type)
    {
        const int64_t length = count_ + int64_t{1};
        arrow::BufferVector buffers = {nullptr};
        ARROW_ASSIGN_OR_RAISE(buffers[0], arrow::AllocateEmptyBitmap(length, memory_));
        arrow::bit_util::SetBitsTo(buffers[0]->mutable_data(), 0, count_, true);
        if constexpr (IS_TEXT) {
            const auto end = static_cast<int32_t>(bytes_.length());
            ARROW_RETURN_NOT_OK(offsets_.Append(end));
            ARROW_RETURN_NOT_OK(offsets_.Append(end + NULL_TEXT_BYTES));
            ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(), offsets_.Finish(/*shrink_to_fit=*/false));
        }
        ARROW_RETURN_NOT_OK(bytes_.Advance(NULL_TEXT_BYTES));
        ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(), bytes_.Finish(/*shrink_to_fit=*/false));
        return arrow::ArrayData::Make(type, length, std::move(buffers), /*null_count=*/1);
    }

  private:
    arrow::MemoryPool *memory_;
    arrow::TypedBufferBuilder<int32_t> offsets_; /* Where each text begins. */
    arrow::BufferBuilder bytes_;
    int32_t count_ = 0;
};

/* Passes pages on to the reader of columns, and notes what that does not tell. It keeps the
 * dictionary for itself: the reader is asked only for indices, and would hold three copies. */
template <class physical> struct watched_pages : parquet::PageReader {
    using value = typename physical::c_type;

    std::unique_ptr<parquet::PageReader> pages;
    type_ptr value_type;
    arrow::MemoryPool *memory = nullptr;
    data_ptr stored = nullptr; /* The file's dictionary, once its page has passed. */
    bool has_indices = false;  /* The latest page of data holds indices, and not values. */

    arrow::Status store(const parquet::DictionaryPage &page)
    {
        const auto decoder = parquet::MakeTypedDecoder<physical>(parquet::Encoding::PLAIN);
        decoder->SetData(page.num_values(), page.data(), page.size());
        entry_builder<value> entries(memory);
        /* A text has 4 bytes of length before it. The count may be damaged. */
        const int32_t count = std::clamp(page.num_values(), 0, page.size() / 4);
        ARROW_RETURN_NOT_OK(entries.reserve(count, page.size() - entries.IS_TEXT * 4 * count));
        while (decoder->values_left() > 0) {
            value values[VALUES_AT_ONCE];
            ARROW_RETURN_NOT_OK(entries.append(values, decoder->Decode(values, VALUES_AT_ONCE)));
        }
        return entries.finish(value_type).Value(&stored);
    }

    std::shared_ptr<parquet::Page> NextPage() override
    {
        auto page = pages->NextPage();
        if (page != nullptr && page->type() == parquet::PageType::DICTIONARY_PAGE) {
            const auto &whole = static_cast<const parquet::DictionaryPage &>(*page);
            PARQUET_THROW_NOT_OK(store(whole));
            return std::make_shared<parquet::DictionaryPage>(std::make_shared<arrow::Buffer>(""), 0,
                                                             whole.encoding());
        }
        if (page != nullptr && (page->type() == parquet::PageType::DATA_PAGE ||
                                page->type() == parquet::PageType::DATA_PAGE_V2)) {
            const auto encoding = static_cast<const parquet::DataPage &>(*page).encoding();
            has_indices = encoding == parquet::Encoding::RLE_DICTIONARY ||
                          encoding == parquet::Encoding::PLAIN_DICTIONARY;
        }
        return page;
    }

    void set_max_page_header_size(uint32_t size) override
    {
        pages->set_max_page_header_size(size);
    }
};

/* The rows of one batch, as far as they have been read. */
template <class value> struct partial_batch {
    int32_t *indices;         /* One for each row that is not null. */
    int16_t *levels;          /* One for each row: 0 if it is null. */
    entry_builder<value> own; /* The first values, once any came from a page of values. */
    int64_t rows = 0;
    int64_t present = 0;     /* Those that are not null. */
    bool has_values = false; /* Some did, so `own` will be the batch's dictionary. */
};

template <class physical> struct dictionary_reader {
    using value = typename physical::c_type;

    std::shared_ptr<parquet::TypedColumnReader<physical>> column;
    const watched_pages<physical> *pages; /* Those of `column`. */
    type_ptr type;                        /* Of the arrays that it gives. */
    bool has_had_null = false;
    int64_t own_bytes = 0; /* Of the values of the last batch that had its own. */

    /* Copies the entries of the file's dictionary that the batch has used so far. */
    arrow::Status adopt_entries(partial_batch<value> &batch) const
    {
        for (int32_t i = batch.own.count(); i < batch.present; i++) {
            ARROW_RETURN_NOT_OK(batch.own.append_entry(*pages->stored, batch.indices[i]));
        }
        return arrow::Status::OK();
    }

    /* Reads up to `most` more rows, from one page. */
    arrow::Status read_some(partial_batch<value> &batch, int64_t most) const
    {
        int16_t *levels = batch.levels + batch.rows;
        int64_t rows = 0;
        int64_t present = 0;
        if (column->HasNext() && pages->has_indices) {
            rows = column->ReadBatchWithDictionary(
                most, levels, nullptr, batch.indices + batch.present, &present, nullptr, nullptr);
        } else {
            ARROW_RETURN_NOT_OK(batch.has_values ? arrow::Status::OK()
                                                 : batch.own.reserve(most, own_bytes));
            ARROW_RETURN_NOT_OK(adopt_entries(batch));
            value values[VALUES_AT_ONCE];
            rows = column->ReadBatch(std::min<int64_t>(most, VALUES_AT_ONCE), levels, nullptr,
                                     values, &present);
            ARROW_RETURN_NOT_OK(batch.own.append(values, static_cast<int32_t>(present)));
            batch.has_values = true;
        }
        batch.rows += rows;
        batch.present += present;
        return rows > 0 ? arrow::Status::OK() : arrow::Status::Invalid("it has too few values");
    }

    arrow::Result<data_ptr> finish_entries(partial_batch<value> &batch)
    {
        data_ptr entries = pages->stored;
        if (batch.has_values) {
            ARROW_RETURN_NOT_OK(adopt_entries(batch));
            std::iota(batch.indices, batch.indices + batch.present, 0);
            ARROW_ASSIGN_OR_RAISE(entries, batch.own.finish(pages->value_type));
            own_bytes = entries->buffers.back()->size();
        }
        /* Numbers without a null show at once that no row of the batch is blank. */
        has_had_null |= batch.present < batch.rows;
        return has_had_null || batch.own.IS_TEXT
                   ? entries
                   : arrow::ArrayData::Make(entries->type, entries->length - 1,
                                            {nullptr, entries->buffers[1]}, /*null_count=*/0);
    }

    arrow::Result<data_ptr> operator()(int64_t rows)
    {
        ARROW_ASSIGN_OR_RAISE(const buffer_ptr indices,
                              arrow::AllocateBuffer(rows * 4, pages->memory));
        int16_t levels[BATCH_ROWS];
        partial_batch<value> batch = {.indices = indices->template mutable_data_as<int32_t>(),
                                      .levels = levels,
                                      .own = entry_builder<value>(pages->memory)};
        while (batch.rows < rows) {
            ARROW_RETURN_NOT_OK(read_some(batch, rows - batch.rows));
        }
        auto out = arrow::ArrayData::Make(type, rows, {nullptr, indices}, /*null_count=*/0);
        ARROW_ASSIGN_OR_RAISE(out->dictionary, finish_entries(batch));
        if (batch.present < rows) {
            spread_indices(batch.indices, batch.present, levels, rows,
                           static_cast<int32_t>(out->dictionary->length - 1));
        }
        return out;
    }
};

/* Arrow's reader of arrays is the faster one for numbers that have no dictionary. */
template <class physical>
column_stream open_as(const parquet::RowGroupMetaData &group, int leaf,
                      std::unique_ptr<parquet::PageReader> &stored_pages,
                      const type_ptr &value_type, arrow::MemoryPool *memory)
{
    const parquet::ColumnDescriptor *stored = group.schema()->Column(leaf);
    if (stored->physical_type() != physical::type_num || stored->max_repetition_level() > 0 ||
        (value_type->id() != arrow::Type::STRING &&
         !group.ColumnChunk(leaf)->has_dictionary_page())) {
        return {};
    }
    auto pages = std::make_unique<watched_pages<physical>>();
    pages->pages = std::move(stored_pages);
    pages->value_type = value_type;
    pages->memory = memory;
    const auto *watched = pages.get();
    const auto column = std::static_pointer_cast<parquet::TypedColumnReader<physical>>(
        parquet::ColumnReader::Make(stored, std::move(pages), memory));
    const type_ptr type = arrow::dictionary(arrow::int32(), value_type);
    return {.type = type,
            .next = dictionary_reader<physical>{.column = column, .pages = watched, .type = type}};
}

} // namespace

column_stream open_as_dictionary(const parquet::RowGroupMetaData &group, int leaf,
                                 std::unique_ptr<parquet::PageReader> pages, type_ptr type,
                                 arrow::MemoryPool *memory)
{
    if (type->id() == arrow::Type::DICTIONARY) {
        type = static_cast<const arrow::DictionaryType &>(*type).value_type();
    }
    switch (type->id()) {
    case arrow::Type::STRING:
    case arrow::Type::LARGE_STRING:
    case arrow::Type::STRING_VIEW:
    case arrow::Type::BINARY:
    case arrow::Type::LARGE_BINARY:
    case arrow::Type::BINARY_VIEW:
        return open_as<parquet::ByteArrayType>(group, leaf, pages, arrow::utf8(), memory);
    case arrow::Type::INT8:
    case arrow::Type::UINT8:
    case arrow::Type::INT16:
    case arrow::Type::UINT16:
        return open_as<parquet::Int32Type>(group, leaf, pages, arrow::int32(), memory);
    case arrow::Type::INT32:
    case arrow::Type::UINT32:
    case arrow::Type::DATE32:
        return open_as<parquet::Int32Type>(group, leaf, pages, type, memory);
    case arrow::Type::INT64:
    case arrow::Type::UINT64:
        return open_as<parquet::Int64Type>(group, leaf, pages, type, memory);
    case arrow::Type::FLOAT:
        return open_as<parquet::FloatType>(group, leaf, pages, type, memory);
    case arrow::Type::DOUBLE:
        return open_as<parquet::DoubleType>(group, leaf, pages, type, memory);
    default:
        return {};
    }
}

} // namespace lake
