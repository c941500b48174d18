#include "listing/partition.h"

#include "base/file.h"
#include "cell/cell.h"

#include <ctype.h>

#define HIVE_NULL "__HIVE_DEFAULT_PARTITION__"

bool partition_is_folder(span name)
{
    const char *equals = memchr(name.data, '=', name.size);
    return equals != NULL && equals != name.data;
}

size_t partition_start(const char *operand, bool is_directory)
{
    size_t start = strlen(operand);
    for (bool is_file = !is_directory; start > 0; is_file = false) {
        const size_t end = start - (operand[start - 1] == '/');
        const char *slash = memrchr(operand, '/', end);
        const size_t begin = slash != NULL ? (size_t)(slash - operand) + 1 : 0;
        const span part = {operand + begin, end - begin};
        if (!is_file && part.size > 0 && !span_is(part, ".") && !partition_is_folder(part)) {
            break;
        }
        start = begin;
    }
    return start;
}

/* Writers spell a character that a folder's name cannot hold as %XX. A NUL stays spelled so. */
static path unescape(span text)
{
    path out = {{0}};
    for (size_t i = 0, size = 0; i < MIN(text.size, (size_t)PATH_MAX); i++) {
        const char *at = text.data + i;
        const bool is_escape =
            *at == '%' && i + 2 < text.size && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        const long byte = is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : 0;
        out.text[size++] = (char)(byte != 0 ? byte : *at);
        i += byte != 0 ? 2 : 0;
    }
    return out;
}

static muster_status add_folders(partition *self, const char *folders, muster_error *error)
{
    for (const char *slash; (slash = strchr(folders, '/')) != NULL; folders = slash + 1) {
        if (partition_is_folder((span){folders, (size_t)(slash - folders)})) {
            const span key = {folders, strcspn(folders, "=")};
            const span value = {folders + key.size + 1, (size_t)(slash - folders) - key.size - 1};
            TRY(cell_add_name(&self->names, span_of(unescape(key).text), error));
            TRY(strings_add(&self->values,
                            span_of(span_is(value, HIVE_NULL) ? "" : unescape(value).text), error));
        }
    }
    return MUSTER_OK;
}

muster_status partition_read(partition *self, const char *name, size_t start, muster_error *error)
{
    TRY(add_folders(self, name + start, error));
    self->counted = self->names.count;
    return add_folders(self, name, error);
}

bool partition_holds_integer(const partition *self, const char *name)
{
    const char *value = self->values.items[strings_find(&self->names, name)];
    char *end;
    const long long number = strtoll(value, &end, 10);
    return *end == '\0' && value[0] != '+' && !isspace((uint8_t)value[0]) && number >= INT32_MIN &&
           number <= INT32_MAX;
}

void partition_respell_integer(partition *self, const char *name)
{
    for (size_t i = 0; i < self->counted; i++) {
        char *digits = self->values.items[i] + (self->values.items[i][0] == '-');
        while (strcmp(self->names.items[i], name) == 0 && digits[0] == '0' && digits[1] != '\0') {
            memmove(digits, digits + 1, strlen(digits));
        }
    }
}

void partition_free(partition *self)
{
    strings_free(&self->names);
    strings_free(&self->values);
}
