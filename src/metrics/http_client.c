#include "metrics/http_client.h"

#define REQUEST_MS 30000L
#define POLL_MS 50
#define LONGEST_ANSWER ((size_t)8 << 20)

static size_t keep_answer(const char *data, size_t unit, size_t count, void *context)
{
    byte_array *answer = context;
    muster_error ignored;
    const bool is_kept = answer->count + count <= LONGEST_ANSWER &&
                         ARRAY_APPEND(answer, data, count, &ignored) == MUSTER_OK;
    return is_kept ? count : 0;
}

muster_status http_client_open(http_client *self, muster_error *error)
{
    self->handle = curl_easy_init();
    self->transfers = curl_multi_init();
    if (self->handle == NULL || self->transfers == NULL) {
        return FAIL_MEMORY(error);
    }
    curl_easy_setopt(self->handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(self->handle, CURLOPT_TIMEOUT_MS, REQUEST_MS);
    curl_easy_setopt(self->handle, CURLOPT_USERAGENT, "muster/" MUSTER_VERSION);
    curl_easy_setopt(self->handle, CURLOPT_WRITEFUNCTION, keep_answer);
    curl_easy_setopt(self->handle, CURLOPT_WRITEDATA, &self->answer);
    return http_client_add_header(self, "Expect:", error); /* Saves a round trip. */
}

muster_status http_client_add_header(http_client *self, const char *header, muster_error *error)
{
    struct curl_slist *longer = curl_slist_append(self->headers, header);
    self->headers = longer != NULL ? longer : self->headers;
    return longer != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

static CURLcode transfer(http_client *self, const atomic_bool *is_abandoned)
{
    int running = 0;
    while (curl_multi_perform(self->transfers, &running) == CURLM_OK && running > 0 &&
           !*is_abandoned) {
        curl_multi_poll(self->transfers, NULL, 0, POLL_MS, NULL);
    }
    const CURLMsg *outcome = curl_multi_info_read(self->transfers, &(int){0});
    return outcome != NULL ? outcome->data.result : CURLE_OPERATION_TIMEDOUT;
}

muster_status http_client_send(http_client *self, const char *method, const char *url, span body,
                               const atomic_bool *is_abandoned, muster_error *error)
{
    curl_easy_setopt(self->handle, CURLOPT_URL, url);
    curl_easy_setopt(self->handle, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(self->handle, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(self->handle, CURLOPT_POSTFIELDS, body.data);
    curl_easy_setopt(self->handle, CURLOPT_POSTFIELDSIZE, (long)body.size);
    self->answer.count = 0;
    curl_multi_add_handle(self->transfers, self->handle);
    const CURLcode outcome = transfer(self, is_abandoned);
    curl_multi_remove_handle(self->transfers, self->handle);
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &self->status);
    /* The longer message that libcurl can give may quote a proxy's URL, with its password. */
    return outcome == CURLE_OK ? MUSTER_OK
                               : FAIL(error, MUSTER_IO, "%s", curl_easy_strerror(outcome));
}

void http_client_close(http_client *self)
{
    curl_easy_cleanup(self->handle);
    curl_multi_cleanup(self->transfers);
    curl_slist_free_all(self->headers);
    free(self->answer.at);
}
