#include "train/identity.h"

#include "graph/graph_json.h"

typedef struct {
    char text[700];
} differences;

#define DIFFER(found, format, ...)                                                                 \
    text_append((found)->text, sizeof(found)->text, "%s" format, (found)->text[0] ? "; " : "",     \
                __VA_ARGS__)

static json_t *describe(const dataset *rows)
{
    return rows->rows == 0 ? NULL
                           : json_pack("{sI ss}", "rows", (json_int_t)rows->rows, "fingerprint",
                                       text_hex(rows->fingerprint).text);
}

muster_status identity_of(json_t *settings, const training_data *data, const model *parent,
                          const graph *network, json_t **out, muster_error *error)
{
    const short_text parent_checksum = text_hex(parent != NULL ? parent->checksum : 0);
    *out = json_pack("{so so s{so so* ss*}}", "schema", schema_to_json(&data->schema), "settings",
                     settings, "data", "train", describe(&data->rows), "valid",
                     describe(&data->valid_rows), "init-from",
                     parent != NULL ? parent_checksum.text : NULL);
    if (*out == NULL) {
        return FAIL(error, MUSTER_INVALID, "--positive must be UTF-8 text");
    }
    return network == NULL || json_object_set_new(*out, "graph", graph_to_json(network)) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

const char *identity_setting(const json_t *settings, const char *name)
{
    static const char *const implied[][2] = {
        {"recipe", "1"}, {"numbers", "bins"}, {"average", "0"}};
    const char *text = json_text_at(settings, name);
    for (size_t i = 0; text[0] == '\0' && i < COUNT_OF(implied); i++) {
        text = strcmp(name, implied[i][0]) == 0 ? implied[i][1] : text;
    }
    return text;
}

static bool is_same(const json_t *before, const json_t *now, const char *key)
{
    const json_t *one = json_object_get(before, key);
    const json_t *other = json_object_get(now, key);
    return one == other || json_equal(one, other);
}

static const char *or_none(const char *text)
{
    return text[0] != '\0' ? text : "not given";
}

static void compare_flag(const json_t *before, const json_t *now, const char *name,
                         differences *found)
{
    const char *was = identity_setting(before, name);
    const char *is = identity_setting(now, name);
    if (strcmp(was, is) != 0) {
        DIFFER(found, "--%s was %s and is now %s", name, or_none(was), or_none(is));
    }
}

/* The spellings of --missing in a stored schema, as the flag takes them. */
static short_text missing_in(const json_t *layout)
{
    const json_t *words = json_object_get(layout, "missing");
    short_text out = {{0}};
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        text_append(out.text, sizeof out.text, "%s%s", i > 0 ? "," : "",
                    word != NULL && word[0] != '\0' ? word : "\"\"");
    }
    return text_excerpt(span_of(out.text));
}

static const char *kind_in(const json_t *fields, const char *name)
{
    for (size_t i = 0; i < json_array_size(fields); i++) {
        if (strcmp(json_text_at(json_array_get(fields, i), "name"), name) == 0) {
            return json_text_at(json_array_get(fields, i), "kind");
        }
    }
    return "absent or ignored";
}

static void compare_schemas(const json_t *before, const json_t *now, differences *found)
{
    compare_flag(before, now, "label", found);
    compare_flag(before, now, "positive", found);
    compare_flag(before, now, "weight", found);
    compare_flag(before, now, "list-separator", found);
    if (!is_same(before, now, "missing")) {
        DIFFER(found, "--missing was %s and is now %s", or_none(missing_in(before).text),
               or_none(missing_in(now).text));
    }
    const json_t *sides[] = {json_object_get(before, "fields"), json_object_get(now, "fields")};
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < json_array_size(sides[side]); i++) {
            const char *name = json_text_at(json_array_get(sides[side], i), "name");
            const char *was = kind_in(sides[0], name);
            const char *is = kind_in(sides[1], name);
            if (strcmp(was, is) != 0 && (side == 0 || strcmp(was, kind_in(NULL, name)) == 0)) {
                DIFFER(found, "column \"%s\" was %s and is now %s", name, was, is);
            }
        }
    }
}

static void compare_rows(const json_t *before, const json_t *now, const char *key, const char *what,
                         bool is_read_alike, differences *found)
{
    const uint64_t had = json_count_at(json_object_get(before, key), "rows");
    const uint64_t has = json_count_at(json_object_get(now, key), "rows");
    if (had != has) {
        DIFFER(found, "the %s had %s rows and now has %s", what, text_count(had).text,
               text_count(has).text);
    } else if (is_read_alike && !is_same(before, now, key)) {
        DIFFER(found, "the %s has changed, though it still has %s rows", what,
               text_count(has).text);
    }
}

muster_status identity_check(json_t *stored, json_t *ours, const char *run, muster_error *error)
{
    differences found = {{0}};
    compare_schemas(json_object_get(stored, "schema"), json_object_get(ours, "schema"), &found);

    const json_t *had = json_object_get(stored, "data");
    const json_t *has = json_object_get(ours, "data");
    if (!is_same(had, has, "init-from")) {
        DIFFER(&found, "%s", "--init-from does not give the same model");
    }
    if (!is_same(had, has, "other-party")) {
        const bool are_linked =
            json_object_get(had, "secret") != NULL && json_object_get(has, "secret") != NULL;
        DIFFER(&found, "%s",
               are_linked ? "the other party's data, columns or secret have changed"
                          : "only one of the two has another party");
    } else if (!is_same(had, has, "secret")) {
        DIFFER(&found, "%s", "its --secret was another");
    }
    const bool is_read_alike = found.text[0] == '\0'; /* If not, fingerprints differ anyway. */
    compare_rows(had, has, "train", "input data", is_read_alike, &found);
    compare_rows(had, has, "valid", "--valid data", is_read_alike && is_same(had, has, "train"),
                 &found);
    if (found.text[0] == '\0' && !is_same(stored, ours, "schema")) {
        DIFFER(&found, "%s", "numbers in the input data have changed");
    }

    json_t *before = json_object_get(stored, "settings");
    json_t *now = json_object_get(ours, "settings");
    const char *name;
    json_t *value;
    json_object_foreach (before, name, value) {
        compare_flag(before, now, name, &found);
    }
    json_object_foreach (now, name, value) {
        if (json_object_get(before, name) == NULL) {
            compare_flag(before, now, name, &found);
        }
    }
    if (found.text[0] == '\0' && !is_same(stored, ours, "graph")) {
        DIFFER(&found, "%s", "the release that began it built this model in another way");
    }
    return found.text[0] == '\0' ? MUSTER_OK
                                 : FAIL(error, MUSTER_INVALID,
                                        "%s holds a different run: %s. Choose another --out, or "
                                        "replace it with --fresh",
                                        run, found.text);
}
