/* Prometheus's text format, version 0.0.4. A timer is a summary, and events are counted. */
#include "metrics/latest.h"

#include <ctype.h>

#define TEXT(out, text) ARRAY_APPEND(out, text, strlen(text), error)

typedef struct {
    char text[256];
} word;

static word safe_word(const char *before, const char *name, const char *after)
{
    word out = {""};
    text_append(out.text, sizeof out.text, "%s%.200s%s", before, name, after);
    for (char *next = out.text; *next != '\0'; next++) {
        const unsigned char byte = (unsigned char)*next;
        const bool stays = byte < 0x80 && (isalpha(byte) || (isdigit(byte) && next > out.text));
        *next = (char)(stays ? byte : '_');
    }
    return out;
}

static word family_of(const json_t *sample)
{
    const char *ending = sample_is(sample, "event")     ? "_events_total"
                         : sample_is(sample, "counter") ? "_total"
                                                        : "";
    return safe_word("muster_", json_text_at(sample, "name"), ending);
}

/* Prometheus keeps some names for itself, and refuses a whole scrape for one misuse. */
static word label_of(const char *key)
{
    const word plain = safe_word("", key, "");
    const bool is_taken = plain.text[0] == '_' || key[0] == '\0' || strcmp(key, "quantile") == 0;
    return is_taken ? safe_word("tag_", key, "") : plain;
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
    const word family = family_of(sample);
    size_t labels = 0;
    const char *key;
    const json_t *tag;
    TRY(TEXT(out, family.text));
    TRY(TEXT(out, ending));
    json_object_foreach (json_object_get(sample, "tags"), key, tag) {
        const word name = label_of(key);
        TRY(append_label(out, labels++ == 0, name.text, json_string_value(tag), error));
    }
    if (quantile != NULL) {
        TRY(append_label(out, labels++ == 0, "quantile", quantile, error));
    }
    const double value = json_real_at(sample, field);
    phrase rest = {""};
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
        char head[3 * sizeof(word)] = "";
        text_append(head, sizeof head, "# HELP %s See docs/watching.md in Muster.\n# TYPE %s %s\n",
                    family, family, type);
        TRY(TEXT(out, head));
        for (size_t i = 0; i < json_array_size(samples); i++) {
            TRY(append_sample(out, json_array_get(samples, i), error));
        }
    }
    return MUSTER_OK;
}

/* The lines of one name must stand together. */
muster_status latest_to_prometheus(json_t *table, byte_array *out, muster_error *error)
{
    json_t *families = json_object();
    int failures = 0;
    const char *series;
    json_t *sample;
    json_object_foreach (table, series, sample) {
        const word family = family_of(sample);
        if (json_object_get(families, family.text) == NULL) {
            json_object_set_new(families, family.text, json_array());
        }
        failures |= json_array_append(json_object_get(families, family.text), sample);
    }
    const muster_status status =
        failures == 0 ? append_families(families, out, error) : FAIL_MEMORY(error);
    json_decref(families);
    return status;
}
