#include "lake/internal.hh"

#include <arrow/buffer.h>

#include <algorithm>
#include <cstring>
#include <map>

namespace lake
{
namespace
{

constexpr int64_t MOST_BLOCK_BYTES = 8 << 20;
constexpr int64_t LEAST_BLOCK_BYTES = 128 << 10;
constexpr int64_t LEAST_BLOCKS = 8; /* So many fit in what may be fetched ahead. */

/* Less than a request's worth of bytes is not worth a request of its own. */
void merge_small_neighbours(std::vector<arrow::io::ReadRange> &ranges, int64_t block_bytes)
{
    std::vector<arrow::io::ReadRange> merged;
    for (const arrow::io::ReadRange &range : ranges) {
        arrow::io::ReadRange *last = merged.empty() ? nullptr : &merged.back();
        if (last != nullptr && last->offset + last->length == range.offset &&
            range.length <= block_bytes - last->length) {
            last->length += range.length;
        } else {
            merged.push_back(range);
        }
    }
    ranges = std::move(merged);
}

} // namespace

struct fetch_plan {
    struct block {
        int64_t size;
        int64_t unread;                       /* It is dropped when this comes to 0. */
        bool is_last;                         /* Of its range. */
        arrow::Future<buffer_ptr> bytes = {}; /* Not valid until the fetch begins. */
    };
    std::map<int64_t, block> blocks; /* By their offsets. */
    int64_t depth;                   /* How many of a range's blocks are held at once. */

