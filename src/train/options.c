#include "train/options.h"

#include "base/pool.h"
#include "kernel/kernel.h"
#include "table/params.h"
#include "train/quantity.h"

#include <inttypes.h>

typedef enum {
    SWITCH,
    TEXT,
    CHOICE, /* One of the words in the placeholder. */
    NAMES,  /* Separated by commas; quote a name that holds one. */
    PATHS,  /* Or other texts: one for each use. */
    COUNT,
    REAL,
    SIZE,
    DURATION,
    INTERVAL,
    WIDTHS,
} option_type;

typedef struct {
    muster_option_info info;
    unsigned commands;
    option_type type;
    size_t offset;
    double least;
    double most;
} option;

/* Beside the command bits: marks an option as one of options_settings(). */
#define SHAPES (1U << 16)
#define AGREED (1U << 17) /* Two parties must have the same value. */
#define LEARNING (FOR_TRAIN | SHAPES | AGREED)
#define READING (FOR_TRAIN | FOR_PREDICT | FOR_EVAL | FOR_JOIN)
#define SCORING (FOR_PREDICT | FOR_EVAL)
#define LINKED (FOR_TRAIN | SCORING | FOR_JOIN)
#define MEMBERS (FOR_WORKER | FOR_SERVER)
#define WATCHED (FOR_TRAIN | FOR_JOIN)
#define MAX_WORKERS 4096
#define AT(member) offsetof(options, member)
#define MANY 1e15

