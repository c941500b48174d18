#include "serve/json_reader.h"

#include "cell/cell.h"

#include <ctype.h>
#include <math.h>
#include <utf8proc.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* No step passes a NUL, so none needs to look for the end of the text. */
typedef struct {
    const char *start; /* Of the text. */
    char *at;          /* The next byte. */
    value_list *out;
    muster_error *error;
} json_cursor;

static muster_status fail_expecting(const json_cursor *in, const char *wanted)
{
    return FAIL(in->error, MUSTER_INVALID, "the body is not JSON: expected %s at byte %zu", wanted,
                (size_t)(in->at - in->start) + 1);
}

static inline void skip_space(json_cursor *in)
{
    while (*in->at == ' ' || *in->at == '\n' || *in->at == '\r' || *in->at == '\t') {
        in->at++;
    }
}

/* Passes white space, and then `mark` if that comes next. */
static inline bool take(json_cursor *in, char mark)
{
    skip_space(in);
    const bool is_there = *in->at == mark;
    in->at += is_there;
    return is_there;
}

static inline muster_status add_value(json_cursor *in, value_kind kind, const char *text,
                                      const char *end)
{
    value_list *out = in->out;
    if (out->count == out->capacity) {
        TRY(ARRAY_RESERVE(out, out->count + 1, in->error));
    }
    out->at[out->count++] = (request_value){
        .text = text, .size = (uint32_t)(end - text), .extent = 1, .kind = kind & 7U};
    return MUSTER_OK;
}

/* The code of the escape \uXXXX at `text`, or -1 if there is none. */
static int32_t escaped_code(const char *text)
{
    char digits[5] = "";
    if (text[0] != '\\' || text[1] != 'u') {
        return -1;
    }
    for (size_t i = 0; i < 4; i++) {
        if (!isxdigit((unsigned char)text[2 + i])) {
            return -1;
        }
        digits[i] = text[2 + i];
    }
    return (int32_t)strtol(digits, NULL, 16);
}

/* Writes what the next escape stands for at *to, and moves past both. Half of a surrogate pair
 * becomes bytes that are not UTF-8, which is refused only if the model reads that value. */
static muster_status undo_escape(json_cursor *in, char **to)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = in->at[1] != '\0' ? strchr(letters, in->at[1]) : NULL;
    if (letter != NULL) {
        *(*to)++ = meanings[letter - letters];
        in->at += 2;
        return MUSTER_OK;
    }
    int32_t code = escaped_code(in->at);
    if (code < 0) {
        return fail_expecting(in, "an escape such as \\n or \\u00e9");
    }
    in->at += strlen("\\uXXXX");
    const int32_t low = code >= 0xd800 && code < 0xdc00 ? escaped_code(in->at) : -1;
    if (low >= 0xdc00 && low < 0xe000) {
        code = 0x10000 + (code - 0xd800) * 0x400 + (low - 0xdc00);
        in->at += strlen("\\uXXXX");
    }
    *to += utf8proc_encode_char(code, (utf8proc_uint8_t *)*to);
    return MUSTER_OK;
}

/* Reads a string whose opening quote has been passed. */
static inline muster_status read_string(json_cursor *in)
{
    const char *text = in->at;
    char *to = in->at;
    while ((unsigned char)*to >= ' ' && *to != '"' && *to != '\\') {
        to++;
    }
    in->at = to;
    while (*in->at != '"') {
        if ((unsigned char)*in->at < ' ') {
            return fail_expecting(in, "a closing quote");
        }
        if (*in->at == '\\') {
            TRY(undo_escape(in, &to));
        } else {
            *to++ = *in->at++;
        }
    }
    in->at++;
    return add_value(in, VALUE_STRING, text, to);
}

/* Passes one or more digits. */
static inline muster_status take_digits(json_cursor *in)
{
    if (!cell_is_digit(*in->at)) {
        return fail_expecting(in, "a digit");
    }
    while (cell_is_digit(*in->at)) {
        in->at++;
    }
    return MUSTER_OK;
}

