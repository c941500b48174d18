#include "tuning/trial_flags.h"

#include "base/random.h"
#include "base/text.h"

#define MOST_CHOICES 5
#define LEAST_BATCH 16

typedef enum {
    CHOICE_VALUE,  /* The choices are the flag's values. */
    CHOICE_FACTOR, /* They multiply its default. */
    CHOICE_ROWS,   /* They multiply its default, which is a whole number of rows. */
} choice_kind;

/* A flag that trials vary. A choice that is listed twice is tried twice as often. */
typedef struct {
    const char *name;
    choice_kind kind;
    bool is_shape;         /* A model that is continued cannot change it. */
    const char *only_from; /* It is varied only if its default is this. May be NULL. */
    const char *choices[MOST_CHOICES];
} varied_flag;

static const varied_flag VARIED[] = {
    {.name = "model", .is_shape = true, .only_from = "deepfm", .choices = {"dcn", "deepfm", "dcn"}},
    {.name = "dim", .is_shape = true, .only_from = "16", .choices = {"8", "16", "32", "32", "48"}},
    {.name = "hidden", .is_shape = true, .choices = {"64,32", "128,64", "256,128", "128,64,32"}},
    {.name = "learning-rate", .kind = CHOICE_FACTOR, .choices = {"0.5", "1", "1.5", "2.5"}},
    {.name = "dense-rate", .kind = CHOICE_FACTOR, .choices = {"0.5", "1", "2", "3"}},
    {.name = "l2", .choices = {"0", "0.03", "0.1", "0.1", "0.3"}},
    {.name = "dropout", .choices = {"0", "0", "0", "0", "0.1"}},
    {.name = "batch", .kind = CHOICE_ROWS, .choices = {"0.5", "1", "1", "2"}},
    {.name = "average", .choices = {"0.1", "0.2", "0.3"}},
    {.name = "dim", .is_shape = true, .only_from = "64", .choices = {"32", "96", "128"}},
    {.name = "dim", .is_shape = true, .only_from = "128", .choices = {"64", "192", "256"}},
};

/* Each stretch of as many trials as there are choices takes each choice once. */
static const char *pick(size_t flag, size_t trial)
{
    const char *const *choices = VARIED[flag].choices;
    size_t count = 1;
    while (count < MOST_CHOICES && choices[count] != NULL) {
        count++;
    }
    const uint64_t stream = random_stream(0, RANDOM_TRIAL, flag);
    const uint64_t bits = random_at(stream, trial);
    size_t rank = 0; /* Of this trial's random number among those of its stretch. */
    for (size_t other = trial - trial % count, i = 0; i < count; i++) {
        rank += random_at(stream, other + i) < bits;
    }
    return choices[rank];
}

static short_text vary(size_t flag, size_t trial, const char *usual)
{
    const char *choice = pick(flag, trial);
    const double scaled = strtod(usual, NULL) * strtod(choice, NULL);
    if (VARIED[flag].kind == CHOICE_VALUE) {
        return text_format("%s", choice);
    }
    return VARIED[flag].kind == CHOICE_FACTOR ? text_format("%.3g", scaled)
                                              : text_format("%.0f", MAX(scaled, LEAST_BATCH));
}

json_t *trial_flags_create(size_t index, const json_t *defaults, const json_t *given,
                           bool has_parent)
{
    json_t *flags = json_object();
    for (size_t i = 0; i < COUNT_OF(VARIED); i++) {
        const varied_flag *flag = &VARIED[i];
        const char *usual = json_text_at(defaults, flag->name);
        if (usual[0] == '\0' || json_object_get(given, flag->name) != NULL ||
            (flag->is_shape && has_parent) ||
            (flag->only_from != NULL && strcmp(usual, flag->only_from) != 0)) {
            continue;
        }
        json_t *value = json_string(index == 0 ? usual : vary(i, index - 1, usual).text);
        if (json_object_set_new(flags, flag->name, value) != 0) {
            json_decref(flags);
            return NULL;
        }
    }
    return flags;
}

json_t *trial_flags_spell(json_t *flags)
{
    char line[400] = "";
    const char *name;
    json_t *value;
    json_object_foreach (flags, name, value) {
        text_append(line, sizeof line, "%s--%s %s", line[0] != '\0' ? " " : "", name,
                    json_text_at(flags, name));
    }
    return json_string(line);
}