/* clang-format off */
static const option TABLE[] = {
    {{"label", "COL", "main", "the column to predict"},
     FOR_TRAIN, TEXT, AT(label), 0, 0},
    {{"out", "RUN", "main", "the run's directory: model, checkpoints and metrics"},
     FOR_TRAIN, TEXT, AT(out), 0, 0},
    {{"fresh", NULL, "main", "replace what is in RUN instead of resuming it"},
     FOR_TRAIN, SWITCH, AT(fresh), 0, 0},
    {{"out", "FILE", "main", "write the CSV here, whole or not at all (standard output)"},
     FOR_PREDICT, TEXT, AT(out), 0, 0},
    {{"keep", "A,B", "main", "copy these columns next to each probability"},
     FOR_PREDICT, NAMES, AT(keep), 0, 0},
    {{"group", "COL", "main", "also give the AUC within each value of this column"},
     FOR_EVAL, TEXT, AT(group), 0, 0},

    {{"processes", "N", "main", "or -n: copies of the program (1; under a launcher, its tasks)"},
     FOR_RUN, COUNT, AT(processes), 1, MAX_WORKERS},
    {{"out", "RUN", "main", "the run's directory: checkpoints and metrics"},
     FOR_RUN, TEXT, AT(out), 0, 0},
    {{"fresh", NULL, "main", "remove the checkpoints in RUN instead of resuming"},
     FOR_RUN, SWITCH, AT(fresh), 0, 0},

    {{"id", "COL", "main", "the column to match on"},
     FOR_JOIN, TEXT, AT(id), 0, 0},
    {{"role", "leader|follower", "main", "one party is each; only the leader has negatives"},
     FOR_JOIN, CHOICE, AT(role), 0, 0},
    {{"out", "DIR", "main", "the directory for the joined rows"},
     FOR_JOIN, TEXT, AT(out), 0, 0},
    {{"fresh", NULL, "main", "replace what is in DIR instead of resuming it"},
     FOR_JOIN, SWITCH, AT(fresh), 0, 0},
    {{"match", "private|plain", "main", "plain is faster, but reveals the follower's ids (private)"},
     FOR_JOIN, CHOICE, AT(match), 0, 0},
    {{"duplicates", "refuse|first", "main", "what to do with an id that repeats (refuse)"},
     FOR_JOIN, CHOICE, AT(duplicates), 0, 0},
    {{"stats-by", "A,B", "main", "also give the join rate for each value of these columns"},
     FOR_JOIN, NAMES, AT(stats_by), 0, 0},
    {{"time", "COL", "main", "join events: epoch or ISO times, and ids may repeat"},
     FOR_JOIN, TEXT, AT(time), 0, 0},
    {{"within", "7d", "main", "how long after a leader's event a follower's may be"},
     FOR_JOIN, DURATION, AT(within_ms), 0, 1e15},
    {{"negatives", "RATE", "main", "keep this share of the leader's unjoined rows (0)"},
     FOR_JOIN, REAL, AT(negatives), 0, 1},
    {{"negative-fill", "COL=VALUE", "main", "the follower's cell in those rows; may repeat"},
     FOR_JOIN, PATHS, AT(negative_fill), 0, 0},
    {{"seed", "N", "main", "the leader's decides which negatives are kept (1)"},
     FOR_JOIN, COUNT, AT(seed), 0, 0x1p63},

    {{"listen", "HOST:PORT", "link", "wait for the other party here"},
     LINKED, TEXT, AT(listen), 0, 0},
    {{"connect", "HOST:PORT", "link", "or reach it there"},
     LINKED, TEXT, AT(connect), 0, 0},
    {{"key", "FILE", "link", "made by `muster keygen`, and the same at both parties"},
     LINKED, TEXT, AT(key), 0, 0},
    {{"compress", NULL, "link", "compress what this party sends, with zstd"},
     LINKED, SWITCH, AT(compress), 0, 0},
    {{"secret", "FILE", "link", "this party's own, from `muster keygen` (made in RUN)"},
     FOR_TRAIN, TEXT, AT(secret), 0, 0},
    {{"pipeline", "N", "link", "batches in flight, for slow links; the same at both (1)"},
     LEARNING, COUNT, AT(pipeline), 1, MAX_PIPELINE},
    {{"label-epsilon", "E", "link", "flip labels at random to protect them; lower is safer"},
     FOR_TRAIN | SHAPES, REAL, AT(label_epsilon), 0.05, 20},
    {{"timeout", "30s", "link", "how long the link may be silent, and then down (30s)"},
     FOR_JOIN | SCORING, DURATION, AT(timeout_ms), 100, 1e9},
    {{"start-timeout", "10m", "link", "how long to wait for the other party at first (10m)"},
     FOR_JOIN | SCORING, DURATION, AT(start_timeout_ms), 100, 1e12},

    {{"categorical", "A,B", "input", "read these columns as categories or ids"},
     FOR_TRAIN, NAMES, AT(categorical), 0, 0},
    {{"numeric", "A,B", "input", "read these columns as numbers"},
     FOR_TRAIN, NAMES, AT(numeric), 0, 0},
    {{"multi", "A,B", "input", "read these columns as lists, such as a|b|c"},
     FOR_TRAIN, NAMES, AT(multi), 0, 0},
    {{"ignore", "A,B", "input", "leave these columns out"},
     FOR_TRAIN, NAMES, AT(ignore), 0, 0},
    {{"weight", "COL", "input", "how much each row counts"},
     FOR_TRAIN, TEXT, AT(weight), 0, 0},
    {{"positive", "VALUE", "input", "the positive label; every other value is negative"},
     FOR_TRAIN | FOR_EVAL, TEXT, AT(positive), 0, 0},
    {{"columns", "A,B,...", "input", "name the columns of files that have no header row"},
     READING, NAMES, AT(columns), 0, 0},
    {{"encoding", "NAME", "input", "the files' encoding, such as windows-1252 (UTF-8)"},
     READING, TEXT, AT(encoding), 0, 0},
    {{"decimal", "point|comma", "input", "the decimal mark (taken from each file)"},
     READING, CHOICE, AT(decimal), 0, 0},
    {{"skip-bad-rows", NULL, "input", "count bad rows and go on, instead of failing"},
     READING, SWITCH, AT(skip_bad_rows), 0, 0},
    {{"no-shuffle", NULL, "input", "train on the rows in file order"},
     LEARNING, SWITCH, AT(no_shuffle), 0, 0},

    {{"model", "lr|fm|deepfm", "model", "the kind of model (deepfm)"},
     LEARNING, CHOICE, AT(model), 0, 0},
    {{"dim", "N", "model", "numbers in each embedding (16)"},
     LEARNING, COUNT, AT(dim), 1, KERNEL_MAX_DIM},
    {{"hidden", "N,N,...", "model", "widths of deepfm's layers (64,32)"},
     LEARNING, WIDTHS, AT(hidden), 1, SHAPE_MAX_WIDTH},
    {{"min-count", "N", "model", "learn only ids that are in at least N training rows (1)"},
     LEARNING, COUNT, AT(min_count), 0, 1e9},
    {{"seed", "N", "model", "decides first weights, row order and holdout (1)"},
     LEARNING, COUNT, AT(seed), 0, 0x1p63},
    {{"optimizer", "adagrad|ftrl", "model", "for the ids' weights; layers use Adam (adagrad)"},
     LEARNING, CHOICE, AT(optimizer), 0, 0},
    {{"learning-rate", "X", "model", "of the ids' weights (chosen from the data)"},
     LEARNING, REAL, AT(learning_rate), 1e-9, 1e6},
    {{"dense-rate", "X", "model", "learning rate of the layers and the bias (0.001)"},
     LEARNING, REAL, AT(dense_rate), 1e-9, 1e6},
    {{"accumulator", "X", "model", "higher slows the first steps of an id (from the data)"},
     LEARNING, REAL, AT(accumulator), 1e-9, 1e9},
    {{"init-scale", "X", "model", "deviation of a new embedding (from the data)"},
     LEARNING, REAL, AT(init_scale), 1e-9, 10},
    {{"l1", "X", "model", "with ftrl, holds weak linear weights at zero (0.1)"},
     LEARNING, REAL, AT(l1), 0, 1e9},
    {{"l2", "X", "model", "pulls the ids' weights towards zero (from the data)"},
     LEARNING, REAL, AT(l2), 0, 1e9},
    {{"dropout", "X", "model", "share of deepfm's hidden units dropped in training (0)"},
     LEARNING, REAL, AT(dropout), 0, 0.99},
    {{"batch", "N", "model", "rows in a step (from the data; usually 1024)"},
     LEARNING, COUNT, AT(batch), 1, 1 << 20},
    {{"slice", "N", "model", "rows in one thread's piece of a step (usually 256)"},
     LEARNING, COUNT, AT(slice), 1, 1 << 20},

    {{"epochs", "N", "length", "passes over the data (until validation stops improving)"},
     FOR_TRAIN | AGREED, COUNT, AT(epochs), 1, 1e6},
    {{"max-steps", "N", "length", "stop after this many steps"},
     FOR_TRAIN | AGREED, COUNT, AT(max_steps), 1, MANY},
    {{"patience", "N", "length", "stop after N validations with no gain (2; more if short)"},
     FOR_TRAIN | AGREED, COUNT, AT(patience), 1, 1e9},
    {{"valid", "DATA", "length", "validate on these files; may repeat"},
     FOR_TRAIN, PATHS, AT(valid), 0, 0},
    {{"holdout", "FRACTION", "length", "validate on a random share of the rows (0.1; 0 for none)"},
     LEARNING, REAL, AT(holdout), 0, 0.99},
    {{"holdout-last", "FRACTION", "length", "validate on the last rows"},
     LEARNING, REAL, AT(holdout_last), 0, 0.99},
    {{"eval-every", "N", "length", "steps between validations (one epoch)"},
     LEARNING, COUNT, AT(eval_every), 1, MANY},
    {{"init-from", "RUN", "length", "continue that model on this data"},
     FOR_TRAIN, TEXT, AT(init_from), 0, 0},
    {{"expire-after", "N", "length", "drop ids that N such runs in a row have not trained"},
     LEARNING, COUNT, AT(expire_after), 1, 1e9},

    {{"threads", "N", "machine", "threads of a process (all cores; 1 for a worker)"},
     READING | MEMBERS, COUNT, AT(threads), 1, POOL_MAX_THREADS},
    {{"max-memory", "SIZE", "machine", "such as 4G; rows that do not fit go to disk"},
     FOR_TRAIN | FOR_SERVER | FOR_JOIN, SIZE, AT(max_memory), 1, 0x1p60},
    {{"kernel", "auto|avx512|avx2|portable", "machine", "the instruction set (auto)"},
     READING | MEMBERS, CHOICE, AT(kernel), 0, 0},
    {{"precision", "fp32|bf16", "machine", "of the factors in deepfm's layers; bf16 needs AVX-512 BF16 (fp32)"},
     FOR_TRAIN, CHOICE, AT(precision), 0, 0},
    {{"checkpoint-every", "30s|500steps", "machine", "how often to save (30s)"},
     FOR_TRAIN, INTERVAL, AT(checkpoint_every), 1, 1e12},
    {{"keep-checkpoints", "N", "machine", "how many to keep beside the best (2)"},
     FOR_TRAIN | FOR_RUN, COUNT, AT(keep_checkpoints), 1, 1e9},

    {{"servers", "N", "cluster", "parameter servers (0: the coordinator holds the table)"},
     FOR_TRAIN | FOR_RUN, COUNT, AT(servers), 0, SHARD_COUNT},
    {{"workers", "N", "cluster", "worker processes; srun and mpirun say how many"},
     FOR_TRAIN, COUNT, AT(workers), 0, MAX_WORKERS},
    {{"cpu-workers", "N", "cluster", "worker processes to run here (1)"},
     FOR_WORKER, COUNT, AT(cpu_workers), 0, MAX_WORKERS},
    {{"gpu-workers", "N", "cluster", "more, each with a GPU of its own (0)"},
     FOR_TRAIN | FOR_WORKER, COUNT, AT(gpu_workers), 0, MAX_WORKERS},
    {{"gpu", NULL, "cluster", "every worker uses a GPU, whoever starts it"},
     FOR_TRAIN, SWITCH, AT(gpu), 0, 0},
    {{"gpu", NULL, "cluster", "run one GPU worker, in place of the CPU one"},
     FOR_WORKER, SWITCH, AT(gpu), 0, 0},
    {{"wait-for", "N", "cluster", "hold the first step until N workers have joined"},
     FOR_TRAIN, COUNT, AT(wait_for), 0, MAX_WORKERS},
    {{"mode", "exact|async", "cluster", "async uses more workers, but not the same bytes (exact)"},
     FOR_TRAIN | SHAPES, CHOICE, AT(mode), 0, 0},
    {{"coordinator", "HOST:PORT", "cluster", "with --key, in place of RUN"},
     MEMBERS, TEXT, AT(coordinator), 0, 0},
    {{"key", "FILE", "cluster", "a copy of the run's run.key"},
     MEMBERS, TEXT, AT(key), 0, 0},
    {{"bind", "HOST[:PORT]", "cluster", "where to listen (loopback, unless the job spans hosts)"},
     FOR_TRAIN | FOR_SERVER | FOR_RUN, TEXT, AT(bind), 0, 0},
    {{"advertise", "HOST", "cluster", "the address by which others reach this process"},
     FOR_TRAIN | FOR_SERVER | FOR_RUN, TEXT, AT(advertise), 0, 0},
    {{"timeout", "30s", "cluster", "silence after which a process counts as lost (30s)"},
     FOR_TRAIN | MEMBERS | FOR_RUN, DURATION, AT(timeout_ms), 100, 1e9},
    {{"start-timeout", "10m", "cluster", "how long to wait for the others at the start (10m)"},
     FOR_TRAIN | MEMBERS | FOR_RUN, DURATION, AT(start_timeout_ms), 100, 1e12},
    {{"max-restarts", "N", "cluster", "restarts of local processes, in all (100)"},
     FOR_TRAIN | FOR_WORKER | FOR_RUN, COUNT, AT(max_restarts), 0, 1e9},

    {{"metrics", "URL", "watching", "statsd://, elasticsearch+http(s):// or tensorboard://; may repeat"},
     WATCHED | FOR_RUN, PATHS, AT(metrics), 0, 0},
    {{"metrics-every", "1s", "watching", "how often to write and send metrics (1s)"},
     WATCHED | FOR_RUN, DURATION, AT(metrics_every_ms), 1, 1e12},
    {{"sample-events", "RATE", "watching", "send an event for this share of the rows (0)"},
     WATCHED, REAL, AT(sample_events), 0, 1},
    {{"event-columns", "A,B", "watching", "put these columns' cells in those events"},
     WATCHED, NAMES, AT(event_columns), 0, 0},
    {{"event-time", "COL", "watching", "the column that says when each row happened"},
     WATCHED, TEXT, AT(event_time), 0, 0},
    {{"http", "HOST:PORT", "watching", "serve a status page, and /metrics for Prometheus"},
     WATCHED | FOR_RUN, TEXT, AT(http), 0, 0},
};
/* clang-format on */

