/* The small files of a run directory: run.json, a NUL, party.json, a NUL, and a key. */
#include "support.h"

#include "cluster/run_file.h"
#include "train/conclusion.h"
#include "train/terms.h"

static muster_status read_conclusion(conclusion *ended, json_t **settings, muster_error *error)
{
    TRY(conclusion_read(ended, fuzz_directory(), error));
    /* The other party's terms are kept there just as they came over the link. */
    TRY(terms_check(ended->ours, ended->theirs, error));
    TRY(terms_merge_settings(ended->ours, ended->theirs, settings, error));
    return options_adopt(&fuzz_task()->options, *settings, error);
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    run_record record;
    secret_key key;
    conclusion ended = {0};
    json_t *settings = NULL;
    fuzz_save(RUN_FILE_NAME, fuzz_take_text(&bytes));
    fuzz_save(CONCLUSION_FILE_NAME, fuzz_take_text(&bytes));
    const muster_status statuses[] = {run_file_read(fuzz_directory(), &record, error),
                                      read_conclusion(&ended, &settings, error),
                                      key_read(fuzz_save(RUN_KEY_NAME, bytes).text, &key, error)};
    conclusion_free(&ended);
    json_decref(settings);
    return MAX(statuses[0], MAX(statuses[1], statuses[2]));
}
