#include "cell/name_list.h"

muster_status name_list_split(const char *text, strings *out, muster_error *error)
{
    for (const char *at = text;; at++) {
        const char *close = *at == '"' ? strchr(at + 1, '"') : NULL;
        const span name =
            close != NULL ? (span){at + 1, (size_t)(close - at) - 1} : (span){at, strcspn(at, ",")};
        if (close != NULL && close[1] != ',' && close[1] != '\0') {
            return FAIL(error, MUSTER_INVALID,
                        "in the list %s, a comma must follow a closing quote", text);
        }
        TRY(strings_add(out, name, error));
        at = strchr(name.data + name.size, ',');
        if (at == NULL) {
            return MUSTER_OK;
        }
    }
}
