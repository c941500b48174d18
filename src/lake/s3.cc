/* Objects in S3, through Arrow's file system. The AWS SDK in it finds credentials, signs requests
 * and repeats those that fail. This adds a check that an object stays the one that was opened. */
#include "lake/internal.hh"

#include <arrow/buffer.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

namespace lake
{
namespace
{

constexpr std::string_view SCHEME = "s3://";
constexpr int USUAL_ATTEMPTS = 5;
constexpr size_t MOST_EXPECTED = 16;

using file_system_ptr = std::shared_ptr<arrow::fs::S3FileSystem>;

/* One client for each bucket, since buckets may be in different regions. */
struct client_cache {
    std::mutex lock;
    std::map<std::string, file_system_ptr> clients;
} cache;

/* The SDK must be shut down before its static objects are destroyed. */
void shut_down()
{
    cache.clients.clear();
    (void)arrow::fs::EnsureS3Finalized();
}

/* The first of the two environment variables that is set, or "". */
std::string setting(const char *name, const char *other = nullptr)
{
    for (const char *each : {name, other}) {
        const char *value = each != nullptr ? std::getenv(each) : nullptr;
        if (value != nullptr && value[0] != '\0') {
            return value;
        }
    }
    return "";
}

long most_attempts()
{
    const long given = std::strtol(setting("AWS_MAX_ATTEMPTS").c_str(), nullptr, 10);
    return given > 0 ? given : USUAL_ATTEMPTS;
}

/* The body of an error such as 503 goes to the range's buffer. If it does not fit, the SDK reports
 * that instead, and does not try again. */
arrow::Result<int64_t> read_range(arrow::io::RandomAccessFile &object, int64_t offset,
                                  arrow::Buffer &out)
{
    for (long attempt = 1;; attempt++) {
        auto count = object.ReadAt(offset, out.size(), out.mutable_data());
        if (attempt >= most_attempts() ||
            count.status().message().find("response stream") == std::string::npos) {
            return count;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(250 * attempt));
    }
}

arrow::Result<file_system_ptr> make_client(const std::string &bucket)
{
    auto options = arrow::fs::S3Options::Defaults();
    options.endpoint_override = setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
    options.region = setting("AWS_REGION", "AWS_DEFAULT_REGION");
    if (options.region.empty() && options.endpoint_override.empty()) {
        ARROW_ASSIGN_OR_RAISE(options.region, arrow::fs::ResolveS3BucketRegion(bucket));
    }
    options.retry_strategy =
        arrow::fs::S3RetryStrategy::GetAwsStandardRetryStrategy(most_attempts());
    return arrow::fs::S3FileSystem::Make(options);
}

/* `path` is a URL without its scheme. */
arrow::Result<file_system_ptr> client_for(const std::string &path)
{
    const std::string bucket = path.substr(0, path.find('/'));
    const std::lock_guard held(cache.lock);
    file_system_ptr &client = cache.clients[bucket];
    if (client == nullptr) {
        auto made = make_client(bucket);
        /* Only now, since making a client makes such objects, and exit() goes in reverse order. */
        std::atexit(shut_down);
        ARROW_ASSIGN_OR_RAISE(client, std::move(made));
    }
    return client;
}

/* Says what to check, for the failures that come from how the environment is set. */
arrow::Status explained(const arrow::Status &status)
{
    const auto mentions = [&](const char *word) {
        return status.message().find(word) != std::string::npos;
    };
    if (!status.IsIOError()) {
        return status;
    }
    const char *advice = "";
    if (mentions("ACCESS_DENIED") || mentions("ACCESS_KEY") || mentions("SIGNATURE") ||
        mentions("status 403")) {
        advice = " (check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and that "
                 "they may list and read this path)";
    } else if (mentions("NETWORK_CONNECTION")) {
        advice = " (check the network, and AWS_ENDPOINT_URL if it is set)";
    }
    return transport_failure(status.message() + advice);
}

template <class value> arrow::Result<value> explained(arrow::Result<value> result)
{
    return result.ok() ? std::move(result) : explained(result.status());
}

/* A hash of the object's ETag, which is never 0. */
arrow::Result<uint64_t> version_of(arrow::io::RandomAccessFile &object)
{
    ARROW_ASSIGN_OR_RAISE(const auto metadata, object.ReadMetadata());
    return std::hash<std::string>()(metadata->Get("ETag").ValueOr("")) | 1;
}

arrow::Status fail_replaced()
{
    return transport_failure("the object was replaced while the command was reading it");
}

/* Arrow's requests carry no If-Match, so a range could come from a newer object than the footer
 * did. This asks for the ETag after each range, and before anything sees its bytes. */
struct pinned_object {
    file_system_ptr client;
    std::string path;
    bytes_ptr object;
    uint64_t version;
    arrow::MemoryPool *memory;

