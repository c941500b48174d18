#include "follow/position.h"

#include "base/text.h"
#include "follow/file_name.h"

json_t *follow_position_to_json(const follow_position *self)
{
    return json_pack("{sI sI sI sI so ss}", "files", (json_int_t)self->files, "rows",
                     (json_int_t)self->rows, "skipped_rows", (json_int_t)self->skipped_rows, "step",
                     (json_int_t)self->step, "last_file", file_name_to_json(self->last_file),
                     "fingerprint", text_hex(self->fingerprint).text);
}

muster_status follow_position_read(follow_position *self, const json_t *from, muster_error *error)
{
    *self = (follow_position){.files = json_count_at(from, "files"),
                              .rows = json_count_at(from, "rows"),
                              .skipped_rows = json_count_at(from, "skipped_rows"),
                              .step = json_count_at(from, "step"),
                              .last_file = self->last_file,
                              .fingerprint = json_hex_at(from, "fingerprint")};
    return file_name_from_json(&self->last_file, json_object_get(from, "last_file"), error);
}
