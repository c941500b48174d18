#include "follow/cursor.h"

#include "base/document.h"
#include "base/machine.h"
#include "follow/file_name.h"

#define MOST_REASON_BYTES 300

static const document_format FORMAT = {
    .name = "muster-follow", .title = "cursor", .version = 1, .max_bytes = (size_t)16 << 20};

/* The place in `recent` of the first name that is not before `name`. */
static size_t place_of(const cursor *self, const char *name)
{
    size_t low = 0;
    for (size_t high = self->recent.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (file_name_is_after(name, self->recent.at[middle].file.name)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

const decision *cursor_find(const cursor *self, const char *name)
{
    const size_t place = place_of(self, name);
    return place < self->recent.count && strcmp(self->recent.at[place].file.name, name) == 0
               ? &self->recent.at[place]
               : NULL;
}

/* A file that is set aside does not move it, or a stray README would make all others late. */
const char *cursor_frontier(const cursor *self)
{
    return file_name_is_after(self->forgotten, self->taken) ? self->forgotten : self->taken;
}

file_standing cursor_classify(const cursor *self, const listed_file *listed)
{
    const decision *known = cursor_find(self, listed->name);
    if (file_name_is_after(listed->name, cursor_frontier(self))) {
        const bool is_same = known != NULL && known->file.size == listed->size &&
                             known->file.modified_ns == listed->modified_ns;
        return is_same ? FILE_KNOWN : FILE_NEW;
    }
    if (known != NULL) { /* A copy of the directory has other times, and the same files. */
        return known->file.size == listed->size ? FILE_KNOWN : FILE_CHANGED;
    }
    return file_name_is_after(listed->name, self->forgotten) ||
                   listed->modified_ns > self->forgotten_ns
               ? FILE_LATE
               : FILE_KNOWN;
}

const decision *cursor_taken_after(const cursor *self, const char *name)
{
    for (size_t i = name != NULL ? place_of(self, name) : 0; i < self->recent.count; i++) {
        const decision *next = &self->recent.at[i];
        if (next->set_aside == NULL && file_name_is_after(next->file.name, name)) {
            return next;
        }
    }
    return NULL;
}

static void decision_free(decision *self)
{
    free(self->file.name);
    free(self->set_aside);
}

static muster_status forget_first(cursor *self, muster_error *error)
{
    decision *first = self->recent.at;
    if (file_name_is_after(first->file.name, self->forgotten)) {
        TRY(file_name_set(&self->forgotten, first->file.name, error));
    }
    self->forgotten_ns = MAX(self->forgotten_ns, first->file.modified_ns);
    decision_free(first);
    memmove(first, first + 1, --self->recent.count * sizeof *first);
    return MUSTER_OK;
}

/* Puts a copy of a decision in its place. */
static muster_status remember(cursor *self, const listed_file *listed, const char *reason,
                              muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->recent, self->recent.count + 1, error));
    decision made = {.file = {.name = strdup(listed->name),
                              .size = listed->size,
                              .modified_ns = listed->modified_ns},
                     .set_aside = reason != NULL ? strndup(reason, MOST_REASON_BYTES) : NULL};
    if (made.file.name == NULL || (reason != NULL && made.set_aside == NULL)) {
        decision_free(&made);
        return FAIL_MEMORY(error);
    }
    if (reason != NULL) {
        text_make_printable(made.set_aside);
    }
    const size_t place = place_of(self, listed->name);
    decision *slot = &self->recent.at[place];
    if (cursor_find(self, listed->name) == NULL) {
        memmove(slot + 1, slot, (self->recent.count++ - place) * sizeof *slot);
    } else {
        decision_free(slot);
    }
    *slot = made;
    return MUSTER_OK;
}

static size_t most_decisions(const cursor *self)
{
    const size_t behind =
        self->taken != NULL ? place_of(self, self->taken) + (cursor_find(self, self->taken) != NULL)
                            : 0;
    return CURSOR_MOST_DECISIONS + MIN(self->recent.count - behind, CURSOR_MOST_AHEAD);
}

muster_status cursor_decide(cursor *self, const listed_file *listed, const char *reason,
                            muster_error *error)
{
    const decision *earlier = cursor_find(self, listed->name);
    self->set_aside += reason != NULL;
    self->set_aside -= earlier != NULL && earlier->set_aside != NULL;
    if (reason == NULL && file_name_is_after(listed->name, self->taken)) {
        TRY(file_name_set(&self->taken, listed->name, error));
    }
    TRY(remember(self, listed, reason, error));
    /* A file that is yet to be learned must stay, since a restart finds it here. */
    while (self->recent.count > most_decisions(self) &&
           cursor_taken_after(self, self->consumed) != self->recent.at) {
        TRY(forget_first(self, error));
    }
    return MUSTER_OK;
}

muster_status cursor_consume(cursor *self, const char *name, uint64_t files, muster_error *error)
{
    if (file_name_is_after(name, self->taken)) {
        TRY(file_name_set(&self->taken, name, error));
        TRY(file_name_set(&self->forgotten, name, error));
        self->forgotten_ns = clock_microseconds() * 1000;
    }
    self->consumed_files = files;
    return file_name_set(&self->consumed, name, error);
}

void cursor_reconsider(cursor *self)
{
    for (size_t i = 0; i < self->recent.count; i++) {
        decision *next = &self->recent.at[i];
        if (file_name_is_after(next->file.name, cursor_frontier(self))) {
            next->file.modified_ns = -1; /* As if the file had been replaced since. */
        }
    }
}

static json_t *recent_to_json(const cursor *self)
{
    json_t *out = json_array();
    for (size_t i = 0; i < self->recent.count; i++) {
        const decision *next = &self->recent.at[i];
        json_t *fields =
            json_pack("{so sI sI ss*}", "file", file_name_to_json(next->file.name), "bytes",
                      (json_int_t)next->file.size, "modified_ns",
                      (json_int_t)next->file.modified_ns, "set_aside", next->set_aside);
        if (json_array_append_new(out, fields) != 0) {
            json_decref(out);
            return NULL;
        }
    }
    return out;
}

muster_status cursor_save(const cursor *self, const claim *owner, muster_error *error)
{
    const path draft = claim_draft(owner, CURSOR_FILE_NAME);
    json_t *members = json_pack(
        "{so sI so sI ss so sI so}", "consumed", file_name_to_json(self->consumed), "files",
        (json_int_t)self->consumed_files, "taken", file_name_to_json(self->taken), "set_aside",
        (json_int_t)self->set_aside, "reading_flags", text_hex(self->reading_flags).text,
        "forgotten", file_name_to_json(self->forgotten), "forgotten_ns",
        (json_int_t)self->forgotten_ns, "recent", recent_to_json(self));
    TRY(document_save(&FORMAT, draft.text, members, error));
    return claim_commit(owner, draft.text, CURSOR_FILE_NAME, error);
}

static muster_status load_decision(cursor *self, const json_t *from, const char *source,
                                   muster_error *error)
{
    AUTO_FREE char *name = NULL;
    TRY(file_name_from_json(&name, json_object_get(from, "file"), error));
    if (name == NULL) {
        return FAIL(error, MUSTER_DAMAGED, "%s has a decision about no file", source);
    }
    const listed_file listed = {.name = name,
                                .size = json_count_at(from, "bytes"),
                                .modified_ns =
                                    json_integer_value(json_object_get(from, "modified_ns"))};
    return remember(self, &listed, json_string_value(json_object_get(from, "set_aside")), error);
}

muster_status cursor_load(cursor *self, const char *run, muster_error *error)
{
    const path name = path_join(run, CURSOR_FILE_NAME);
    json_auto_t *root = NULL;
    TRY(document_load(&FORMAT, name.text, &root, error));
    TRY(file_name_from_json(&self->consumed, json_object_get(root, "consumed"), error));
    TRY(file_name_from_json(&self->taken, json_object_get(root, "taken"), error));
    TRY(file_name_from_json(&self->forgotten, json_object_get(root, "forgotten"), error));
    self->consumed_files = json_count_at(root, "files");
    self->set_aside = json_count_at(root, "set_aside");
    self->reading_flags = json_hex_at(root, "reading_flags");
    self->forgotten_ns = (int64_t)json_count_at(root, "forgotten_ns");
    const json_t *recent = json_object_get(root, "recent");
    for (size_t i = 0; i < json_array_size(recent); i++) {
        TRY(load_decision(self, json_array_get(recent, i), name.text, error));
    }
    return MUSTER_OK;
}

void cursor_free(cursor *self)
{
    for (size_t i = 0; i < self->recent.count; i++) {
        decision_free(&self->recent.at[i]);
    }
    free(self->recent.at);
    free(self->taken);
    free(self->consumed);
    free(self->forgotten);
    *self = (cursor){0};
}