static muster_status read_number(json_cursor *in)
{
    const char *text = in->at;
    in->at += *in->at == '-';
    if (*in->at == '0') {
        in->at++;
    } else {
        TRY(take_digits(in));
    }
    if (*in->at == '.') {
        in->at++;
        TRY(take_digits(in));
    }
    if (*in->at == 'e' || *in->at == 'E') {
        in->at += in->at[1] == '+' || in->at[1] == '-' ? 2 : 1;
        TRY(take_digits(in));
    }
    return add_value(in, VALUE_NUMBER, text, in->at);
}

static muster_status read_word(json_cursor *in)
{
    static const struct {
        const char *word;
        value_kind kind;
    } words[] = {
        {.word = "null", .kind = VALUE_NULL},       {.word = "true", .kind = VALUE_BOOLEAN},
        {.word = "false", .kind = VALUE_BOOLEAN},   {.word = "NaN", .kind = VALUE_NULL},
        {.word = "Infinity", .kind = VALUE_NUMBER}, {.word = "-Infinity", .kind = VALUE_NUMBER},
    };
    const char *text = in->at;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        const size_t size = strlen(words[i].word);
        if (strncmp(text, words[i].word, size) == 0) {
            in->at += size;
            return add_value(in, words[i].kind, text, words[i].kind == VALUE_NULL ? text : in->at);
        }
    }
    return fail_expecting(in, "a value");
}

static muster_status read_key(json_cursor *in)
{
    TRY(take(in, '"') ? read_string(in) : fail_expecting(in, "a key in double quotes"));
    return take(in, ':') ? MUSTER_OK : fail_expecting(in, "a colon");
}

/* `depth` is the number of arrays and objects that are open. */
/* NOLINTNEXTLINE(misc-no-recursion): JSON_READER_MAX_DEPTH bounds it. */
static muster_status read_value(json_cursor *in, size_t depth)
{
    if (take(in, '"')) {
        return read_string(in);
    }
    const bool is_object = *in->at == '{';
    if (!is_object && *in->at != '[') {
        return cell_is_digit(in->at[*in->at == '-']) ? read_number(in) : read_word(in);
    }
    if (depth == JSON_READER_MAX_DEPTH) {
        return FAIL(in->error, MUSTER_INVALID, "the body is nested deeper than the limit of %d",
                    JSON_READER_MAX_DEPTH);
    }
    const size_t place = in->out->count;
    const char closing = is_object ? '}' : ']';
    TRY(add_value(in, is_object ? VALUE_OBJECT : VALUE_ARRAY, in->at, in->at));
    in->at++;
    uint32_t count = 0;
    for (; !take(in, closing); count++) {
        if (count > 0 && !take(in, ',')) {
            return fail_expecting(in, is_object ? "a comma or }" : "a comma or ]");
        }
        TRY(is_object ? read_key(in) : MUSTER_OK);
        TRY(read_value(in, depth + 1));
    }
    in->out->at[place].size = count;
    in->out->at[place].extent = (in->out->count - place) & ((1U << 29) - 1);
    return MUSTER_OK;
}

muster_status json_reader_read(char *text, size_t size, value_list *out, muster_error *error)
{
    assert(size < 1U << 29 && text[size] == '\0');
    json_cursor in = {.start = text, .at = text, .out = out, .error = error};
    in.at += cell_starts_with((span){text, size}, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    out->count = 0;
    TRY(read_value(&in, 0));
    skip_space(&in);
    return in.at == text + size ? MUSTER_OK : fail_expecting(&in, "the end");
}

bool value_equals(const request_value *self, const char *word)
{
    return value_is(self, VALUE_STRING) && self->size == strlen(word) &&
           memcmp(self->text, word, self->size) == 0;
}

const request_value *value_member(const request_value *self, const char *key)
{
    if (!value_is(self, VALUE_OBJECT)) {
        return NULL;
    }
    const request_value *found = NULL;
    for (const request_value *at = value_first(self); at < value_next(self);
         at = value_next(at + 1)) {
        found = value_equals(at, key) ? at + 1 : found;
    }
    return value_is(found, VALUE_NULL) ? NULL : found;
}

bool value_read_count(const request_value *self, size_t *out)
{
    /* What follows a number in JSON cannot continue it. */
    const double value = value_is(self, VALUE_NUMBER) ? strtod(self->text, NULL) : -1;
    if (value < 0 || value != floor(value)) {
        return false;
    }
    *out = value < 0x1p63 ? (size_t)value : SIZE_MAX;
    return true;
}