#define MEMBER(type, self, of) ((type *)((char *)(self) + (of)->offset))

void options_init(options *self)
{
    *self = (options){0};
    for (const option *of = TABLE; of < TABLE + COUNT_OF(TABLE); of++) {
        if (of->type == REAL) {
            *MEMBER(double, self, of) = UNSET;
        } else if (of->type == INTERVAL) {
            *MEMBER(interval, self, of) = (interval){UNSET, UNSET};
        } else if (of->type >= COUNT) {
            *MEMBER(int64_t, self, of) = UNSET;
        }
    }
}

void options_free(options *self)
{
    for (const option *of = TABLE; of < TABLE + COUNT_OF(TABLE); of++) {
        if (of->type == TEXT || of->type == CHOICE) {
            free(*MEMBER(char *, self, of));
            *MEMBER(char *, self, of) = NULL;
        } else if (of->type == NAMES || of->type == PATHS) {
            strings_free(MEMBER(strings, self, of));
        }
    }
}

const muster_option_info *options_describe(command_bit command, size_t index)
{
    for (const option *of = TABLE; of < TABLE + COUNT_OF(TABLE); of++) {
        if ((of->commands & command) != 0 && index-- == 0) {
            return &of->info;
        }
    }
    return NULL;
}

static const option *find(command_bit command, const char *name)
{
    for (const option *of = TABLE; of < TABLE + COUNT_OF(TABLE); of++) {
        if ((of->commands & command) != 0 && strcmp(of->info.name, name) == 0) {
            return of;
        }
    }
    return NULL;
}