    arrow::Result<buffer_ptr> operator()(int64_t offset, int64_t size) const
    {
        ARROW_ASSIGN_OR_RAISE(buffer_ptr bytes, arrow::AllocateBuffer(size, memory));
        const auto count = read_range(*object, offset, *bytes);
        /* Also after a failure, whose cause may be that the new object is shorter. */
        const auto latest = client->OpenInputFile(path);
        if (latest.ok() && version_of(**latest).ValueOr(0) != version) {
            return fail_replaced();
        }
        ARROW_RETURN_NOT_OK(explained(count.ok() ? latest.status() : count.status()));
        if (*count != size) {
            return transport_failure("the server sent only a part of a range");
        }
        return bytes;
    }
};

arrow::Result<opened_object> open_now(lake_session &session, const std::string &url)
{
    const std::string path = url.substr(SCHEME.size());
    ARROW_ASSIGN_OR_RAISE(const auto client, explained(client_for(path)));
    ARROW_ASSIGN_OR_RAISE(const auto object, explained(client->OpenInputFile(path)));
    ARROW_ASSIGN_OR_RAISE(const uint64_t version, version_of(*object));
    ARROW_ASSIGN_OR_RAISE(const int64_t size, object->GetSize());
    const pinned_object fetch = {.client = client,
                                 .path = path,
                                 .object = object,
                                 .version = version,
                                 .memory = session.memory.get()};
    ARROW_ASSIGN_OR_RAISE(const buffer_ptr start, fetch(0, start_bytes(session, size)));
    return opened_object{.bytes = std::make_shared<remote_file>(session, size, start, fetch),
                         .version = version};
}

arrow::Result<opened_object> open_in_turn(lake_session &session, const std::string &url)
{
    if (session.expected.empty() || session.expected.front().url != url) {
        return open_now(session, url);
    }
    const arrow::Future<opened_object> opened = session.expected.front().opened;
    session.expected.pop_front();
    return opened.result();
}

arrow::Result<std::vector<arrow::fs::FileInfo>> find_entries(const char *url, lake_depth depth)
{
    arrow::fs::FileSelector folder;
    folder.base_dir = url + SCHEME.size();
    folder.allow_not_found = true;
    folder.recursive = depth == LAKE_LIST_ALL;
    ARROW_ASSIGN_OR_RAISE(const auto client, client_for(folder.base_dir));
    if (depth != LAKE_LIST_ITSELF) {
        return client->GetFileInfo(folder);
    }
    ARROW_ASSIGN_OR_RAISE(auto itself, client->GetFileInfo(folder.base_dir));
    return std::vector{std::move(itself)};
}

} // namespace

muster_status start_s3(const char *certificates, muster_error *error)
{
    return guard(error, MUSTER_IO, "cannot start the S3 client", [&] {
        /* The TLS library in Apache's wheel looks for authorities where its builder had them. */
        static const arrow::Status trusted =
            arrow::fs::Initialize({.tls_ca_file_path = certificates != nullptr ? certificates : "",
                                   .tls_ca_dir_path = ""});
        ARROW_RETURN_NOT_OK(trusted);
        return arrow::fs::EnsureS3Initialized();
    });
}

muster_status list(const char *url, lake_depth depth, lake_visitor visitor, muster_error *error)
{
    muster_status visited = MUSTER_OK;
    const muster_status status =
        guard(error, MUSTER_INVALID, std::string("cannot list ") + url, [&] {
            ARROW_ASSIGN_OR_RAISE(const auto found, explained(find_entries(url, depth)));
            for (const arrow::fs::FileInfo &info : found) {
                if (visited == MUSTER_OK && (info.IsFile() || info.IsDirectory())) {
                    const std::string name = std::string(SCHEME) + info.path();
                    const lake_entry entry = {.url = name.c_str(),
                                              .is_folder = info.IsDirectory(),
                                              .size = info.IsFile() ? uint64_t(info.size()) : 0,
                                              .modified_ns =
                                                  info.mtime().time_since_epoch().count()};
                    visited = visitor.visit(visitor.context, &entry, error);
                }
            }
            return arrow::Status::OK();
        });
    return status != MUSTER_OK ? status : visited;
}

bool expect_object(lake_session *session, const char *url, uint64_t size)
{
    const int64_t bytes = start_bytes(*session, static_cast<int64_t>(size));
    int64_t room = session->ahead_bytes() - bytes;
    for (const expected_object &each : session->expected) {
        room -= each.bytes;
    }
    const auto begin = [&] {
        const auto open = [session, name = std::string(url)] { return open_now(*session, name); };
        session->expected.push_back(
            {.url = url, .bytes = bytes, .opened = in_background(*session->fetchers, open)});
        return arrow::Status::OK();
    };
    return room >= 0 && session->expected.size() < MOST_EXPECTED && without_exceptions(begin).ok();
}

muster_status open_object(lake_session *session, const char *url, uint64_t *version,
                          lake_object **out, muster_error *error)
{
    return guard(error, MUSTER_IO, std::string("cannot read ") + url, [&] {
        ARROW_ASSIGN_OR_RAISE(const opened_object opened, open_in_turn(*session, url));
        if (*version != 0 && *version != opened.version) {
            return fail_replaced();
        }
        *version = opened.version;
        *out = new lake_object{.bytes = opened.bytes, .url = url};
        return arrow::Status::OK();
    });
}

muster_status read_object(lake_object *object, uint64_t offset, char *data, size_t size,
                          size_t *count, muster_error *error)
{
    return guard(error, MUSTER_IO, "cannot read " + object->url, [&] {
        const auto at = static_cast<int64_t>(offset);
        /* The first read tells the format, and only text is read on from there. */
        if (at > 0 && object->rest == nullptr) {
            ARROW_ASSIGN_OR_RAISE(const int64_t end, object->bytes->GetSize());
            object->rest = object->bytes->expect({{at, end - at}});
        }
        ARROW_ASSIGN_OR_RAISE(*count, object->bytes->ReadAt(at, static_cast<int64_t>(size), data));
        return arrow::Status::OK();
    });
}

} // namespace lake
