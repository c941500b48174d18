/* A byte whose bits choose flags, and then a table, which is read for training or for a join. One
 * of the bits says that a second byte comes first, which chooses the separator, the quoting and
 * further roles of columns. */
#include "support.h"

#include "join/id_index.h"

#define HAS_DIALECT 0x40
#define FOR_A_JOIN 0x80
#define DIALECTS 32 /* Separators times quotings. */

static muster_status read_id_index(const char *name, bool has_times, muster_error *error)
{
    command *cmd = fuzz_command();
    input files = {0};
    id_index rows = {0};
    char *names[] = {"id"};
    const id_columns id = {.names = {.items = names, .count = COUNT_OF(names)}};
    const id_index_plan wanted = {.id = &id,
                                  .time = has_times ? "at" : NULL,
                                  .carried = &cmd->options.multi,
                                  .repeats = has_times ? REPEATS_TIMED : REPEATS_DROPPED,
                                  .directory = fuzz_directory(),
                                  .max_bytes = FUZZ_MAX_BYTES};
    TRY(strings_add(&cmd->operands, span_of(name), error));
    muster_status status = input_open(&files, &cmd->operands, command_input_settings(cmd), error);
    if (status == MUSTER_OK) {
        status = id_index_read(&rows, &files, &wanted, error);
    }
    id_index_free(&rows);
    input_close(&files);
    return status;
}

static muster_status choose_dialect(uint8_t choices, muster_error *error)
{
    static const char *const separators[] = {NULL,    "::", " ",          "\\x01",
                                             "\\xfe", ", ", "\\x1f\\x1f", "\\\\"};
    static const char *const quotings[] = {NULL, "rfc", "backslash", "none"};
    const char *separator = separators[choices % COUNT_OF(separators)];
    const char *quoting = quotings[choices / COUNT_OF(separators) % COUNT_OF(quotings)];
    options *given = &fuzz_command()->options;
    if (separator != NULL) {
        TRY(options_set(given, FOR_TRAIN, "separator", separator, error));
    }
    return quoting != NULL ? options_set(given, FOR_TRAIN, "quoting", quoting, error) : MUSTER_OK;
}

static muster_status choose_roles(uint8_t choices, muster_error *error)
{
    static const char *const flags[8][4][2] = {
        [1] = {{"target", "spend"}, {"loss", "tweedie"}},
        [2] = {{"label", "stars"}, {"positives", "stars=4,5"}},
        [3] = {{"vector", "vector"}},
        [4] = {{"sequence", "seen=item"}},
        [5] = {{"time", "at"}},
        [6] = {{"user", "user"}, {"item", "item"}, {"time", "at"}},
        [7] = {{"numbers", "smooth"}, {"vector", "vector"}, {"target", "spend"}},
    };
    for (size_t i = 0; i < COUNT_OF(flags[0]); i++) {
        const char *const *flag = flags[choices / DIALECTS][i];
        if (flag[0] != NULL) {
            TRY(options_set(&fuzz_command()->options, FOR_TRAIN, flag[0], flag[1], error));
        }
    }
    return MUSTER_OK;
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    static const char *const flags[][2] = {{"weight", "weight"},    {"multi", "tags"},
                                           {"skip-bad-rows", NULL}, {"decimal", "comma"},
                                           {"encoding", "latin1"},  {"positive", "yes"}};
    if (bytes.size < 2) {
        return MUSTER_OK;
    }
    const uint8_t choices = (uint8_t)bytes.data[0];
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (choices >> i & 1) {
            TRY(options_set(&fuzz_command()->options, FOR_TRAIN, flags[i][0], flags[i][1], error));
        }
    }
    size_t start = 1;
    if (choices & HAS_DIALECT) {
        TRY(choose_roles((uint8_t)bytes.data[start], error));
        TRY(choose_dialect((uint8_t)bytes.data[start++], error));
    }
    const path name = fuzz_save("table.csv", (span){bytes.data + start, bytes.size - start});
    return choices & FOR_A_JOIN ? read_id_index(name.text, choices & 1, error)
                                : fuzz_read_training_data(name.text, error);
}
