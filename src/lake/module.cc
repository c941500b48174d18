/* The module's one exported symbol, and the border at which Arrow's errors become Muster's. */
#include "lake/internal.hh"

#include <algorithm>
#include <cstdio>

namespace lake
{
namespace
{

/* Parquet's and ORC's readers pass on only the text of a failure, so the mark is part of that. */
constexpr std::string_view TRANSPORT_MARK = "S3: ";
constexpr std::string_view MEMORY_MESSAGE =
    "it needs more memory than is left for reading; raise --max-memory, or use fewer columns";

/* What Arrow says when the system fails a read from a disk. */
constexpr std::string_view DISK_MESSAGE = "Error reading bytes from file";

/* Makes a failure's code tell its cause, whichever reader has passed it on. Only a failure to get
 * the bytes is an IOError, since trying again cannot mend damage. A lack of memory is no fault of
 * the column or the page that met it. */
arrow::Status by_cause(const arrow::Status &status)
{
    const auto mentions = [&](std::string_view words) {
        return status.message().find(words) != std::string::npos;
    };
    if (mentions(MEMORY_MESSAGE)) {
        return memory_failure();
    }
    if (mentions(TRANSPORT_MARK) || mentions(DISK_MESSAGE)) {
        return arrow::Status::IOError(status.message());
    }
    return status.IsIOError() ? arrow::Status::Invalid(status.message()) : status;
}

class function_stream : public arrow::RecordBatchReader
{
  public:
    function_stream(std::shared_ptr<arrow::Schema> schema,
                    std::function<arrow::Result<batch_ptr>()> next)
        : schema_(std::move(schema)), next_(std::move(next))
    {
    }

    std::shared_ptr<arrow::Schema> schema() const override
    {
        return schema_;
    }

    arrow::Status ReadNext(batch_ptr *out) override
    {
        return by_cause(without_exceptions([&] { return next_().Value(out); }));
    }

  private:
    std::shared_ptr<arrow::Schema> schema_;
    std::function<arrow::Result<batch_ptr>()> next_;
};

} // namespace

arrow::Status without_exceptions(const std::function<arrow::Status()> &work)
{
    try {
        return work();
    } catch (const std::bad_alloc &) {
        return arrow::Status::OutOfMemory("out of memory");
    } catch (const std::exception &cause) {
        return arrow::Status::Invalid(cause.what());
    }
}

arrow::Status memory_failure()
{
    return arrow::Status::OutOfMemory(MEMORY_MESSAGE);
}

arrow::Status transport_failure(const std::string &cause)
{
    return arrow::Status::IOError(TRANSPORT_MARK, cause);
}

muster_status guard(muster_error *error, muster_status kind, const std::string &action,
                    const std::function<arrow::Status()> &work)
{
    const arrow::Status status = by_cause(without_exceptions(work));
    if (status.ok()) {
        return MUSTER_OK;
    }
    std::string cause = status.message();
    std::replace_if(
        cause.begin(), cause.end(), [](unsigned char byte) { return byte < ' '; }, ' ');
    std::snprintf(error->text, sizeof error->text, "%s: %s", action.c_str(), cause.c_str());
    if (status.IsOutOfMemory()) {
        return MUSTER_NO_MEMORY;
    }
    return status.IsIOError() ? MUSTER_IO : kind;
}

stream_ptr make_stream(std::shared_ptr<arrow::Schema> schema,
                       std::function<arrow::Result<batch_ptr>()> next)
{
    return std::make_shared<function_stream>(std::move(schema), std::move(next));
}

} // namespace lake

extern "C" __attribute__((visibility("default"))) const lake_module muster_lake_module = {
    .version = LAKE_MODULE_VERSION,
    .open_session = lake::open_session,
    .close_session = [](lake_session *session) { delete session; },
    .can_decode_ahead = lake::can_decode_ahead,
    .decode_ahead = lake::decode_ahead,
    .open_table = lake::open_table,
    .read_part = lake::read_part,
    .close_table = [](lake_table *table) { delete table; },
    .start_s3 = lake::start_s3,
    .list = lake::list,
    .expect_object = lake::expect_object,
    .open_object = lake::open_object,
    .read_object = lake::read_object,
    .close_object = [](lake_object *object) { delete object; },
    .open_writer = lake::open_writer,
    .write_rows = lake::write_rows,
    .finish_writer = lake::finish_writer,
    .close_writer = lake::close_writer,
};
