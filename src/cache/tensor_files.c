#include "cache/tensor_files.h"

#include "base/checksum.h"
#include "base/json.h"

#include <fcntl.h>
#include <stdio.h>

#define COPIED_BYTES ((uint64_t)1 << 16)

static path tensor_path(const char *directory, size_t number)
{
    return path_join(directory, text_format("%zu.array", number).text);
}

static muster_status write_data(const named_tensor *from, const file *out, muster_error *error)
{
    const uint64_t size = tensor_bytes(from);
    if (from->disk == NULL) {
        return file_write(out, from->data, size, error);
    }
    char part[COPIED_BYTES];
    for (uint64_t done = 0; done < size; done += sizeof part) {
        TRY(file_read_at(from->disk, done, part, MIN(sizeof part, size - done), error));
        TRY(file_write(out, part, MIN(sizeof part, size - done), error));
    }
    return MUSTER_OK;
}

muster_status tensor_files_save(const char *directory, const tensor_list *tensors, json_t *entries,
                                muster_error *error)
{
    for (size_t i = 0; i < tensors->count; i++) {
        const named_tensor *next = &tensors->at[i];
        SCOPED(file_close) file out = {0};
        uint64_t checksum;
        TRY(file_create(&out, tensor_path(directory, i).text, error));
        TRY(write_data(next, &out, error));
        TRY(checksum_of_file(&out, 0, tensor_bytes(next), &checksum, error));
        json_t *entry =
            json_pack("{ss si sI sI sb ss}", "name", next->name, "type", (int)next->type, "rows",
                      (json_int_t)next->rows, "columns", (json_int_t)next->columns, "stays_on_disk",
                      next->disk != NULL, "checksum", text_hex(checksum).text);
        if (json_array_append_new(entries, entry) != 0) {
            return FAIL_MEMORY(error);
        }
    }
    return MUSTER_OK;
}

static muster_status load_tensor(const char *name, const json_t *entry, named_tensor *out,
                                 muster_error *error)
{
    *out = (named_tensor){.type = (tensor_type)(json_count_at(entry, "type") % TENSOR_TYPE_COUNT),
                          .rows = json_count_at(entry, "rows"),
                          .columns = json_count_at(entry, "columns")};
    snprintf(out->name, sizeof out->name, "%s", json_text_at(entry, "name"));
    SCOPED(file_close) file in = {0};
    uint64_t size;
    uint64_t checksum;
    TRY(file_open(&in, name, O_RDONLY | O_NONBLOCK, error));
    TRY(file_size(&in, &size, error));
    TRY(checksum_of_file(&in, 0, size, &checksum, error));
    if (out->rows > size / MAX(out->columns, 1) || size != tensor_bytes(out) ||
        checksum != json_hex_at(entry, "checksum")) {
        return FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", name);
    }
    if (json_is_true(json_object_get(entry, "stays_on_disk"))) {
        file *kept;
        TRY(ALLOCATE(&kept, 1, error));
        *kept = in;
        in.is_open = false;
        out->disk = kept;
        return MUSTER_OK;
    }
    char *data;
    TRY(ALLOCATE(&data, size, error));
    out->data = data;
    return file_read_at(&in, 0, data, size, error);
}

muster_status tensor_files_load(const char *directory, const json_t *entries, tensor_list *out,
                                muster_error *error)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        TRY(ARRAY_APPEND(out, &(named_tensor){0}, 1, error));
        TRY(load_tensor(tensor_path(directory, i).text, json_array_get(entries, i),
                        &out->at[out->count - 1], error));
    }
    return MUSTER_OK;
}

void tensor_files_free(tensor_list *loaded)
{
    for (size_t i = 0; i < loaded->count; i++) {
        file *disk = (file *)loaded->at[i].disk;
        if (disk != NULL) {
            file_close(disk);
        }
        free(disk);
        free((void *)loaded->at[i].data);
    }
    free(loaded->at);
    *loaded = (tensor_list){0};
}