static bool is_choice(const char *choices, const char *text)
{
    for (const char *at = choices;; at += strcspn(at, "|") + 1) {
        const size_t size = strcspn(at, "|");
        if (strlen(text) == size && strncmp(at, text, size) == 0) {
            return true;
        }
        if (at[size] == '\0') {
            return false;
        }
    }
}

static muster_status add_names(strings *list, const char *text, muster_error *error)
{
    for (const char *at = text;; at++) {
        const char *close = *at == '"' ? strchr(at + 1, '"') : NULL;
        const span name =
            close != NULL ? (span){at + 1, (size_t)(close - at) - 1} : (span){at, strcspn(at, ",")};
        if (close != NULL && close[1] != ',' && close[1] != '\0') {
            return FAIL(error, MUSTER_INVALID,
                        "in the list %s, a comma must follow a closing quote", text);
        }
        TRY(strings_add(list, name, error));
        at = strchr(name.data + name.size, ',');
        if (at == NULL) {
            return MUSTER_OK;
        }
    }
}

static bool is_within(const option *of, double value)
{
    return value >= of->least && value <= of->most;
}

static bool read_widths(const option *of, const char *text, width_list *out)
{
    out->count = 0;
    for (const char *at = text; out->count < SHAPE_MAX_LAYERS; at++) {
        const size_t size = strcspn(at, ",");
        const int64_t width = quantity_count((span){at, size});
        if (!is_within(of, (double)width)) {
            return false;
        }
        out->at[out->count++] = (size_t)width;
        at += size;
        if (*at == '\0') {
            return true;
        }
    }
    return false;
}

