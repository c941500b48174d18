#include "party/journal.h"

#include "base/json.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <unistd.h>

#define VERSION 1
#define STATE_NAME "progress.json"
#define SECRET_NAME "exponent.key"

static bool resumes(journal *self)
{
    muster_error ignored;
    json_t *state = json_load_file(path_join(self->directory.text, STATE_NAME).text, 0, NULL);
    const bool is_same = json_count_at(state, "version") == VERSION &&
                         json_hex_at(state, "fingerprint") == self->fingerprint &&
                         key_read(path_join(self->directory.text, SECRET_NAME).text, &self->secret,
                                  &ignored) == MUSTER_OK;
    if (is_same) {
        self->attempt = text_excerpt(span_of(json_text_at(state, "attempt")));
        self->peer_attempt = text_excerpt(span_of(json_text_at(state, "peer_attempt")));
        self->rounds = json_count_at(state, "rounds");
    }
    json_decref(state);
    return is_same;
}

void journal_forget(const char *directory)
{
    path_remove(path_join(directory, STATE_NAME).text);
    path_remove(path_join(directory, SECRET_NAME).text);
}

static muster_status start_afresh(journal *self, muster_error *error)
{
    const path secret = path_join(self->directory.text, SECRET_NAME);
    /* The old record must be gone for good before a new secret could be taken for its own. */
    journal_forget(self->directory.text);
    TRY(directory_sync(self->directory.text, error));
    TRY(key_create(secret.text, error));
    self->attempt = random_name();
    return key_read(secret.text, &self->secret, error);
}

muster_status journal_open(journal *self, const char *directory, uint64_t fingerprint,
                           muster_error *error)
{
    static const char *const names[] = {"ours.bin", "theirs.bin"};
    self->directory = path_format("%s", directory);
    self->fingerprint = fingerprint;
    if (!resumes(self)) {
        TRY(start_afresh(self, error));
    }
    for (size_t side = 0; side < LIST_COUNT; side++) {
        TRY(file_open(&self->lists[side], path_join(directory, names[side]).text, O_RDWR | O_CREAT,
                      error));
    }
    return journal_save(self, error);
}

muster_status journal_save(journal *self, muster_error *error)
{
    for (size_t side = 0; side < LIST_COUNT; side++) {
        TRY(file_sync(&self->lists[side], error));
    }
    const path name = path_join(self->directory.text, STATE_NAME);
    const path draft = path_format("%s.draft", name.text);
    TRY(file_save_json(draft.text,
                       json_pack("{si ss ss ss sI}", "version", VERSION, "fingerprint",
                                 text_hex(self->fingerprint).text, "attempt", self->attempt.text,
                                 "peer_attempt", self->peer_attempt.text, "rounds",
                                 (json_int_t)self->rounds),
                       error));
    return file_commit(draft.text, name.text, error);
}

void journal_close(journal *self)
{
    for (size_t side = 0; side < LIST_COUNT; side++) {
        file_close(&self->lists[side]);
    }
    OPENSSL_cleanse(&self->secret, sizeof self->secret);
}
