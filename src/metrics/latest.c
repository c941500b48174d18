/* The text is Prometheus's format 0.0.4, in which a timer is a summary and events are counted. */
#include "metrics/latest.h"

#include "base/hash.h"
#include "metrics/registry.h"

#include <ctype.h>

#define TEXT(out, text) ARRAY_APPEND(out, text, strlen(text), error)

typedef struct {
    char text[256];
} word;

/* Different names may be spelled alike, and Prometheus refuses a whole scrape for that. */
typedef struct {
    json_t *families; /* By spelling, the hash of the name that has it. */
    json_t *labels;   /* By spelling, the hash of the tag's key that has it. */
} spellings;

bool latest_add(json_t *table, const json_t *sample)
{
    const short_text series = sample_series(sample);
    json_t *kept = json_object_get(table, series.text);
    if (kept == NULL) {
        if (sample_is(sample, "event") && json_object_size(table) >= REGISTRY_MAX_METRICS) {
            return false;
        }
        kept = json_pack("{ss ss so}", "name", json_text_at(sample, "name"), "type",
                         json_text_at(sample, "type"), "tags",
                         json_deep_copy(json_object_get(sample, "tags")));
        if (json_object_set_new(table, series.text, kept) != 0) {
            return false;
        }
    }
    if (sample_is(sample, "event")) {
        json_object_set_new(kept, "value",
                            json_integer((json_int_t)json_count_at(kept, "value") + 1));
    } else if (sample_is(sample, "timer")) {
        const uint64_t count = json_count_at(kept, "count") + json_count_at(sample, "count");
        const double sum = fmax(json_real_at(kept, "sum"), 0) + json_real_at(sample, "sum");
        json_object_update_new(kept, json_deep_copy(sample));
        json_object_update_new(
            kept, json_pack("{sI so}", "count", (json_int_t)count, "sum", json_figure(sum)));
    } else {
        json_object_set_new(kept, "value", json_deep_copy(json_object_get(sample, "value")));
    }
    return true;
}

static word safe_word(const char *before, const char *name)
{
    word out = {""};
    text_append(out.text, sizeof out.text, "%s%.200s", before, name);
    for (char *next = out.text; *next != '\0'; next++) {
        const unsigned char byte = (unsigned char)*next;
        const bool stays = byte < 0x80 && (isalpha(byte) || (isdigit(byte) && next > out.text));
        *next = (char)(stays ? byte : '_');
    }
    return out;
}

static word with_ending(word stem, const char *ending)
{
    text_append(stem.text, sizeof stem.text, "%s", ending);
    return stem;
}

/* Reserves `stem` with each of `endings`, which end in NULL, for the name whose hash is `hash`. If
 * another name has one of them, the hash is added to the stem. Returns it with the first ending. */
static word reserve(json_t *owners, word stem, const char *const *endings, uint64_t hash)
{
    const short_text mark = text_hex(hash);
    bool is_taken = false;
    for (size_t i = 0; endings[i] != NULL; i++) {
        const char *owner = json_text_at(owners, with_ending(stem, endings[i]).text);
        is_taken = is_taken || (owner[0] != '\0' && strcmp(owner, mark.text) != 0);
    }
    if (is_taken) {
        text_append(stem.text, sizeof stem.text, "_%s", mark.text);
    }
    for (size_t i = 0; endings[i] != NULL; i++) {
        json_object_set_new(owners, with_ending(stem, endings[i]).text, json_string(mark.text));
    }
    return with_ending(stem, endings[0]);
}

static word family_of(const spellings *taken, const json_t *sample)
{
    const char *name = json_text_at(sample, "name");
    const char *type = json_text_at(sample, "type");
    const char *ending = sample_is(sample, "event")     ? "_events_total"
                         : sample_is(sample, "counter") ? "_total"
                                                        : "";
    const char *const endings[] = {ending, sample_is(sample, "timer") ? "_sum" : NULL, "_count",
                                   NULL};
    return reserve(taken->families, safe_word("muster_", name), endings,
                   XXH3_64bits_withSeed(name, strlen(name), XXH3_64bits(type, strlen(type))));
}

/* Prometheus keeps some names for itself. */
static word label_of(const spellings *taken, const char *key)
{
    const word plain = safe_word("", key);
    const bool is_reserved = plain.text[0] == '_' || key[0] == '\0' || strcmp(key, "quantile") == 0;
    return reserve(taken->labels, is_reserved ? safe_word("tag_", key) : plain,
                   (const char *const[]){"", NULL}, XXH3_64bits(key, strlen(key)));
}

