/* A file whose every read is a request over the network, and so takes long to answer. A reader says
 * which ranges it will read, and those are fetched ahead of it, many blocks at once. */
#ifndef MUSTER_LAKE_REMOTE_FILE_HH
#define MUSTER_LAKE_REMOTE_FILE_HH

#include <arrow/io/interfaces.h>
#include <arrow/result.h>

#include <functional>
#include <mutex>

struct lake_session;

namespace lake
{

using buffer_ptr = std::shared_ptr<arrow::Buffer>;

/* Gives exactly that range of the file. Many threads call it at once. */
using range_fetcher = std::function<arrow::Result<buffer_ptr>(int64_t offset, int64_t size)>;

/* The blocks of some ranges. They are fetched ahead for as long as the reader holds this. */
struct fetch_plan;

/* How much of a file's start is worth fetching when it is opened: all of a small one, and otherwise
 * enough to tell its format. */
int64_t start_bytes(const lake_session &session, int64_t file_size);

class remote_file : public arrow::io::RandomAccessFile
{
  public:
    /* `start` is the file's first start_bytes(). */
    remote_file(lake_session &session, int64_t size, buffer_ptr start, range_fetcher fetch);

    /* Says that each of `ranges` will be read once from its start to its end, and that the reader
     * will take turns among them. */
    std::shared_ptr<fetch_plan> expect(std::vector<arrow::io::ReadRange> ranges);

    /* Says that parts of `range` will be read in any order. It is fetched whole if it fits. */
    std::shared_ptr<fetch_plan> expect_parts(arrow::io::ReadRange range);

    /* The rest is as in the base class. Any number of threads may call ReadAt(). */
    using RandomAccessFile::ReadAt;
    arrow::Result<int64_t> ReadAt(int64_t offset, int64_t size, void *out) override;
    arrow::Result<buffer_ptr> ReadAt(int64_t offset, int64_t size) override;
    arrow::Result<int64_t> Read(int64_t size, void *out) override;
    arrow::Result<buffer_ptr> Read(int64_t size) override;
    arrow::Status Seek(int64_t position) override;
    arrow::Result<int64_t> Tell() const override;
    arrow::Result<int64_t> GetSize() override;
    arrow::Status Close() override;
    bool closed() const override;

  private:
    /* Divides ascending ranges into blocks, and begins to fetch the first `depth` of each. */
    std::shared_ptr<fetch_plan> make_plan(const std::vector<arrow::io::ReadRange> &ranges,
                                          int64_t block_bytes, int64_t depth);

    /* Gives between 1 and `size` bytes from `offset` on. */
    arrow::Result<buffer_ptr> read_some(int64_t offset, int64_t size);

    lake_session &session_; /* Its threads fetch. */
    int64_t size_;          /* Of the file. */
    buffer_ptr start_;      /* Its first bytes. */
    range_fetcher fetch_;   /* Gets the others. */
    int64_t position_ = 0;  /* Where Read() goes on. */

    std::mutex lock_;                              /* Guards `plans_` and what they hold. */
    std::vector<std::weak_ptr<fetch_plan>> plans_; /* Those that have been given out. */
};

} // namespace lake

#endif
