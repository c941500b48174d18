/* Extra tensors of every width come back from a model file as they were written. */
#include "support.h"

#include "graph/graph_json.h"
#include "model/model.h"
#include "model/model_writer.h"
#include "zoo/zoo.h"

#define DISK_WORDS 40000 /* More than the writer copies at once. */

static void write_model(const char *name, const tensor_list *extras)
{
    graph *network = zeroed(1, sizeof *network);
    EXPECT_OK(zoo_build("lr", &(model_sizes){.fields = 1}, network, &last_error));
    json_t *metadata = json_pack("{s{ss s[{ss ss}]} s{} s{} si so}", "schema", "label", "y",
                                 "fields", "name", "x", "kind", "category", "settings", "data",
                                 "step", 1, "graph", graph_to_json(network));
    model_writer writer = {0};
    const float bias = 0.25f;
    EXPECT_OK(model_writer_open(&writer, name, network, 0, extras, metadata, &last_error));
    EXPECT_OK(model_writer_dense(&writer, 0, &bias, 1, &last_error));
    EXPECT_OK(model_writer_finish(&writer, &last_error));
    json_decref(metadata);
    free(network);
}

static void extra_tensors_come_back_whole_and_aligned(void **state)
{
    static const float floats[] = {1, 2, 3};
    static const int64_t times[] = {-1, 2};
    uint64_t *words = zeroed(DISK_WORDS, sizeof *words);
    for (size_t i = 0; i < DISK_WORDS; i++) {
        words[i] = random_at(1, i);
    }
    file disk;
    EXPECT_OK(file_scratch(&disk, *state, &last_error));
    EXPECT_OK(file_write(&disk, words, DISK_WORDS * sizeof *words, &last_error));
    named_tensor written[] = {
        {.name = "text", .type = TENSOR_U8, .rows = 5, .data = "hello"},
        {.name = "floats", .type = TENSOR_F32, .rows = 1, .columns = 3, .data = floats},
        {.name = "none", .type = TENSOR_U32, .rows = 0, .columns = 2, .data = ""},
        {.name = "times", .type = TENSOR_I64, .rows = 2, .data = times},
        {.name = "large", .type = TENSOR_U64, .rows = DISK_WORDS, .disk = &disk},
    };
    const tensor_list extras = {.at = written, .count = COUNT_OF(written)};
    const path name = path_join(*state, MODEL_FILE_NAME);
    write_model(name.text, &extras);
    file_close(&disk);

    model *opened = zeroed(1, sizeof *opened);
    EXPECT_OK(model_open_for(opened, name.text, MODEL_SCORING, &last_error));
    const model_layout layout = model_layout_of(&opened->graph, 0, &extras);
    assert_int_equal(opened->extras.count, COUNT_OF(written));
    assert_true(opened->dense[0] == 0.25f);
    for (size_t i = 0; i < COUNT_OF(written); i++) {
        const named_tensor *want = &written[i];
        const named_tensor *got =
            tensor_list_find(&opened->extras, want->name, want->type, want->columns);
        EXPECT(got != NULL && got->rows == want->rows &&
                   memcmp(got->data, want->disk != NULL ? words : want->data, tensor_bytes(want)) ==
                       0 &&
                   layout.extra_starts[i] % tensor_type_bytes(want->type) == 0,
               "%s", want->name);
    }
    model_close(opened);
    free(opened);
    free(words);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(extra_tensors_come_back_whole_and_aligned)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