/* A copy of the sample, with its name and its tags' keys as Prometheus gets them. */
static json_t *respell(const spellings *taken, json_t *sample)
{
    json_t *labels = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(sample, "tags"), key, value) {
        json_object_set(labels, label_of(taken, key).text, value);
    }
    json_t *copy = json_copy(sample);
    if (json_object_update_new(copy, json_pack("{ss so}", "name", family_of(taken, sample).text,
                                               "tags", labels)) != 0) {
        json_decref(copy);
        return NULL;
    }
    return copy;
}

static muster_status append_label(byte_array *out, bool is_first, const char *name,
                                  const char *value, muster_error *error)
{
    TRY(TEXT(out, is_first ? "{" : ","));
    TRY(TEXT(out, name));
    TRY(TEXT(out, "=\""));
    for (; *value != '\0'; value++) {
        TRY(ARRAY_APPEND(out, "\\", strchr("\\\"\n", *value) != NULL, error));
        TRY(ARRAY_APPEND(out, *value == '\n' ? "n" : value, 1, error));
    }
    return TEXT(out, "\"");
}

/* `quantile` may be NULL. */
static muster_status append_line(byte_array *out, const json_t *sample, const char *ending,
                                 const char *quantile, const char *field, muster_error *error)
{
    size_t labels = 0;
    const char *key;
    const json_t *tag;
    TRY(TEXT(out, json_text_at(sample, "name")));
    TRY(TEXT(out, ending));
    json_object_foreach (json_object_get(sample, "tags"), key, tag) {
        TRY(append_label(out, labels++ == 0, key, json_string_value(tag), error));
    }
    if (quantile != NULL) {
        TRY(append_label(out, labels++ == 0, "quantile", quantile, error));
    }
    const double value = json_real_at(sample, field);
    short_text rest = {""};
    text_append(rest.text, sizeof rest.text, isnan(value) ? "%s NaN\n" : "%s %.15g\n",
                labels > 0 ? "}" : "", value);
    return TEXT(out, rest.text);
}

static muster_status append_sample(byte_array *out, const json_t *sample, muster_error *error)
{
    if (!sample_is(sample, "timer")) {
        return append_line(out, sample, "", NULL, "value", error);
    }
    TRY(append_line(out, sample, "", "0.5", "p50", error));
    TRY(append_line(out, sample, "", "0.9", "p90", error));
    TRY(append_line(out, sample, "", "0.99", "p99", error));
    TRY(append_line(out, sample, "_sum", NULL, "sum", error));
    return append_line(out, sample, "_count", NULL, "count", error);
}

static muster_status append_families(json_t *families, byte_array *out, muster_error *error)
{
    const char *family;
    const json_t *samples;
    json_object_foreach (families, family, samples) {
        const json_t *first = json_array_get(samples, 0);
        const char *type = sample_is(first, "timer")   ? "summary"
                           : sample_is(first, "gauge") ? "gauge"
                                                       : "counter";
        char heading[3 * sizeof(word)] = "";
        text_append(heading, sizeof heading, "# HELP %s See Muster's manual.\n# TYPE %s %s\n",
                    family, family, type);
        TRY(TEXT(out, heading));
        for (size_t i = 0; i < json_array_size(samples); i++) {
            TRY(append_sample(out, json_array_get(samples, i), error));
        }
    }
    return MUSTER_OK;
}

/* The lines of one name must stand together. The table only grows at its end, so a series is
 * spelled the same in every scrape. */
muster_status latest_to_prometheus(json_t *table, byte_array *out, muster_error *error)
{
    json_auto_t *families = json_object();
    json_auto_t *family_names = json_object();
    json_auto_t *label_names = json_object();
    const spellings taken = {.families = family_names, .labels = label_names};
    int failures = 0;
    const char *series;
    json_t *sample;
    json_object_foreach (table, series, sample) {
        json_t *spelled = respell(&taken, sample);
        const char *family = json_text_at(spelled, "name");
        if (json_object_get(families, family) == NULL) {
            json_object_set_new(families, family, json_array());
        }
        failures |= json_array_append_new(json_object_get(families, family), spelled);
    }
    return failures == 0 ? append_families(families, out, error) : FAIL_MEMORY(error);
}
