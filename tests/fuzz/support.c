#include "support.h"

#include "base/checksum.h"
#include "options/train_resolver.h"

#include <unistd.h>

static path directory;
static command cmd;

uint64_t checksum_of(const span *parts, size_t count)
{
    return 0;
}

muster_status checksum_of_file(const file *from, uint64_t offset, uint64_t size, uint64_t *out,
                               muster_error *error)
{
    *out = 0;
    return MUSTER_OK;
}

uint64_t checksum_of_stream(const XXH3_state_t *state)
{
    return 0;
}

static void insist(muster_status status)
{
    if (status != MUSTER_OK) {
        abort();
    }
}

const char *fuzz_directory(void)
{
    return directory.text;
}

path fuzz_save(const char *name, span content)
{
    muster_error error;
    const path saved = path_join(directory.text, name);
    insist(file_save(saved.text, content, &error));
    return saved;
}

span fuzz_take_text(span *bytes)
{
    const span text = {bytes->data, strnlen(bytes->data, bytes->size)};
    const size_t taken = MIN(text.size + 1, bytes->size);
    *bytes = (span){bytes->data + taken, bytes->size - taken};
    return text;
}

command *fuzz_command(void)
{
    return &cmd;
}

static muster_status read_training_data(training_data *data, muster_error *error)
{
    TRY(options_set(&cmd.options, FOR_TRAIN, "label", "label", error));
    train_resolver resolver = train_resolver_create(&cmd, false);
    data_settings settings;
    const muster_status status =
        resolver.base.choose_input(&resolver.base, (run_origin){0}, NULL, &settings, error);
    TRY(status);
    settings.memory_bytes = FUZZ_MAX_BYTES;
    TRY(training_data_open(data, &settings, NULL, NULL, error));
    const holdout_settings holdout = {.kind = HOLDOUT_RANDOM, .fraction = 0.1, .shuffles = true};
    return training_data_divide(data, &holdout, &cmd.events, error);
}

muster_status fuzz_read_training_data(const char *name, muster_error *error)
{
    training_data data = {0};
    TRY(strings_add(&cmd.operands, span_of(name), error));
    const muster_status status = read_training_data(&data, error);
    training_data_free(&data);
    return status;
}

muster_status fuzz_run(span bytes, muster_error *error)
{
    directory = path_format("/dev/shm/muster-fuzz-%d", getpid());
    cmd = (command){.events = {.lock = PTHREAD_MUTEX_INITIALIZER}, .output = -1};
    options_init(&cmd.options);
    cmd.options.threads = 1;
    cmd.memory = memory_divide(UINT64_MAX, NULL);
    insist(directory_make(directory.text, error));
    insist(options_default(&cmd.options, "out", directory.text, error));
    insist(kernel_choose(NULL, &cmd.kernel, error));
    insist(command_start_threads(&cmd, error));
    const muster_status status = fuzz_one(bytes, error);
    pool_free(cmd.threads);
    strings_free(&cmd.operands);
    options_free(&cmd.options);
    path_remove(directory.text);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    muster_error error = {""};
    const muster_status status = fuzz_run((span){(const char *)data, size}, &error);
    /* A refusal must say why. */
    if (status != MUSTER_OK && error.text[0] == '\0') {
        abort();
    }
    return 0;
}
