/* What workers' tasks and their results are made of. The first byte picks one of the `subject`s.
 *
 * Most of them name files and checksums that only a real run can know. So a real run makes them,
 * and the rest of the input is changes to them: two bytes of offset and a new byte, again and
 * again. A trial's description is given whole instead. */
#include "support.h"

#include "options/train_resolver.h"
#include "options/worker_tasks.h"
#include "training_data/split_encoder.h"
#include "training_data/splits.pb-c.h"
#include "tuning/worker_trial.h"

#include <muster/muster.h>

typedef enum {
    SPLITS_COMMON, /* A SplitEncoding. */
    SPLITS_OWN,    /* A Split. */
    SPLITS_RESULT, /* The SplitSummary that its task has written. */
    TRIAL_OWN,     /* What worker_trial_describe() makes. */
    TUNING_RECORD, /* tuning.json, which holds the trials' results as they came. */
    SUBJECT_COUNT
} subject;

typedef struct {
    subject subject;
    span changes;
    claim owner;
} fuzzing;

static const char ROWS[] = "label,city,price,tags\nyes,Oslo,1.5,a|b\nno,Lima,2,\nyes,,3,b\n"
                           "no,Oslo,4,c\nno,Pune,,a\nyes,Lima,6,a|c\n";

static void change(const fuzzing *self, subject which, byte_array *bytes)
{
    const uint8_t *next = (const uint8_t *)self->changes.data;
    for (size_t i = 0; which == self->subject && i < self->changes.size / 3; i++, next += 3) {
        /* Counting from both ends reaches past the large arrays in the middle. */
        const size_t at = (size_t)(next[0] | (next[1] & 127) << 8) % bytes->count;
        bytes->at[next[1] < 128 ? at : bytes->count - 1 - at] = (char)next[2];
    }
}

static muster_status change_file(const fuzzing *self, subject which, path name, muster_error *error)
{
    SCOPED(byte_array_free) byte_array bytes = {0};
    TRY(file_load(name.text, FUZZ_MAX_BYTES, &bytes, error));
    change(self, which, &bytes);
    return file_save(name.text, (span){bytes.at, bytes.count}, error);
}

static muster_status run_task(const char *kind, span common, span own, const char *scratch,
                              byte_array *out, muster_error *error)
{
    char *flags[] = {"--label=label", "--positive=yes", "--multi=tags", "--cache=on"};
    const task given = {.kind = kind,
                        .common = common,
                        .own = own,
                        .flags = {.items = flags, .count = COUNT_OF(flags)},
                        .run = fuzz_directory(),
                        .scratch = scratch,
                        .threads = 1,
                        .kernel = fuzz_command()->kernel,
                        .max_memory = 4 * FUZZ_MAX_BYTES,
                        .events = &fuzz_command()->events};
    return worker_tasks_run(&given, out, error);
}

/* A worker trusts its coordinator's names, so a fuzzer must not send it to other places. */
static bool leads_elsewhere(const byte_array *common, const byte_array *own)
{
    Wire__SplitEncoding *sent =
        wire__split_encoding__unpack(NULL, common->count, (const uint8_t *)common->at);
    const bool has_slash = sent != NULL && strchr(sent->name, '/') != NULL;
    wire__split_encoding__free_unpacked(sent, NULL);
    return has_slash || memmem(own->at, own->count, "://", 3) != NULL;
}

/* Is the one worker, and takes the first split. */
static muster_status run_batch(void *context, const task_batch *batch, muster_error *error)
{
    SCOPED(byte_array_free) byte_array common = {0};
    SCOPED(byte_array_free) byte_array made = {0};
    byte_array *own = &batch->own->at[0];
    TRY(ARRAY_APPEND(&common, batch->common.data, batch->common.size, error));
    change(context, SPLITS_COMMON, &common);
    change(context, SPLITS_OWN, own);
    TRY(leads_elsewhere(&common, own) ? FAIL(error, MUSTER_IO, "it leads elsewhere") : MUSTER_OK);
    TRY(run_task(batch->kind, (span){common.at, common.count}, (span){own->at, own->count},
                 batch->scratch, &made, error));
    const path summary =
        path_format("%s/%.*s/" SPLIT_SUMMARY, batch->scratch, (int)made.count, made.at);
    TRY(change_file(context, SPLITS_RESULT, summary, error));
    return batch->take(batch->context, 0, (span){made.at, made.count}, error);
}

