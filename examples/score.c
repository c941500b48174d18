/* Scores one row with a trained model, and prints each of its outputs on a line. A column that is
 * not given is missing.
 *
 *     cc score.c $(pkg-config --cflags --libs muster) -o score
 *     ./score run age=52 education=Masters
 */
#include <muster/model.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int score(const muster_model *model, const char **cells, int count, char **pairs)
{
    for (int i = 0; i < count; i++) {
        char *equals = strchr(pairs[i], '=');
        if (equals != NULL) {
            *equals = '\0';
        }
        const size_t column = muster_model_find_column(model, pairs[i]);
        if (equals == NULL || column == MUSTER_NO_COLUMN) {
            fprintf(stderr, "%s: expected COLUMN=VALUE, with one of the model's columns\n",
                    pairs[i]);
            return EXIT_FAILURE;
        }
        cells[column] = equals + 1;
    }
    const size_t output_count = muster_model_output_count(model);
    float *outputs = calloc(output_count, sizeof *outputs);
    muster_error error = {"out of memory"};
    if (outputs == NULL || muster_model_score_all(model, cells, 1, outputs, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
        free(outputs);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < output_count; i++) {
        printf("%.9g\n", outputs[i]);
    }
    free(outputs);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    muster_model *model;
    muster_error error = {"usage: score RUN COLUMN=VALUE..."};
    if (argc < 2 || muster_model_open(argv[1], &model, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
        return EXIT_FAILURE;
    }
    const char **cells = calloc(muster_model_column_count(model), sizeof *cells);
    const int code = cells != NULL ? score(model, cells, argc - 2, argv + 2) : EXIT_FAILURE;
    free(cells);
    muster_model_free(model);
    return code;
}
