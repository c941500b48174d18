#include "options/option_table.h"

#include "base/file.h"
#include "base/hash.h"
#include "cell/name_list.h"
#include "lake/loader.h"

#include <inttypes.h>

#define MEMBER(type, self, of) ((type *)((char *)(self) + (of)->offset))

void options_init(options *self)
{
    *self = (options){0};
    for (const option *of = OPTION_TABLE; of < OPTION_TABLE + OPTION_COUNT; of++) {
        if (of->type == REAL) {
            *MEMBER(double, self, of) = UNSET;
        } else if (of->type == INTERVAL) {
            *MEMBER(interval, self, of) = (interval){UNSET, UNSET};
        } else if (of->type >= COUNT) {
            *MEMBER(int64_t, self, of) = UNSET;
        }
    }
    /* These defaults depend on nothing else, and no command asks whether they were given. */
    self->max_restarts = 100;
    self->metrics_every_ms = 1000;
    self->keep_checkpoints = 2;
}

void options_free(options *self)
{
    for (const option *of = OPTION_TABLE; of < OPTION_TABLE + OPTION_COUNT; of++) {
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
    for (const option *of = OPTION_TABLE; of < OPTION_TABLE + OPTION_COUNT; of++) {
        if ((of->commands & command) != 0 && index-- == 0) {
            return &of->info;
        }
    }
    return NULL;
}

const option *options_find(command_bit bits, const char *name)
{
    for (const option *of = OPTION_TABLE; of < OPTION_TABLE + OPTION_COUNT; of++) {
        if ((of->commands & bits) != 0 && strcmp(of->info.name, name) == 0) {
            return of;
        }
    }
    return NULL;
}

/* `choices` are words with a bar between them. */
static bool is_choice(const char *choices, const char *text)
{
    return strchr(text, '|') == NULL &&
           strstr(path_format("|%s|", choices).text, path_format("|%s|", text).text) != NULL;
}

typedef struct {
    const char *suffix;
    double factor;
} unit;

/* Gives -1 for text that is not a count. */
static int64_t quantity_count(span text)
{
    int64_t count = 0;
    for (size_t i = 0; i < text.size; i++) {
        const int digit = text.data[i] - '0';
        if (digit < 0 || digit > 9 || count > (INT64_MAX - digit) / 10) {
            return -1;
        }
        count = count * 10 + digit;
    }
    return text.size > 0 ? count : -1;
}

/* Reads a number that ends in one of `units`, or gives -1. */
static double measure(const char *text, const unit *units, size_t count)
{
    char *end;
    const double amount = strtod(text, &end);
    for (size_t i = 0; i < count && end != text && amount >= 0; i++) {
        if (span_is(span_of(end), units[i].suffix) && amount * units[i].factor < 0x1p62) {
            return fabs(amount) * units[i].factor;
        }
    }
    return -1;
}

/* Reads text such as 500steps, or gives -1. */
static int64_t quantity_steps(const char *text)
{
    const size_t digits = strspn(text, "0123456789");
    const span suffix = span_of(text + digits);
    return span_is(suffix, "steps") || span_is(suffix, "step")
               ? quantity_count((span){text, digits})
               : -1;
}

/* Reads text such as 512M or 1.5GiB, in powers of 1,024 as in Slurm, or gives -1. */
static int64_t quantity_bytes(const char *text)
{
    static const unit units[] = {
        {"", 1},         {"b", 1},       {"k", 0x1p10},   {"kb", 0x1p10},  {"kib", 0x1p10},
        {"m", 0x1p20},   {"mb", 0x1p20}, {"mib", 0x1p20}, {"g", 0x1p30},   {"gb", 0x1p30},
        {"gib", 0x1p30}, {"t", 0x1p40},  {"tb", 0x1p40},  {"tib", 0x1p40},
    };
    return (int64_t)measure(text, units, COUNT_OF(units));
}

/* Reads text such as 100ms or 7d, or gives -1. If `may_be_bare`, a number alone is seconds. */
static int64_t quantity_milliseconds(const char *text, bool may_be_bare)
{
    static const unit units[] = {{"ms", 1},   {"s", 1e3},   {"m", 6e4}, {"min", 6e4},
                                 {"h", 36e5}, {"d", 864e5}, {"", 1e3}};
    return llround(measure(text, units, COUNT_OF(units) - !may_be_bare));
}

static bool is_within(const option *of, double value)
{
    return value >= of->least && value <= of->most;
}

static bool read_widths(const option *of, const char *text, width_list *out)
{
    out->count = 0;
    for (const char *at = text; out->count < ZOO_MAX_LAYERS; at++) {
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
static short_text set_numbers(options *self, const option *of, const char *text)
{
    short_text wanted = {{0}};
    int64_t whole = UNSET;
    if (of->type == REAL) {
        const double value = measure(text, &(unit){"", 1}, 1);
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
                    ZOO_MAX_LAYERS, of->most);
    } else if (of->type == INTERVAL) {
        const interval every = {quantity_steps(text), quantity_milliseconds(text, false)};
        if (is_within(of, (double)MAX(every.steps, every.milliseconds))) {
            *MEMBER(interval, self, of) = every;
            return wanted;
        }
        wanted = (short_text){"a time or a number of steps, such as 30s, 5m or 500steps"};
    } else if (of->type == SIZE) {
        whole = quantity_bytes(text);
        wanted = (short_text){"a size such as 512M or 4G"};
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
    const bool is_empty = text != NULL && text[0] == '\0' && (of->commands & MAY_BE_EMPTY) == 0;
    if ((of->type == SWITCH) != (text == NULL) || is_empty) {
        return FAIL(error, MUSTER_INVALID,
                    of->type == SWITCH ? "--%s takes no value" : "--%s needs a value", name);
    }
    if (of->type == SWITCH) {
        *MEMBER(bool, self, of) = true;
        return MUSTER_OK;
    }
    if (of->type == NAMES || of->type == PATHS) {
        strings *list = MEMBER(strings, self, of);
        if ((of->commands & ONCE) != 0 && strings_find(list, text) < list->count) {
            return MUSTER_OK;
        }
        return of->type == NAMES ? name_list_split(text, list, error)
                                 : strings_add(list, span_of(text), error);
    }
    if (of->type == TEXT || (of->type == CHOICE && is_choice(of->info.value, text))) {
        char **owned = MEMBER(char *, self, of);
        if ((of->commands & ONCE) != 0 && *owned != NULL && strcmp(*owned, text) != 0) {
            return FAIL(error, MUSTER_INVALID,
                        "--%s is given twice, as \"%s\" and \"%s\", and takes only one", name,
                        text_excerpt(span_of(*owned)).text, text_excerpt(span_of(text)).text);
        }
        free(*owned);
        *owned = strdup(text);
        return *owned != NULL ? MUSTER_OK : FAIL_MEMORY(error);
    }
    const short_text wanted =
        of->type == CHOICE ? text_format("%s", of->info.value) : set_numbers(self, of, text);
    return wanted.text[0] == '\0' ? MUSTER_OK
                                  : FAIL(error, MUSTER_INVALID, "--%s takes %s, not \"%s\"", name,
                                         wanted.text, text_excerpt(span_of(text)).text);
}

muster_status options_set(options *self, command_bit command, const char *name, const char *text,
                          muster_error *error)
{
    const option *of = options_find(command, name);
    if (strcmp(name, "out") == 0 && text != NULL && lake_is_url(text)) {
        return FAIL(error, MUSTER_INVALID, "--out %s: Muster only reads from S3; name a local path",
                    text);
    }
    return of != NULL ? set(self, of, text, error)
                      : FAIL(error, MUSTER_INVALID, "this command has no option --%s", name);
}

/* The text of an option that holds one value, or "" if it is not set. */
static short_text spell(const options *self, const option *of)
{
    short_text out = {{0}};
    if (of->type == SWITCH) {
        return *MEMBER(bool, self, of) ? (short_text){"on"} : out;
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
    const option *of = options_find(FOR_TRAIN | FOR_JOIN, name);
    assert(of != NULL && of->type != NAMES && of->type != PATHS && of->type != INTERVAL);
    return spell(self, of).text[0] == '\0' ? set(self, of, text, error) : MUSTER_OK;
}

static json_t *spell_all(const options *self, unsigned mark)
{
    json_t *settings = json_object();
    for (const option *of = OPTION_TABLE; of < OPTION_TABLE + OPTION_COUNT; of++) {
        const short_text text = (of->commands & mark) != 0 ? spell(self, of) : (short_text){{0}};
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

/* A new option of the groups "input" and "events" counts by itself, unless it is a
 * model's setting. */
static bool affects_reading(const option *of)
{
    static const char *const others = "label|target|loss|holdout-last|event-time|event-columns";
    return (of->commands & FOR_TRAIN) != 0 &&
           (is_choice(others, of->info.name) ||
            (is_choice("input|events", of->info.group) && (of->commands & SHAPES) == 0));
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

uint64_t options_hash_reading(const options *self)
{
    uint64_t hash = 0;
    for (const option *of = OPTION_TABLE; of < OPTION_TABLE + OPTION_COUNT; of++) {
        if (!affects_reading(of)) {
            continue;
        }
        hash = hash_text(hash, of->info.name);
        if (of->type == NAMES || of->type == PATHS) {
            const strings *list = MEMBER(strings, self, of);
            for (size_t i = 0; i < list->count; i++) {
                hash = hash_text(hash, list->items[i]);
            }
        } else if (of->type == TEXT && *MEMBER(char *, self, of) != NULL) {
            hash = hash_text(hash, *MEMBER(char *, self, of));
        } else {
            hash = hash_text(hash, spell(self, of).text);
        }
    }
    return hash;
}

json_t *options_agreed(const options *self)
{
    return spell_all(self, AGREED);
}

muster_status options_adopt(options *self, const json_t *agreed, muster_error *error)
{
    for (const option *of = OPTION_TABLE; of < OPTION_TABLE + OPTION_COUNT; of++) {
        const char *text = json_text_at(agreed, of->info.name);
        if ((of->commands & AGREED) != 0 && text[0] != '\0') {
            TRY(set(self, of, of->type == SWITCH ? NULL : text, error));
        }
    }
    return MUSTER_OK;
}