static muster_status count_workers(void *context, size_t *out, muster_error *error)
{
    *out = 1;
    return MUSTER_OK;
}

static muster_status give_claim(void *context, const claim **out, muster_error *error)
{
    *out = context;
    return MUSTER_OK;
}

/* A description is accepted if it gets as far as being compared with what the worker has found. */
static muster_status run_trial(const fuzzing *self, training_data *data, muster_error *error)
{
    SCOPED(byte_array_free) byte_array result = {0};
    TRY(training_data_keep(data, &self->owner, error));
    const muster_status status =
        run_task(TRIAL_TASK, span_of(""), self->changes, fuzz_directory(), &result, error);
    return status != MUSTER_OK && strstr(error->text, "finds other rows") == NULL ? status
                                                                                  : MUSTER_OK;
}

static muster_status run_tasks(fuzzing *self, training_data *data, muster_error *error)
{
    command *cmd = fuzz_command();
    TRY(strings_add(&cmd->operands, span_of(fuzz_save("1.csv", span_of(ROWS)).text), error));
    TRY(strings_add(&cmd->operands, span_of(fuzz_save("2.csv", span_of(ROWS)).text), error));
    TRY(options_set(&cmd->options, FOR_TRAIN, "label", "label", error));
    TRY(options_set(&cmd->options, FOR_TRAIN, "positive", "yes", error));
    TRY(options_set(&cmd->options, FOR_TRAIN, "multi", "tags", error));
    TRY(options_set(&cmd->options, FOR_TRAIN, "cache", "on", error));
    TRY(claim_take(&self->owner, fuzz_directory(), 0, error));
    train_resolver resolver = train_resolver_create(cmd, false);
    data_settings settings;
    TRY(resolver.base.choose_input(&resolver.base, (run_origin){0}, NULL, &settings, error));
    settings.memory_bytes = FUZZ_MAX_BYTES;
    settings.cache.take_claim = give_claim;
    settings.cache.context = &self->owner;
    settings.workers = (split_workers){.count = count_workers, .run = run_batch, .context = self};
    TRY(training_data_open(data, &settings, NULL, NULL, error));
    if (data->rows.segments.label.count != 2) {
        return FAIL(error, MUSTER_IO, "the input was read in order, and not by splits");
    }
    const holdout_settings holdout = {.kind = HOLDOUT_RANDOM, .fraction = 0.3, .shuffles = true};
    TRY(training_data_divide(data, &holdout, &cmd->events, error));
    return self->subject == TRIAL_OWN ? run_trial(self, data, error) : MUSTER_OK;
}

static void job_free(muster_job **self)
{
    muster_job_free(*self);
}

static muster_status tune(const char *data, muster_error *error)
{
    const char *const flags[][2] = {
        {"label", "label"}, {"positive", "yes"},    {"model", "lr"},
        {"tune", "4"},      {"max-steps", "1"},     {"valid", data},
        {"threads", "1"},   {"max-memory", "200M"}, {"out", fuzz_directory()}};
    SCOPED(job_free) muster_job *job = NULL;
    TRY(muster_job_create("train", &job, error));
    TRY(muster_job_add(job, data, error));
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        TRY(muster_job_set(job, flags[i][0], flags[i][1], error));
    }
    return muster_job_run(job, error);
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    if (bytes.size == 0) {
        return FAIL(error, MUSTER_INVALID, "there is no subject");
    }
    fuzzing self = {.subject = (subject)((uint8_t)bytes.data[0] % SUBJECT_COUNT),
                    .changes = {bytes.data + 1, bytes.size - 1}};
    if (self.subject == TUNING_RECORD) {
        const path data = fuzz_save("1.csv", span_of(ROWS));
        TRY(tune(data.text, error));
        TRY(change_file(&self, TUNING_RECORD, path_join(fuzz_directory(), "tuning.json"), error));
        return tune(data.text, error);
    }
    training_data data = {0};
    const muster_status status = run_tasks(&self, &data, error);
    training_data_free(&data);
    claim_release(&self.owner);
    return status;
}