    /* Begins to fetch the block `from` and those that follow it in its range. */
    void fetch_from(std::map<int64_t, block>::iterator from, arrow::internal::ThreadPool &threads,
                    const range_fetcher &fetch)
    {
        for (int64_t count = 0; count < depth && from != blocks.end(); count++, ++from) {
            block &next = from->second;
            if (!next.bytes.is_valid()) {
                next.bytes = in_background(threads, std::bind(fetch, from->first, next.size));
            }
            if (next.is_last) {
                break;
            }
        }
    }
};

int64_t start_bytes(const lake_session &session, int64_t file_size)
{
    const bool is_small =
        file_size <= std::min(MOST_BLOCK_BYTES, session.ahead_bytes() / LEAST_BLOCKS);
    return is_small ? file_size : std::min(file_size, LEAST_BLOCK_BYTES);
}

remote_file::remote_file(lake_session &session, int64_t size, buffer_ptr start, range_fetcher fetch)
    : session_(session), size_(size), start_(std::move(start)), fetch_(std::move(fetch))
{
}

std::shared_ptr<fetch_plan> remote_file::make_plan(const std::vector<arrow::io::ReadRange> &ranges,
                                                   int64_t block_bytes, int64_t depth)
{
    auto plan = std::make_shared<fetch_plan>();
    plan->depth = depth;
    for (const arrow::io::ReadRange &range : ranges) {
        const int64_t first = std::max(range.offset, start_->size());
        const int64_t end = range.offset + range.length;
        for (int64_t offset = first; offset < end; offset += block_bytes) {
            const int64_t size = std::min(block_bytes, end - offset);
            plan->blocks.try_emplace(
                offset,
                fetch_plan::block{.size = size, .unread = size, .is_last = offset + size == end});
        }
        plan->fetch_from(plan->blocks.find(first), *session_.fetchers, fetch_);
    }
    const std::lock_guard held(lock_);
    std::erase_if(plans_, [](const auto &each) { return each.expired(); });
    plans_.push_back(plan);
    return plan;
}

std::shared_ptr<fetch_plan> remote_file::expect(std::vector<arrow::io::ReadRange> ranges)
{
    /* They come from a footer, which may be damaged. The reader will say so. */
    std::erase_if(ranges, [&](const arrow::io::ReadRange &range) {
        return range.offset < 0 || range.length <= 0 || range.length > size_ - range.offset;
    });
    std::sort(ranges.begin(), ranges.end(),
              [](const auto &one, const auto &other) { return one.offset < other.offset; });
    const int64_t count = std::max<int64_t>(std::ssize(ranges), 1);
    const int64_t depth = std::max<int64_t>(LEAST_BLOCKS / count, 2);
    const int64_t block_bytes =
        std::clamp(session_.ahead_bytes() / (count * depth), LEAST_BLOCK_BYTES, MOST_BLOCK_BYTES);
    merge_small_neighbours(ranges, block_bytes);
    return make_plan(ranges, block_bytes, depth);
}

std::shared_ptr<fetch_plan> remote_file::expect_parts(arrow::io::ReadRange range)
{
    const bool fits = range.offset >= 0 && range.length <= size_ - range.offset &&
                      range.length <= session_.memory_bytes / 2;
    return fits ? make_plan({range}, MOST_BLOCK_BYTES, INT64_MAX) : nullptr;
}

arrow::Result<buffer_ptr> remote_file::read_some(int64_t offset, int64_t size)
{
    if (offset < start_->size()) {
        return arrow::SliceBuffer(start_, offset, std::min(size, start_->size() - offset));
    }
    std::unique_lock held(lock_);
    for (const auto &each : plans_) {
        const auto plan = each.lock();
        if (plan == nullptr || plan->blocks.upper_bound(offset) == plan->blocks.begin()) {
            continue;
        }
        const auto found = std::prev(plan->blocks.upper_bound(offset));
        const int64_t within = offset - found->first;
        const int64_t taken = std::min(size, found->second.size - within);
        if (taken <= 0) {
            continue;
        }
        plan->fetch_from(found, *session_.fetchers, fetch_);
        const arrow::Future<buffer_ptr> coming = found->second.bytes;
        found->second.unread -= taken;
        if (found->second.unread <= 0) {
            plan->blocks.erase(found);
        }
        held.unlock();
        ARROW_ASSIGN_OR_RAISE(const buffer_ptr bytes, coming.result());
        return arrow::SliceBuffer(bytes, within, taken);
    }
    held.unlock();
    return fetch_(offset, size);
}

arrow::Result<int64_t> remote_file::ReadAt(int64_t offset, int64_t size, void *out)
{
    if (offset < 0 || size < 0) {
        return arrow::Status::Invalid("a range of the file is negative");
    }
    size = std::min(size, size_ - std::min(offset, size_));
    for (int64_t done = 0; done < size;) {
        ARROW_ASSIGN_OR_RAISE(const buffer_ptr bytes, read_some(offset + done, size - done));
        std::memcpy(static_cast<char *>(out) + done, bytes->data(), bytes->size());
        done += bytes->size();
    }
    return size;
}

arrow::Result<buffer_ptr> remote_file::ReadAt(int64_t offset, int64_t size)
{
    ARROW_ASSIGN_OR_RAISE(const buffer_ptr out,
                          arrow::AllocateBuffer(std::min(size, size_), session_.memory.get()));
    ARROW_ASSIGN_OR_RAISE(const int64_t count, ReadAt(offset, out->size(), out->mutable_data()));
    return arrow::SliceBuffer(out, 0, count);
}

arrow::Result<int64_t> remote_file::Read(int64_t size, void *out)
{
    ARROW_ASSIGN_OR_RAISE(const int64_t count, ReadAt(position_, size, out));
    position_ += count;
    return count;
}

arrow::Result<buffer_ptr> remote_file::Read(int64_t size)
{
    ARROW_ASSIGN_OR_RAISE(buffer_ptr bytes, ReadAt(position_, size));
    position_ += bytes->size();
    return bytes;
}

arrow::Status remote_file::Seek(int64_t position)
{
    position_ = position;
    return arrow::Status::OK();
}

arrow::Result<int64_t> remote_file::Tell() const
{
    return position_;
}

arrow::Result<int64_t> remote_file::GetSize()
{
    return size_;
}

arrow::Status remote_file::Close()
{
    return arrow::Status::OK();
}

bool remote_file::closed() const
{
    return false;
}

} // namespace lake
