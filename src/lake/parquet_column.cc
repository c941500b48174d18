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
#include <parquet/metadata.h>

#include <cstring>
#include <numeric>

namespace lake
{
namespace
{

/* Passes pages on, and notes what the reader of columns does not tell. */
struct watched_pages : parquet::PageReader {
    std::unique_ptr<parquet::PageReader> pages;
    bool has_left_dictionary = false; /* Some page of data has held values, and not indices. */

    std::shared_ptr<parquet::Page> NextPage() override
    {
        auto page = pages->NextPage();
        if (page != nullptr && (page->type() == parquet::PageType::DATA_PAGE ||
                                page->type() == parquet::PageType::DATA_PAGE_V2)) {
            const auto encoding = static_cast<const parquet::DataPage &>(*page).encoding();
            has_left_dictionary |= encoding != parquet::Encoding::RLE_DICTIONARY &&
                                   encoding != parquet::Encoding::PLAIN_DICTIONARY;
        }
        return page;
    }

    void set_max_page_header_size(uint32_t size) override
    {
        pages->set_max_page_header_size(size);
    }
};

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
class entry_builder
{
  public:
    explicit entry_builder(arrow::MemoryPool *memory)
        : memory_(memory), offsets_(memory), bytes_(memory)
    {
    }

    int32_t count() const
    {
        return count_;
    }

    /* This and the next leave room for the null. */
    template <class number> arrow::Status append(const number *values, int32_t count)
    {
        count_ += count;
        ARROW_RETURN_NOT_OK(bytes_.Reserve((count + int64_t{1}) * int64_t{sizeof *values}));
        bytes_.UnsafeAppend(values, count * int64_t{sizeof *values});
        return arrow::Status::OK();
    }

    arrow::Status append(const parquet::ByteArray *values, int32_t count)
    {
        int64_t size = 0;
        for (int32_t i = 0; i < count; i++) {
            size += values[i].len;
        }
        if (bytes_.length() + size > INT32_MAX) {
            return arrow::Status::Invalid("a few thousand of its values take more than 2 GB");
        }
        ARROW_RETURN_NOT_OK(bytes_.Reserve(size));
        ARROW_RETURN_NOT_OK(offsets_.Reserve(count + int64_t{2}));
        int32_t *starts = offsets_.mutable_data() + count_;
        uint8_t *text = bytes_.mutable_data();
        auto end = static_cast<int32_t>(bytes_.length());
        for (int32_t i = 0; i < count; i++) {
            starts[i] = end;
            copy_text(text + end, values[i]);
            end += static_cast<int32_t>(values[i].len);
        }
        bytes_.UnsafeAdvance(size);
        offsets_.UnsafeAdvance(count);
        count_ += count;
        return arrow::Status::OK();
    }

    arrow::Result<data_ptr> finish(const type_ptr &type, bool adds_null)
    {
        const int64_t length = count_ + int64_t{adds_null};
        arrow::BufferVector buffers = {nullptr};
        if (adds_null) {
            ARROW_ASSIGN_OR_RAISE(buffers[0], arrow::AllocateEmptyBitmap(length, memory_));
            arrow::bit_util::SetBitsTo(buffers[0]->mutable_data(), 0, count_, true);
        }
        if (type->id() == arrow::Type::STRING) {
            ARROW_RETURN_NOT_OK(offsets_.Append(2, static_cast<int32_t>(bytes_.length())));
            ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(), offsets_.Finish(/*shrink_to_fit=*/false));
        } else {
            ARROW_RETURN_NOT_OK(bytes_.Advance(type->byte_width()));
        }
        ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(), bytes_.Finish(/*shrink_to_fit=*/false));
        return arrow::ArrayData::Make(type, length, std::move(buffers), adds_null);
    }

  private:
    arrow::MemoryPool *memory_;
    arrow::TypedBufferBuilder<int32_t> offsets_; /* Where each text begins. */
    arrow::BufferBuilder bytes_;
    int32_t count_ = 0;
};

