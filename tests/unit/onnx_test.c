#include "support.h"

#include "onnx/writer.h"

#define FIRST_FLOATS 300
#define SECOND_FLOATS 5000
#define SMALL_FILE 2000 /* Holds the graph, and neither of its large constants beside that. */

/* Writes a graph with two large constants and a small one to DIRECTORY/graph.onnx. Its input is
 * mapped by a vocabulary of one text of `text_bytes` bytes. */
static muster_status write_graph(const char *directory, const float *weights, size_t text_bytes,
                                 onnx_file to, path *data_file)
{
    SCOPED(onnx_builder_free) onnx_builder b = {0};
    const ProtobufCBinaryData text = {.len = text_bytes, .data = onnx_allocate(&b, text_bytes, 1)};
    onnx_value rows =
        onnx_map(&b, onnx_input(&b, "city", ONNX_STRING),
                 &(onnx_mapping){.count = 1, .texts = &text, .values = &(int64_t){1}});
    onnx_value tables[2] = {onnx_constant(&b, ONNX_FLOAT, ONNX_LIST(FIRST_FLOATS), weights)};
    tables[1] = onnx_constant(&b, ONNX_FLOAT, ONNX_LIST(SECOND_FLOATS), weights + FIRST_FLOATS);
    onnx_output(&b, "y", ONNX_OP(&b, "Gather", onnx_concat(&b, tables, 2, 0), rows));
    SCOPED(file_close) file out = {0};
    EXPECT_OK(file_create(&out, path_join(directory, "graph.onnx").text, &last_error));
    to.description = "";
    to.out = &out;
    return onnx_write(&b, &to, data_file, &last_error);
}

static Onnx__Model *read_graph(const char *directory, size_t most_bytes)
{
    SCOPED(byte_array_free) byte_array bytes = {0};
    EXPECT_OK(file_load(path_join(directory, "graph.onnx").text, most_bytes, &bytes, &last_error));
    Onnx__Model *read = onnx__model__unpack(NULL, bytes.count, (const uint8_t *)bytes.at);
    EXPECT(read != NULL && read->graph->n_initializer == 3, "the graph has three constants");
    return read;
}

/* Finds the tensor's data as a runtime does. */
static void expect_external(const char *directory, const Onnx__Tensor *tensor, const float *weights,
                            size_t count)
{
    EXPECT(!tensor->has_raw_data && tensor->data_location == 1 && tensor->n_external_data == 3,
           "%s is external", tensor->name);
    Onnx__Pair *const *pairs = tensor->external_data;
    assert_string_equal(pairs[0]->key, "location");
    assert_string_equal(pairs[1]->key, "offset");
    assert_string_equal(pairs[2]->key, "length");
    const size_t offset = strtoull(pairs[1]->value, NULL, 10);
    const size_t size = strtoull(pairs[2]->value, NULL, 10);
    SCOPED(byte_array_free) byte_array bytes = {0};
    EXPECT_OK(file_load(path_join(directory, pairs[0]->value).text, 1 << 20, &bytes, &last_error));
    EXPECT(offset % 4096 == 0 && size == count * sizeof *weights && offset + size <= bytes.count &&
               same_bytes(bytes.at + offset, weights, size),
           "%s has its own weights", tensor->name);
}

static void weights_go_to_a_second_file_only_when_they_must(void **state)
{
    const char *directory = *state;
    const path target = path_join(directory, "graph.onnx");
    float *weights = roll_floats(&(dice){.seed = 1}, FIRST_FLOATS + SECOND_FLOATS);
    onnx_file to = {.target = target.text, .max_bytes = ONNX_MAX_BYTES};
    path data_file;
    EXPECT_OK(write_graph(directory, weights, 4, to, &data_file));
    assert_string_equal(data_file.text, "");
    Onnx__Model *read = read_graph(directory, 1 << 20);
    assert_int_equal(read->graph->initializer[1]->raw_data.len, SECOND_FLOATS * sizeof(float));
    onnx__model__free_unpacked(read, NULL);

    to.max_bytes = SMALL_FILE;
    EXPECT_OK(write_graph(directory, weights, 4, to, &data_file));
    read = read_graph(directory, SMALL_FILE);
    assert_true(read->graph->initializer[2]->has_raw_data);

    /* Another export to the same name must leave the weights that the first graph points to. */
    path other_file;
    weights[0]++;
    const float changed = weights[0];
    EXPECT_OK(write_graph(directory, weights, 4, to, &other_file));
    assert_string_not_equal(data_file.text, other_file.text);
    free(weights);
    weights = roll_floats(&(dice){.seed = 1}, FIRST_FLOATS + SECOND_FLOATS);
    assert_true(weights[0] != changed);
    expect_external(directory, read->graph->initializer[0], weights, FIRST_FLOATS);
    expect_external(directory, read->graph->initializer[1], weights + FIRST_FLOATS, SECOND_FLOATS);
    onnx__model__free_unpacked(read, NULL);
    free(weights);
}

static void what_no_second_file_can_help_is_refused(void **state)
{
    const char *directory = *state;
    const path target = path_join(directory, "graph.onnx");
    static const float weights[FIRST_FLOATS + SECOND_FLOATS];
    path data_file;
    const onnx_file to_pipe = {.max_bytes = SMALL_FILE};
    EXPECT_FAILURE(write_graph(directory, weights, 4, to_pipe, &data_file), MUSTER_INVALID,
                   "must name a regular file");
    const onnx_file to_file = {.target = target.text, .max_bytes = SMALL_FILE};
    EXPECT_FAILURE(write_graph(directory, weights, SMALL_FILE, to_file, &data_file), MUSTER_INVALID,
                   "the texts of the ids");
    assert_false(path_exists(data_file.text));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(weights_go_to_a_second_file_only_when_they_must),
        TEST_IN_DIRECTORY(what_no_second_file_can_help_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
