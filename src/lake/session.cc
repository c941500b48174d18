/* What one pass over the input shares: Arrow's memory, its threads, and columns to decode. */
#include "lake/internal.hh"

#include <atomic>
#include <cstddef>

namespace lake
{
namespace
{

constexpr int REQUESTS_AT_ONCE = 16;
/* That of malloc(), in place of the 64 that Arrow prefers. The gaps that glibc leaves to align a
 * block further keep it from being reused, so the heap would grow with every batch. */
constexpr int64_t ALIGNMENT = alignof(std::max_align_t);
/* No real file has a buffer this large, so one that asks for more is damaged. */
constexpr int64_t MOST_BUFFER_BYTES = int64_t{1} << 40;

/* It takes from malloc(), since Arrow's usual allocator holds on to several times what is used. A
 * thread of Arrow's may let go of a buffer after the session has ended, so the pool deletes itself
 * once it has neither an owner nor a block. */
class limited_pool : public arrow::ProxyMemoryPool
{
  public:
    explicit limited_pool(int64_t limit)
        : ProxyMemoryPool(arrow::system_memory_pool()), limit_(limit)
    {
    }

    arrow::Status Allocate(int64_t size, int64_t, uint8_t **out) override
    {
        ARROW_RETURN_NOT_OK(check(size));
        ARROW_RETURN_NOT_OK(ProxyMemoryPool::Allocate(size, ALIGNMENT, out));
        holders_++;
        return arrow::Status::OK();
    }

    /* Both blocks exist while the one is copied to the other. */
    arrow::Status Reallocate(int64_t old_size, int64_t size, int64_t, uint8_t **block) override
    {
        ARROW_RETURN_NOT_OK(check(size));
        return ProxyMemoryPool::Reallocate(old_size, size, ALIGNMENT, block);
    }

    void Free(uint8_t *block, int64_t size, int64_t) override
    {
        ProxyMemoryPool::Free(block, size, ALIGNMENT);
        let_go();
    }

    void let_go()
    {
        if (--holders_ == 0) {
            delete this;
        }
    }

  private:
    arrow::Status check(int64_t size) const
    {
        if (size > MOST_BUFFER_BYTES) {
            return arrow::Status::Invalid("it is damaged: a buffer claims ", size, " bytes");
        }
        return size <= limit_ - bytes_allocated() ? arrow::Status::OK() : memory_failure();
    }

    int64_t limit_;
    std::atomic<int64_t> holders_ = 1; /* The session, and each block. */
};

std::shared_ptr<task_list> tasks_of(lake_session &session)
{
    const std::lock_guard held(session.lock);
    return session.decoding;
}

} // namespace

task_list::task_list(size_t count, std::function<void(size_t)> run)
    : count_(count), run_(std::move(run)), unfinished_(static_cast<ptrdiff_t>(count))
{
}

bool task_list::has_work() const
{
    return next_ < count_;
}

void task_list::work()
{
    for (size_t task; has_work() && (task = next_++) < count_; unfinished_.count_down()) {
        run_(task);
    }
}

void task_list::finish()
{
    work();
    unfinished_.wait();
}

void task_list::cancel()
{
    const size_t taken = std::min(next_.exchange(count_), count_);
    unfinished_.arrive_and_wait(static_cast<ptrdiff_t>(count_ - taken));
}

bool can_decode_ahead(lake_session *session)
{
    const auto columns = tasks_of(*session);
    return columns != nullptr && columns->has_work();
}

void decode_ahead(lake_session *session)
{
    if (const auto columns = tasks_of(*session)) {
        columns->work();
    }
}

muster_status open_session(uint64_t memory_bytes, lake_session **out, muster_error *error)
{
    return guard(error, MUSTER_IO, "cannot start Arrow's threads", [&] {
        auto self = std::make_unique<lake_session>();
        self->memory_bytes = static_cast<int64_t>(std::min<uint64_t>(memory_bytes, INT64_MAX));
        self->memory = std::shared_ptr<limited_pool>(new limited_pool(self->memory_bytes),
                                                     std::mem_fn(&limited_pool::let_go));
        ARROW_ASSIGN_OR_RAISE(self->fetchers, arrow::internal::ThreadPool::Make(REQUESTS_AT_ONCE));
        *out = self.release();
        return arrow::Status::OK();
    });
}

} // namespace lake
