/* Gives Arrow's reader of pages the bytes of one column of a row group. Arrow's own buffered stream
 * never drops what has been read while the pages are smaller than its look at a page's header, so
 * it would come to hold the whole of a column that has few values. */
#include "lake/internal.hh"

#include <arrow/buffer.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <cstring>

namespace lake
{
namespace
{

/* Enough for nearly any page's header. What is read ahead of a page is copied, so this is small. */
constexpr int64_t HEADER_BYTES = 1 << 10;
constexpr int64_t AHEAD_BYTES = 2 * HEADER_BYTES;

/* A range of a file, of which it holds only what was last asked for and a little more. */
class range_stream : public arrow::io::InputStream
{
  public:
    range_stream(table_source source, arrow::io::ReadRange range)
        : source_(std::move(source)), unread_(range)
    {
    }

    /* The reader asks again, and for more, if a header does not end in what it was shown. */
    arrow::Result<std::string_view> Peek(int64_t size) override
    {
        const int64_t position = *Tell();
        ARROW_RETURN_NOT_OK(hold(position == peeked_at_ ? size : std::min(size, HEADER_BYTES)));
        peeked_at_ = position;
        return std::string_view(*held_).substr(static_cast<size_t>(taken_),
                                               static_cast<size_t>(size));
    }

    arrow::Result<buffer_ptr> Read(int64_t size) override
    {
        ARROW_RETURN_NOT_OK(hold(size));
        buffer_ptr out = arrow::SliceBuffer(held_, taken_, std::min(size, held_->size() - taken_));
        taken_ += out->size();
        return out;
    }

    arrow::Result<int64_t> Read(int64_t size, void *out) override
    {
        ARROW_ASSIGN_OR_RAISE(const buffer_ptr bytes, Read(size));
        std::memcpy(out, bytes->data(), bytes->size());
        return bytes->size();
    }

    arrow::Result<int64_t> Tell() const override
    {
        return unread_.offset - (held_->size() - taken_);
    }

    arrow::Status Close() override
    {
        return arrow::Status::OK();
    }

    bool closed() const override
    {
        return false;
    }

  private:
    /* Makes `held_` have the next `size` bytes, or all that are left. */
    arrow::Status hold(int64_t size)
    {
        const int64_t kept = held_->size() - taken_;
        if (size <= kept || unread_.length <= 0) {
            return arrow::Status::OK();
        }
        const int64_t added = std::min(size - kept + AHEAD_BYTES, unread_.length);
        ARROW_ASSIGN_OR_RAISE(buffer_ptr next,
                              arrow::AllocateBuffer(kept + added, source_.memory()));
        std::memcpy(next->mutable_data(), held_->data() + taken_, kept);
        ARROW_ASSIGN_OR_RAISE(
            const int64_t count,
            source_.bytes->ReadAt(unread_.offset, added, next->mutable_data() + kept));
        if (count != added) {
            return arrow::Status::Invalid("the file ends before the column does");
        }
        unread_ = {.offset = unread_.offset + added, .length = unread_.length - added};
        held_ = std::move(next);
        taken_ = 0;
        return arrow::Status::OK();
    }

    table_source source_;
    arrow::io::ReadRange unread_; /* What follows `held_`. */
    buffer_ptr held_ = std::make_shared<arrow::Buffer>("");
    int64_t taken_ = 0;      /* Of `held_`. */
    int64_t peeked_at_ = -1; /* The position of the last Peek(). */
};

} // namespace

arrow::io::ReadRange range_of(const parquet::ColumnChunkMetaData &chunk)
{
    const bool has_dictionary = chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0 &&
                                chunk.dictionary_page_offset() < chunk.data_page_offset();
    return {.offset = has_dictionary ? chunk.dictionary_page_offset() : chunk.data_page_offset(),
            .length = chunk.total_compressed_size()};
}

std::unique_ptr<parquet::PageReader> open_pages(const table_source &source,
                                                const parquet::FileMetaData &footer,
                                                const parquet::ReaderProperties &settings,
                                                parquet::RowGroupReader &group, int leaf)
{
    using version = parquet::ApplicationVersion;
    const auto chunk = group.metadata()->ColumnChunk(leaf);
    /* Arrow knows what to do about encryption, and about the faults of two old writers. */
    if (chunk->crypto_metadata() != nullptr ||
        footer.writer_version().VersionLt(version::PARQUET_816_FIXED_VERSION()) ||
        footer.writer_version().VersionLt(version::PARQUET_CPP_10353_FIXED_VERSION())) {
        return group.GetColumnPageReader(leaf);
    }
    return parquet::PageReader::Open(std::make_shared<range_stream>(source, range_of(*chunk)),
                                     chunk->num_values(), chunk->compression(), settings,
                                     *footer.schema()->Column(leaf));
}

} // namespace lake
