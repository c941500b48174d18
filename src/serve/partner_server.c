#include "serve/partner_server.h"

#include "party/final_record.h"
#include "party/half.h"

#include <malloc.h>

static muster_status find_joined_rows(const char *run, const model *half, strings *out,
                                      muster_error *error)
{
    json_auto_t *record = NULL;
    TRY(path_is_directory(run) ? final_record_read(&record, run, error) : MUSTER_OK);
    const json_t *names = json_object_get(record, FINAL_RECORD_INPUT);
    if (json_array_size(names) == 0 || json_hex_at(record, "model_id") != half_model_id(half)) {
        return FAIL(error, MUSTER_INVALID,
                    "%s does not say which rows it was trained on; give those to answer for with "
                    "--rows DATA",
                    run);
    }
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name == NULL || !path_exists(name)) {
            return FAIL(error, MUSTER_INVALID,
                        "%s was trained on %s, which is gone; give the rows to answer for with "
                        "--rows DATA",
                        run, name != NULL ? name : "a join");
        }
        TRY(strings_add(out, span_of(name), error));
    }
    return MUSTER_OK;
}

/* Leaves `out` empty if RUN has the half that is being served. */
static muster_status read_table(partner_server *self, partner_table *out, muster_error *error)
{
    SCOPED(model_close) model half = {0};
    TRY(model_open_for(&half, self->run, MODEL_SCORING, error));
    if (!half.is_half || half_has_labels(&half)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is not the partner's half of a model",
                    half.name.text);
    }
    if (self->row_count > 0 && half.checksum == self->checksum) {
        return MUSTER_OK;
    }
    SCOPED(strings_free) strings joined = {0};
    partner_table_settings rows = self->rows;
    if (rows.files->count == 0) {
        TRY(find_joined_rows(self->run, &half, &joined, error));
        rows.files = &joined;
    }
    TRY(partner_table_read(out, &half, &rows, error));
    self->checksum = half.checksum;
    self->row_count = out->ids.count;
    registry_set(self->metrics, "table_rows", NULL, (double)self->row_count);
    return MUSTER_OK;
}

muster_status partner_server_start(partner_server *self, const link_settings *link,
                                   muster_error *error)
{
    self->watch = model_watch_start(self->run);
    SCOPED(partner_table_free) partner_table first = {0};
    TRY(read_table(self, &first, error));
    return partner_service_start(link, &first, self->max_rate, self->metrics, &self->service,
                                 error);
}

void partner_server_poll(partner_server *self)
{
    if (!model_watch_poll(&self->watch)) {
        return;
    }
    job_events *events = self->rows.input.events;
    partner_table next = {0};
    muster_error error;
    const muster_status status = read_table(self, &next, &error);
    if (status == MUSTER_OK && next.ids.count > 0) {
        partner_service_add(self->service, &next);
        self->replacements++;
        job_events_note(events, "now serving model %s for %s rows, and still the one before it",
                        text_hex(self->checksum).text, text_count(self->row_count).text);
    }
    if (status != MUSTER_OK && status != MUSTER_STOPPED &&
        model_watch_refuse(&self->watch, status, &error)) {
        self->refusals++;
        job_events_warn(events, "still serving model %s: %s", text_hex(self->checksum).text,
                        error.text);
    }
    partner_table_free(&next);
    malloc_trim(0); /* The allocator would keep much of what was freed. */
}

void partner_server_stop(partner_server *self)
{
    partner_service_stop(self->service);
}
