#include "status/page.h"

#include "metrics/sample.h"

#define STATE_MARK "{STATE}"

static const unsigned char page_text[] = {
#include "page_text.inc"
};

/* The state stands in a script element, which only a "<" could end or change. In JSON that can be
 * only within a string, where it has another spelling. */
static muster_status fill(const byte_array *json, byte_array *out, muster_error *error)
{
    const char *text = (const char *)page_text;
    const char *mark = strstr(text, STATE_MARK);
    TRY(ARRAY_APPEND(out, text, (size_t)(mark - text), error));
    for (size_t i = 0; i < json->count; i++) {
        const span next = json->at[i] == '<' ? span_of("\\u003c") : (span){json->at + i, 1};
        TRY(ARRAY_APPEND(out, next.data, next.size, error));
    }
    const span rest = span_of(mark + strlen(STATE_MARK));
    return ARRAY_APPEND(out, rest.data, rest.size, error);
}

muster_status page_write(const json_t *state, byte_array *out, muster_error *error)
{
    byte_array json = {0};
    const muster_status status =
        sample_append_line(&json, state) ? fill(&json, out, error) : FAIL_MEMORY(error);
    free(json.at);
    return status;
}
