#include "follow/file_name.h"

#include "base/text.h"
#include "listing/listing.h"

bool file_name_is_after(const char *name, const char *other)
{
    return name != NULL && (other == NULL || listing_compare(name, other) > 0);
}

muster_status file_name_set(char **owned, const char *name, muster_error *error)
{
    char *copy = name != NULL ? strdup(name) : NULL;
    if (name != NULL && copy == NULL) {
        return FAIL_MEMORY(error);
    }
    free(*owned);
    *owned = copy;
    return MUSTER_OK;
}

json_t *file_name_to_json(const char *name)
{
    if (name == NULL) {
        return json_null();
    }
    if (text_valid_prefix(span_of(name)) == strlen(name)) {
        return json_string(name);
    }
    json_t *bytes = json_array();
    for (const char *next = name; *next != '\0'; next++) {
        if (json_array_append_new(bytes, json_integer((uint8_t)*next)) != 0) {
            json_decref(bytes);
            return NULL;
        }
    }
    return bytes;
}

muster_status file_name_from_json(char **owned, const json_t *from, muster_error *error)
{
    if (!json_is_array(from)) {
        return file_name_set(owned, json_string_value(from), error);
    }
    AUTO_FREE char *name = NULL;
    TRY(ALLOCATE(&name, json_array_size(from) + 1, error));
    for (size_t i = 0; i < json_array_size(from); i++) {
        name[i] = (char)json_integer_value(json_array_get(from, i));
    }
    return file_name_set(owned, name, error);
}