/* Sets an option that is made of numbers. Returns what it should have been, or "" if it was. */
static phrase set_numbers(options *self, const option *of, const char *text)
{
    phrase wanted = {{0}};
    int64_t whole = UNSET;
    if (of->type == REAL) {
        const double value = quantity_real(text);
        if (is_within(of, value)) {
            *MEMBER(double, self, of) = value;
            return wanted;
        }
        text_append(wanted.text, sizeof wanted.text, "a number from %g to %g", of->least, of->most);
    } else if (of->type == WIDTHS) {
        width_list widths;
        if (read_widths(of, text, &widths)) {
            *MEMBER(width_list, self, of) = widths;
            return wanted;
        }
        text_append(wanted.text, sizeof wanted.text, "up to %d widths from 1 to %g, such as 64,32",
                    SHAPE_MAX_LAYERS, of->most);
    } else if (of->type == INTERVAL) {
        const interval every = {quantity_steps(text), quantity_milliseconds(text, false)};
        if (is_within(of, (double)MAX(every.steps, every.milliseconds))) {
            *MEMBER(interval, self, of) = every;
            return wanted;
        }
        wanted = (phrase){"a time or a number of steps, such as 30s, 5m or 500steps"};
    } else if (of->type == SIZE) {
        whole = quantity_bytes(text);
        wanted = (phrase){"a size such as 512M or 4G"};
    } else if (of->type == DURATION) {
        whole = quantity_milliseconds(text, true);
        text_append(wanted.text, sizeof wanted.text, "a time of at least %gms, such as 30s or 10m",
                    of->least);
    } else {
        whole = quantity_count(span_of(text));
        text_append(wanted.text, sizeof wanted.text, "a whole number from %g to %s", of->least,
                    text_count((uint64_t)of->most).text);
    }
    if (is_within(of, (double)whole)) {
        *MEMBER(int64_t, self, of) = whole;
        wanted.text[0] = '\0';
    }
    return wanted;
}

