/* A run's kept rows: segments.json, a NUL, and then parts that each have two bytes of length in
 * front. The first is positions at which a worker reads, the second is the one segment, and the
 * others are the arrays. The dictionary is empty. */
#include "support.h"

#include "cache/tensor_files.h"
#include "dataset/row_reader.h"

static span take_part(span *bytes)
{
    uint16_t size = 0;
    const size_t lead = MIN(bytes->size, sizeof size);
    memcpy(&size, bytes->data, lead);
    const span part = {bytes->data + lead, MIN(size, bytes->size - lead)};
    *bytes = (span){part.data + part.size, bytes->size - lead - part.size};
    return part;
}

static muster_status read_as_worker(const dataset *rows, span positions, muster_error *error)
{
    const row_set all = {.data = rows, .end = rows->rows};
    SCOPED(row_reader_free) row_reader slices = row_reader_create(order_create(all, true, NULL));
    u64_array words = {0};
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < positions.size; i++) {
        words.count = 0;
        status =
            row_reader_read(&slices, 0, (uint8_t)positions.data[i] % rows->rows, 8, &words, error);
    }
    free(words.at);
    return status;
}

static muster_status read_in_order(const dataset *rows, muster_error *error)
{
    const row_set all = {.data = rows, .end = rows->rows};
    SCOPED(order_free) order epoch = order_create(all, true, fuzz_command()->threads);
    TRY(order_seek(&epoch, 0, 0, error));
    TRY(order_next(&epoch, rows->rows, error));
    for (size_t i = 0; i < epoch.batch.count; i++) {
        const uint64_t *row = epoch.batch.at[i];
        assert(row_is_whole(row, row_words(row), &rows->layout));
    }
    return MUSTER_OK;
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    static const char dictionary_file[sizeof(uint64_t) + sizeof(dictionary)];
    const span text = fuzz_take_text(&bytes);
    const span positions = take_part(&bytes);
    fuzz_save("train.dictionary", (span){dictionary_file, sizeof dictionary_file});
    fuzz_save("train-0.rows", take_part(&bytes));
    for (size_t i = 0; bytes.size > 0 && i < 32; i++) {
        fuzz_save(text_format("%zu.array", i).text, take_part(&bytes));
    }
    json_auto_t *manifest = json_loadb(text.data, text.size, 0, NULL);
    SCOPED(tensor_files_free) tensor_list tensors = {0};
    SCOPED(training_data_free) training_data data = {0};
    const encoded_input parts = {.schema = &data.schema,
                                 .store = &data.store,
                                 .rows = &data.rows,
                                 .valid_rows = &data.valid_rows,
                                 .times = &data.times};
    TRY(encoded_input_load(&parts, fuzz_directory(), manifest, fuzz_command()->threads,
                           &fuzz_command()->events, &tensors, error));
    TRY(read_as_worker(&data.rows, positions, error));
    return read_in_order(&data.rows, error);
}
