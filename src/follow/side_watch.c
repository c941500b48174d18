#include "follow/side_watch.h"

#include "feature_store/side_input.h"
#include "listing/listing.h"

/* Sets *out as side_watch has it, or to 0 if `name` stands for no file that can be read again. */
static muster_status find_version(const char *name, const input_settings *reading, uint64_t *out,
                                  muster_error *error)
{
    *out = 0;
    if (strcmp(name, "-") == 0 || arrow_tables_find(reading->tables, name) != NULL) {
        return MUSTER_OK;
    }
    job_events unheard = job_events_make(NULL, NULL);
    SCOPED(listing_free)
    listing found = {.rules = reading->rules, .output = reading->output, .events = &unheard};
    const muster_status status = listing_read(&found, name, error);
    for (size_t i = 0; status == MUSTER_OK && i < found.files.count; i++) {
        const listed_file *next = &found.files.at[i];
        const uint64_t figures[] = {*out, next->size, (uint64_t)next->modified_ns};
        if (next->size > 0) { /* A pipe has none. */
            *out = XXH3_64bits_withSeed(next->name, strlen(next->name),
                                        XXH3_64bits(figures, sizeof figures));
        }
    }
    return status == MUSTER_INVALID ? MUSTER_OK : status;
}

static muster_status read_table(const side_settings *settings, side_role role, kept_store *kept,
                                feature_store *features, muster_error *error)
{
    SCOPED(side_data_free) side_data read = {0};
    TRY(side_input_reread(settings, role, &read, error));
    const side_table *before = &features->sides[role].table;
    if (side_table_fingerprint(&read.table) != side_table_fingerprint(before)) {
        job_events_note(settings->input.events,
                        "--%s %s has changed; the table has %s rows, %s of them new",
                        side_name(role), settings->names[role], text_count(read.table.count).text,
                        text_count(read.table.count - before->count).text);
        kept_store_replace_table(kept, features, role, &read);
    }
    return MUSTER_OK;
}

muster_status side_watch_refresh(side_watch *self, const data_settings *reading, kept_store *kept,
                                 feature_store *features, muster_error *error)
{
    side_settings settings = {
        .names = {[SIDE_USERS] = reading->users, [SIDE_ITEMS] = reading->items},
        .input = reading->input,
        .columns = &reading->columns,
        .parent = features,
        .directory = reading->run,
        .memory_bytes = self->memory_bytes};
    settings.input.rules = features->main->rules;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (settings.names[role] == NULL || !side_data_is_present(&features->sides[role])) {
            continue;
        }
        uint64_t version;
        TRY(find_version(settings.names[role], &settings.input, &version, error));
        if (version == 0 || version == self->versions[role]) {
            continue;
        }
        const muster_status status = read_table(&settings, role, kept, features, error);
        if (status != MUSTER_OK && status != MUSTER_INVALID && status != MUSTER_DAMAGED) {
            return status;
        }
        if (status != MUSTER_OK) {
            job_events_warn(reading->input.events,
                            "keeping the earlier rows of --%s until it changes again: %s",
                            side_name(role), error->text);
        }
        self->versions[role] = version;
    }
    return MUSTER_OK;
}