static muster_status set(options *self, const option *of, const char *text, muster_error *error)
{
    const char *name = of->info.name;
    if ((of->type == SWITCH) != (text == NULL) || (text != NULL && text[0] == '\0')) {
        return FAIL(error, MUSTER_INVALID,
                    of->type == SWITCH ? "--%s takes no value" : "--%s needs a value", name);
    }
    if (of->type == SWITCH) {
        *MEMBER(bool, self, of) = true;
        return MUSTER_OK;
    }
    if (of->type == NAMES || of->type == PATHS) {
        strings *list = MEMBER(strings, self, of);
        return of->type == NAMES ? add_names(list, text, error)
                                 : strings_add(list, span_of(text), error);
    }
    if (of->type == TEXT || (of->type == CHOICE && is_choice(of->info.value, text))) {
        char **owned = MEMBER(char *, self, of);
        free(*owned);
        *owned = strdup(text);
        return *owned != NULL ? MUSTER_OK : FAIL_MEMORY(error);
    }
    const phrase wanted =
        of->type == CHOICE ? text_excerpt(span_of(of->info.value)) : set_numbers(self, of, text);
    return wanted.text[0] == '\0' ? MUSTER_OK
                                  : FAIL(error, MUSTER_INVALID, "--%s takes %s, not \"%s\"", name,
                                         wanted.text, text_excerpt(span_of(text)).text);
}

muster_status options_set(options *self, command_bit command, const char *name, const char *text,
                          muster_error *error)
{
    const option *of = find(command, name);
    return of != NULL ? set(self, of, text, error)
                      : FAIL(error, MUSTER_INVALID, "this command has no option --%s", name);
}

/* The text of an option that holds one value, or "" if it is not set. */
static phrase spell(const options *self, const option *of)
{
    phrase out = {{0}};
    if (of->type == SWITCH) {
        return *MEMBER(bool, self, of) ? (phrase){"on"} : out;
    }
    if (of->type == TEXT || of->type == CHOICE) {
        return *MEMBER(char *, self, of) != NULL ? text_excerpt(span_of(*MEMBER(char *, self, of)))
                                                 : out;
    }
    if (of->type == REAL) {
        return *MEMBER(double, self, of) >= 0 ? text_real(*MEMBER(double, self, of)) : out;
    }
    if (of->type == WIDTHS) {
        const width_list *widths = MEMBER(width_list, self, of);
        for (int64_t i = 0; i < widths->count; i++) {
            text_append(out.text, sizeof out.text, i > 0 ? ",%zu" : "%zu", widths->at[i]);
        }
    } else if (*MEMBER(int64_t, self, of) != UNSET) {
        text_append(out.text, sizeof out.text, "%" PRId64, *MEMBER(int64_t, self, of));
    }
    return out;
}

muster_status options_default(options *self, const char *name, const char *text,
                              muster_error *error)
{
    const option *of = find(FOR_TRAIN | FOR_JOIN, name);
    assert(of != NULL && of->type != NAMES && of->type != PATHS && of->type != INTERVAL);
    return spell(self, of).text[0] == '\0' ? set(self, of, text, error) : MUSTER_OK;
}

static json_t *spell_all(const options *self, unsigned mark)
{
    json_t *settings = json_object();
    for (const option *of = TABLE; of < TABLE + COUNT_OF(TABLE); of++) {
        const phrase text = (of->commands & mark) != 0 ? spell(self, of) : (phrase){{0}};
        if (text.text[0] != '\0' &&
            json_object_set_new(settings, of->info.name, json_string(text.text)) != 0) {
            json_decref(settings);
            return NULL;
        }
    }
    return settings;
}

json_t *options_settings(const options *self)
{
    return spell_all(self, SHAPES);
}

json_t *options_agreed(const options *self)
{
    return spell_all(self, AGREED);
}

muster_status options_adopt(options *self, const json_t *agreed, muster_error *error)
{
    for (const option *of = TABLE; of < TABLE + COUNT_OF(TABLE); of++) {
        const char *text = json_text_at(agreed, of->info.name);
        if ((of->commands & AGREED) != 0 && text[0] != '\0') {
            TRY(set(self, of, of->type == SWITCH ? NULL : text, error));
        }
    }
    return MUSTER_OK;
}
