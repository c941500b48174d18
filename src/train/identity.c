#include "train/identity.h"

#include "feature_store/stored.h"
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
    json_t *store;
    TRY(feature_store_describe(&data->store, &store, error));
    if (store != NULL && json_object_set_new(*out, "feature_store", store) != 0) {
        return FAIL_MEMORY(error);
    }
    return network == NULL || json_object_set_new(*out, "graph", graph_to_json(network)) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

const char *identity_setting(const json_t *settings, const char *name)
{
    static const char *const implied[][2] = {
        {"recipe", "1"}, {"numbers", "bins"}, {"average", "0"}, {"shuffle", "rows"}};
    const char *text = json_text_at(settings, name);
    for (size_t i = 0; text[0] == '\0' && i < COUNT_OF(implied); i++) {
        text = strcmp(name, implied[i][0]) == 0 ? implied[i][1] : text;
    }
    return text;
}

uint64_t identity_recipe(const json_t *identity)
{
    return strtoull(identity_setting(json_object_get(identity, "settings"), "recipe"), NULL, 10);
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

/* The texts under `key`, as a flag takes them. */
static short_text list_in(const json_t *object, const char *key)
{
    const json_t *words = json_object_get(object, key);
    short_text out = {{0}};
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        text_append(out.text, sizeof out.text, "%s%s", i > 0 ? "," : "",
                    word != NULL && word[0] != '\0' ? word : "\"\"");
    }
    return text_excerpt(span_of(out.text));
}

static short_text kind_in(const json_t *fields, const char *name)
{
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *column = json_array_get(fields, i);
        if (strcmp(json_text_at(column, "name"), name) == 0) {
            const char *space = json_text_at(column, "space");
            short_text out = {{0}};
            text_append(out.text, sizeof out.text, "%s%s%s", json_text_at(column, "kind"),
                        space[0] != '\0' ? " of " : "", space);
            return out;
        }
    }
    return (short_text){"absent or ignored"};
}

/* The heads of a stored schema, as the flags that ask for them. */
static path heads_in(const json_t *layout)
{
    const json_t *heads = json_object_get(layout, "heads");
    path out = {{0}};
    if (json_object_get(layout, "label") != NULL) {
        return path_format(" --label %s", json_text_at(layout, "label"));
    }
    for (size_t i = 0; i < json_array_size(heads); i++) {
        const json_t *head = json_array_get(heads, i);
        const char *name = json_text_at(head, "name");
        const char *loss = json_text_at(head, "loss");
        const json_t *positives = json_object_get(head, "positives");
        if (loss_kind_named(loss) == LOSS_LOGISTIC) {
            text_append(out.text, sizeof out.text, " --label %s", name);
        } else {
            text_append(out.text, sizeof out.text, " --target %s --loss %s", name, loss);
        }
        if (positives != NULL) {
            text_append(out.text, sizeof out.text, " --positives %s=%s", name,
                        list_in(head, "positives").text);
        }
        if (json_object_get(head, "negative-rate") != NULL) {
            text_append(out.text, sizeof out.text, " --negative-rate %g",
                        json_real_at(head, "negative-rate"));
        }
    }
    return out;
}

static void compare_heads(const json_t *before, const json_t *now, differences *found)
{
    if (json_object_get(before, "heads") == NULL && json_object_get(now, "heads") == NULL) {
        compare_flag(before, now, "label", found);
        return;
    }
    const path was = heads_in(before);
    const path is = heads_in(now);
    if (strcmp(was.text, is.text) != 0) {
        DIFFER(found, "it had%s and now has%s", was.text[0] != '\0' ? was.text : " no --label",
               is.text[0] != '\0' ? is.text : " no --label");
    }
}

/* `table` is "" for the main input, and otherwise says which side table the schemas are of. */
static void compare_columns(const json_t *before, const json_t *now, const char *table,
                            differences *found)
{
    const json_t *sides[] = {json_object_get(before, "fields"), json_object_get(now, "fields")};
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < json_array_size(sides[side]); i++) {
            const char *name = json_text_at(json_array_get(sides[side], i), "name");
            const short_text was = kind_in(sides[0], name);
            const short_text is = kind_in(sides[1], name);
            if (strcmp(was.text, is.text) != 0 &&
                (side == 0 || strcmp(was.text, kind_in(NULL, name).text) == 0)) {
                DIFFER(found, "column \"%s\"%s was %s and is now %s", name, table, was.text,
                       is.text);
            }
        }
    }
}

static void compare_side_tables(const json_t *before, const json_t *now, differences *found)
{
    static const char *const names[] = {"users", "items"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *had = json_object_get(before, names[i]);
        const json_t *has = json_object_get(now, names[i]);
        if ((had == NULL) != (has == NULL)) {
            DIFFER(found, "--%s was %s", names[i],
                   had != NULL ? "given and now is not" : "not given and now is");
        } else if (!is_same(before, now, names[i])) {
            compare_columns(json_object_get(had, "schema"), json_object_get(has, "schema"),
                            path_format(" of --%s", names[i]).text, found);
            if (found->text[0] == '\0') {
                DIFFER(found, "the table of --%s has changed", names[i]);
            }
        }
    }
}

static void compare_schemas(const json_t *before, const json_t *now, differences *found)
{
    static const char *const flags[] = {"positive", "weight", "user",
                                        "item",     "time",   "list-separator"};
    compare_heads(before, now, found);
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        compare_flag(before, now, flags[i], found);
    }
    if (!is_same(before, now, "missing")) {
        DIFFER(found, "--missing was %s and is now %s", or_none(list_in(before, "missing").text),
               or_none(list_in(now, "missing").text));
    }
    compare_columns(before, now, "", found);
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

    json_t *before = json_object_get(stored, "settings");
    json_t *now = json_object_get(ours, "settings");
    const bool has_same_numbers =
        strcmp(identity_setting(before, "numbers"), identity_setting(now, "numbers")) == 0;
    if (has_same_numbers) {
        compare_side_tables(json_object_get(stored, "feature_store"),
                            json_object_get(ours, "feature_store"), &found);
    }
    /* If the rows are not read alike, their fingerprints differ anyway. */
    const bool is_read_alike = found.text[0] == '\0' && has_same_numbers;
    compare_rows(had, has, "train", "input data", is_read_alike, &found);
    compare_rows(had, has, "valid", "--valid data", is_read_alike && is_same(had, has, "train"),
                 &found);
    if (is_read_alike && found.text[0] == '\0' && !is_same(stored, ours, "feature_store")) {
        DIFFER(&found, "%s", "the users' events in the input data have changed");
    }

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
    /* The holdout decides a target's mean, so another --seed changes the schema too. */
    if (found.text[0] == '\0' && !is_same(stored, ours, "schema")) {
        DIFFER(&found, "%s", "numbers in the input data have changed");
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