/* Gives each row whose level is 1 the next of `indices` from the second on, and each other row the
 * first, which is the null's. */
void spread(const int32_t *indices, const int16_t *levels, int64_t rows, int32_t *out)
{
    int64_t taken = 0;
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; row++) {
        const int64_t level = levels[row] & 1;
        taken += level;
        out[row] = indices[taken & -level]; /* A branch would often be missed. */
    }
}

template <class physical> struct dictionary_reader {
    using value = typename physical::c_type;

    std::shared_ptr<parquet::ColumnReader> column;
    const watched_pages *pages; /* Those of `column`. */
    type_ptr type;              /* Of the arrays that it gives. */
    arrow::MemoryPool *memory;
    const value *stored = nullptr; /* The file's dictionary, which `column` keeps. */
    int32_t stored_count = 0;
    data_ptr entries = nullptr; /* The dictionary of the latest batch. */

    /* Reads from one page. Sets *count to the rows, and *added to those that are not null. */
    arrow::Status read_page(int64_t rows, int16_t *levels, int32_t *indices, entry_builder &own,
                            int64_t *count, int64_t *added)
    {
        auto &reader = static_cast<parquet::TypedColumnReader<physical> &>(*column);
        if (!pages->has_left_dictionary) {
            *count = reader.ReadBatchWithDictionary(rows, levels, nullptr, indices, added, &stored,
                                                    &stored_count);
            return arrow::Status::OK();
        }
        ARROW_ASSIGN_OR_RAISE(const auto scratch,
                              arrow::AllocateBuffer(rows * int64_t{sizeof(value)}, memory));
        auto *values = scratch->template mutable_data_as<value>();
        *count = reader.ReadBatch(rows, levels, nullptr, values, added);
        std::iota(indices, indices + *added, own.count());
        return own.append(values, static_cast<int32_t>(*added));
    }

    arrow::Result<data_ptr> operator()(int64_t rows)
    {
        int32_t indices[1 + BATCH_ROWS];
        int16_t levels[BATCH_ROWS];
        entry_builder own(memory);
        int64_t present = 0;
        for (int64_t done = 0, count = 0, added = 0; done < rows; done += count, present += added) {
            const bool has_page = column->HasNext();
            if (pages->has_left_dictionary && present > 0 && own.count() == 0) {
                ARROW_RETURN_NOT_OK(own.append(stored, stored_count)); /* Those indices need it. */
            }
            ARROW_RETURN_NOT_OK(
                read_page(rows - done, levels + done, indices + 1 + present, own, &count, &added));
            if (!has_page || count == 0) {
                return arrow::Status::Invalid("it has too few values");
            }
        }
        const bool has_null = present < rows;
        if (pages->has_left_dictionary || entries == nullptr ||
            (has_null && entries->null_count == 0)) {
            ARROW_RETURN_NOT_OK(own.append(stored, pages->has_left_dictionary ? 0 : stored_count));
            const auto &values = static_cast<const arrow::DictionaryType &>(*type).value_type();
            ARROW_ASSIGN_OR_RAISE(entries, own.finish(values, has_null));
        }
        ARROW_ASSIGN_OR_RAISE(const buffer_ptr buffer, arrow::AllocateBuffer(rows * 4, memory));
        if (has_null) {
            indices[0] = static_cast<int32_t>(entries->length - 1);
            spread(indices, levels, rows, buffer->template mutable_data_as<int32_t>());
        } else {
            std::memcpy(buffer->mutable_data(), indices + 1, buffer->size());
        }
        auto out = arrow::ArrayData::Make(type, rows, {nullptr, buffer}, 0);
        out->dictionary = entries;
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
    auto pages = std::make_unique<watched_pages>();
    pages->pages = std::move(stored_pages);
    const watched_pages *watched = pages.get();
    const type_ptr type = arrow::dictionary(arrow::int32(), value_type);
    return {.type = type,
            .next = dictionary_reader<physical>{
                .column = parquet::ColumnReader::Make(stored, std::move(pages), memory),
                .pages = watched,
                .type = type,
                .memory = memory}};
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
