/* The scalar twin of each loop in kernel.h. Every kernel must match it bit for bit. */
#include "support.h"

#include "base/hash.h"
#include "base/pool.h"
#include "graph/product_timing.h"
#include "kernel/kernel.h"
#include "kernel/logistic.h"
#include "kernel/softmax_exp.h"
#include "zoo/zoo.h"

extern const cpu_kernel kernel_avx512_emulated;
extern const cpu_kernel kernel_avx512_bf16_emulated;
void kernel_take_amx_products_emulated(cpu_kernel *self);

static const size_t DIMS[] = {0, 1, 3, 4, 7, 8, 9, 15, 16, 17, 21, 37, KERNEL_MAX_DIM};

static float *copy_of(const float *values, size_t count)
{
    return memcpy(zeroed(count, sizeof *values), values, count * sizeof *values);
}

/* Frees both. */
static bool consume_equal(float *got, float *want, size_t count)
{
    const bool is_equal = same_bytes(got, want, count * sizeof *got);
    free(got);
    free(want);
    return is_equal;
}

static const cpu_kernel *kernel_under_test(void **state)
{
    if (*state == NULL) {
        skip();
        abort();
    }
    return *state;
}

static void twin_find(const char *text, size_t size, char separator, char newline,
                      kernel_marks *out)
{
    for (size_t at = 0; at < size; at++) {
        if (text[at] == newline) {
            out->lines[out->line_count++] = (uint32_t)out->mark_count;
        }
        if (text[at] == separator || text[at] == newline || text[at] == '"') {
            out->marks[out->mark_count++] = (uint32_t)at;
        }
        out->has_quote |= text[at] == '"';
        out->has_unusual |= text[at] == 0 || (unsigned char)text[at] > 127;
    }
}

static kernel_marks room_for_marks(size_t count)
{
    return (kernel_marks){.marks = zeroed(count, sizeof(uint32_t)),
                          .lines = zeroed(count, sizeof(uint32_t))};
}

static void check_find(const cpu_kernel *kernel, span alphabet, size_t size, dice *luck)
{
    char *text = zeroed(size + KERNEL_FIND_SLACK, 1);
    for (size_t at = 0; at < size + KERNEL_FIND_SLACK; at++) {
        const span from = at < size ? alphabet : (span){",\t\n\r\"\xff", 6};
        text[at] = from.data[roll_below(luck, from.size)];
    }
    const char *dialect = size % 3 == 0 ? "\t\r" : ",\n";
    kernel_marks want = room_for_marks(size);
    kernel_marks got = room_for_marks(size + KERNEL_FIND_SLACK);
    twin_find(text, size, dialect[0], dialect[1], &want);
    kernel->find(text, size, dialect[0], dialect[1], &got);
    EXPECT(got.mark_count == want.mark_count && got.line_count == want.line_count &&
               got.has_quote == want.has_quote && got.has_unusual == want.has_unusual &&
               same_bytes(got.marks, want.marks, want.mark_count * sizeof(uint32_t)) &&
               same_bytes(got.lines, want.lines, want.line_count * sizeof(uint32_t)),
           "%zu bytes from an alphabet of %zu", size, alphabet.size);
    free(got.marks);
    free(got.lines);
    free(want.marks);
    free(want.lines);
    free(text);
}

static void find_matches_its_twin(void **state)
{
    static const span alphabets[] = {
        {"a", 1},          {",\n", 2},         {"ab\0", 3},
        {"a,\t\"\n\r", 6}, {"abcd,\n\x80", 7}, {"abcdefghijklm\x01\x7f,\n", 17},
    };
    dice luck = {.seed = 1};
    for (size_t i = 0; i < COUNT_OF(alphabets); i++) {
        for (size_t size = 0; size < 270; size++) {
            check_find(kernel_under_test(state), alphabets[i], size, &luck);
        }
    }
}

static bool is_short_name(const uint8_t *text, size_t size)
{
    if (size > 8 || size < (text[0] >= '0' && text[0] <= '9' ? 4 : 6)) {
        return false;
    }
    for (size_t i = 0; i < size; i++) {
        const bool may_begin_exponent = text[0] <= '9' && i < 3 && text[i] >= ' ' && text[i] < '0';
        if (text[i] > 127 || may_begin_exponent) {
            return false;
        }
    }
    return text[0] > '"' && text[size - 1] > '"' &&
           !(text[size - 1] == '0' && strchr(",-./0", text[size - 2]) != NULL);
}

static uint64_t twin_read_count(const uint8_t *text, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++) {
        if (size > 8 || text[i] < '0' || text[i] > '9') {
            return UINT64_MAX;
        }
        number = number * 10 + text[i] - '0';
    }
    return number + (size > 0);
}

static void cells_in_words_match_their_twins(void **state)
{
    enum {
        CELLS = KERNEL_COLUMN_ROWS
    };
    static const char alphabet[] = "000123456789012345678901234567890123456789/:-.,\"# aZ\xb5\xff";
    static const uint32_t lengths[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 16, 20, 1 << 20};
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 10};
    size_t names = 0;
    for (size_t round = 0; round < 700; round++) {
        uint8_t text[8 * CELLS];
        uint32_t bounds[3 * CELLS];
        uint32_t firsts[CELLS];
        for (size_t i = 0; i < sizeof text; i++) {
            text[i] = (uint8_t)alphabet[roll_below(&luck, sizeof alphabet - 1)];
        }
        for (uint32_t i = 0; i < CELLS; i++) {
            firsts[i] = 3 * (CELLS - 1 - i);
            bounds[firsts[i]] = 8 * i - 1;
            bounds[firsts[i] + 1] = 8 * i + lengths[roll_below(&luck, COUNT_OF(lengths))];
        }
        const kernel_column column = {
            .text = (const char *)text, .bounds = bounds, .firsts = firsts};
        const uint64_t seed = roll(&luck);
        const uint64_t empty = roll(&luck);
        uint64_t keys[CELLS];
        uint64_t counts[CELLS];
        kernel->hash_names(column, seed, empty, keys);
        kernel->read_counts(column, counts);
        for (size_t i = 0; i < CELLS; i++) {
            const uint8_t *cell = text + 8 * i;
            const size_t size = bounds[firsts[i] + 1] - 8 * i;
            const bool is_name = is_short_name(cell, size);
            const uint64_t key = is_name     ? XXH3_64bits_withSeed(cell, size, seed)
                                 : size == 0 ? empty
                                             : 0;
            names += is_name;
            EXPECT(keys[i] == key && counts[i] == twin_read_count(cell, size),
                   "\"%.8s\", of %zu bytes", (const char *)cell, size);
        }
    }
    assert_true(names > 3000);
}

static void twin_multiply(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n,
                          bool fuses, bool adds)
{
    for (size_t i = 0; i < m; i++) {
        for (size_t j = 0; j < n; j++) {
            float sum = adds ? c[i * n + j] : 0;
            for (size_t p = 0; p < k; p++) {
                const float left = a.at[i * a.row_step + p * a.column_step];
                const float right = b.at[p * b.row_step + j * b.column_step];
                sum = fuses ? fmaf(left, right, sum) : left * right + sum;
            }
            c[i * n + j] = sum;
        }
    }
}

/* Layouts 0 to 2: by rows, by columns, and with gaps both ways. */
static kernel_matrix roll_matrix(dice *luck, size_t rows, size_t columns, size_t layout)
{
    const size_t steps[][2] = {{columns, 1}, {1, rows}, {2 * columns + 3, 2}};
    const size_t *step = steps[layout];
    const size_t count =
        rows * columns > 0 ? (rows - 1) * step[0] + (columns - 1) * step[1] + 1 : 0;
    return (kernel_matrix){roll_floats(luck, count), step[0], step[1]};
}

static void multiply_matches_its_twin(void **state)
{
    static const size_t sizes[][3] = {
        {1, 1, 1},    {0, 3, 3},     {3, 3, 0},     {5, 0, 9},     {3, 5, 7},     {4, 2, 8},
        {6, 3, 16},   {8, 4, 32},    {9, 17, 33},   {25, 31, 63},  {37, 64, 1},   {1, 255, 65},
        {7, 256, 15}, {17, 257, 35}, {8, 513, 32},  {5, 771, 3},   {1, 624, 64},  {1, 64, 32},
        {1, 9, 48},   {1, 0, 64},    {1, 300, 8},   {1, 5, 128},   {31, 13, 112}, {7, 130, 470},
        {2, 3, 7200}, {64, 9, 1},    {19, 40, 104}, {20, 50, 137}, {13, 7, 80},   {50, 16, 1},
    };
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 2};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const size_t m = sizes[i][0];
        const size_t k = sizes[i][1];
        const size_t n = sizes[i][2];
        for (size_t layouts = 0; layouts < 18; layouts++) {
            const kernel_matrix a = roll_matrix(&luck, m, k, layouts / 3 % 3);
            const kernel_matrix b = roll_matrix(&luck, k, n, layouts % 3);
            float *got = roll_floats(&luck, m * n);
            float *want = copy_of(got, m * n);
            const bool adds = layouts >= 9;
            (adds ? kernel->multiply_onto : kernel->multiply)(a, b, got, m, k, n);
            twin_multiply(a, b, want, m, k, n, strcmp(kernel->name, "portable") != 0, adds);
            EXPECT(consume_equal(got, want, m * n), "%zu x %zu x %zu, layouts %zu and %zu", m, k, n,
                   layouts / 3, layouts % 3);
            free((void *)a.at);
            free((void *)b.at);
        }
    }
}

static void a_sparse_product_has_the_sums_of_a_full_one(void **state)
{
    static const size_t sizes[][3] = {{48, 48, 80},  {49, 101, 176}, {515, 50, 96}, {50, 64, 400},
                                      {48, 53, 112}, {48, 48, 160},  {48, 48, 81},  {3, 48, 80}};
    const cpu_kernel *kernel = kernel_under_test(state);
    const size_t layouts = kernel_is_bf16(kernel) ? 2 : 3;
    dice luck = {.seed = 11};
    for (size_t i = 0; i < 3 * COUNT_OF(sizes); i++) {
        const size_t m = sizes[i / 3][0];
        const size_t k = sizes[i / 3][1];
        const size_t n = sizes[i / 3][2];
        const kernel_matrix a = roll_matrix(&luck, m, k, i % 3 % layouts);
        const kernel_matrix b = roll_matrix(&luck, k, n, i % 2);
        for (size_t at = 0; at < m * k; at++) { /* The first row is full, and the next empty. */
            float *factor = (float *)a.at + at / k * a.row_step + at % k * a.column_step;
            *factor = at < k || (at >= 2 * k && *factor > 0.3f) ? *factor : 0;
        }
        float *got = roll_floats(&luck, m * n);
        float *want = copy_of(got, m * n);
        const unsigned mode = float_mode_enter(); /* There, half a pair would compare as zero. */
        kernel->multiply_sparse(a, b, got, m, k, n);
        kernel->multiply(a, b, want, m, k, n);
        float_mode_leave(mode);
        EXPECT(consume_equal(got, want, m * n), "%zu x %zu x %zu, case %zu", m, k, n, i);
        free((void *)a.at);
        free((void *)b.at);
    }
}

/* An aligned one is read where it lies. */
static void multiply_takes_narrow_matrices(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 9};
    _Alignas(64) float aligned[9 * 64];
    for (size_t n = 4; n <= 64; n *= 2) {
        const kernel_matrix a = roll_matrix(&luck, 7, 9, n / 8 % 2);
        const kernel_matrix b = {aligned, n, 1};
        for (size_t i = 0; i < 9 * n; i++) {
            aligned[i] = roll_float(&luck);
        }
        float *got = roll_floats(&luck, 7 * n);
        float *want = copy_of(got, 7 * n);
        kernel->multiply(a, b, got, 7, 9, n);
        twin_multiply(a, b, want, 7, 9, n, strcmp(kernel->name, "portable") != 0, false);
        float wider[7][70] = {{0}};
        kernel->multiply_part(a, b, &wider[0][1], 70, 7, 9, n);
        for (size_t row = 0; row < 7; row++) {
            EXPECT(same_bytes(&wider[row][1], want + row * n, n * sizeof *want) &&
                       wider[row][0] == 0 && wider[row][n + 1] == 0,
                   "%zu columns of a wider matrix", n);
        }
        EXPECT(consume_equal(got, want, 7 * n), "%zu columns", n);
        free((void *)a.at);
    }
}

/* Rounds in place to 8 bits of precision. */
static void round_matrix(kernel_matrix of, size_t count)
{
    for (float *at = (float *)of.at; at < of.at + count; at++) {
        int exponent;
        const float fraction = frexpf(*at, &exponent);
        *at = ldexpf(nearbyintf(256 * fraction), exponent - 8);
    }
}

/* Its sums are in another order, so it is only near. Unrounded factors would be a hundred times
 * further. */
static void bf16_multiplies_the_rounded_factors(void **state)
{
    static const size_t sizes[][3] = {{1, 1, 1},   {5, 0, 9},     {7, 3, 1},
                                      {1, 64, 32}, {13, 131, 70}, {260, 5, 17},
                                      {3, 6, 470}, {48, 33, 48},  {2, 530, 390}};
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 7};
    for (size_t i = 0; i < 8 * COUNT_OF(sizes); i++) {
        const size_t m = sizes[i / 8][0];
        const size_t k = sizes[i / 8][1];
        const size_t n = sizes[i / 8][2];
        const bool adds = i % 8 >= 4;
        const kernel_matrix a = roll_matrix(&luck, m, k, i % 2);
        const kernel_matrix b = roll_matrix(&luck, k, n, i / 2 % 2);
        float *got = roll_floats(&luck, m * n);
        float *want = copy_of(got, m * n);
        (adds ? kernel->multiply_onto : kernel->multiply)(a, b, got, m, k, n);
        round_matrix(a, m * k);
        round_matrix(b, k * n);
        twin_multiply(a, b, want, m, k, n, true, adds);
        for (size_t at = 0; at < m * n; at++) {
            EXPECT(is_near(got[at], want[at], k > 500 ? 1e-4 : 2e-5), "case %zu: %g, not %g", i,
                   got[at], want[at]);
        }
        free((void *)a.at);
        free((void *)b.at);
        free(got);
        free(want);
    }
}

/* This is what lets a team divide a product. */
static void a_part_of_a_product_has_the_bytes_of_the_whole(void **state)
{
    enum {
        M = 53,
        K = 75,
        N = 83,
        TOP = 16,
        LEFT = 48
    };
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 23};
    for (size_t layouts = 0; layouts < 4; layouts++) {
        const kernel_matrix a = roll_matrix(&luck, M, K, layouts / 2);
        const kernel_matrix b = roll_matrix(&luck, K, N, layouts % 2);
        const kernel_matrix lower = {a.at + TOP * a.row_step, a.row_step, a.column_step};
        const kernel_matrix right = {b.at + LEFT * b.column_step, b.row_step, b.column_step};
        float *got = roll_floats(&luck, (size_t)M * N);
        float *want = copy_of(got, (size_t)M * N);
        kernel->multiply(a, b, want, M, K, N);
        kernel->multiply(lower, b, got + (size_t)TOP * N, M - TOP, K, N);
        kernel->multiply_part(a, right, got + LEFT, N, TOP, K, N - LEFT);
        kernel->multiply_part(a, b, got, N, TOP, K, LEFT);
        EXPECT(consume_equal(got, want, (size_t)M * N), "layouts %zu", layouts);
        free((void *)a.at);
        free((void *)b.at);
    }
}

/* A kernel that multiplies four times over stands for a slow one. */
static const cpu_kernel *repeated_kernel;

static void multiply_four_times(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k,
                                size_t n)
{
    for (size_t i = 0; i < 4; i++) {
        repeated_kernel->multiply_sparse(a, b, c, m, k, n);
    }
}

static void a_kernel_with_slower_products_is_noticed(void **state)
{
    EXPECT_OK(kernel_choose(NULL, &repeated_kernel, &last_error));
    cpu_kernel slow = *repeated_kernel;
    slow.multiply_sparse = multiply_four_times;
    const model_sizes sizes = {.fields = 5, .dim = 16, .hidden = {64, 32}, .layer_count = 2};
    graph built;
    double ratio;
    EXPECT_OK(zoo_build("deepfm", &sizes, &built, &last_error));
    EXPECT_OK(product_time_ratio(&built, 64, &slow, repeated_kernel, &ratio, &last_error));
    assert_true(ratio > 1);
    EXPECT_OK(product_time_ratio(&built, 64, repeated_kernel, &slow, &ratio, &last_error));
    assert_true(ratio < 1);
    EXPECT_OK(zoo_build("fm", &sizes, &built, &last_error));
    EXPECT_OK(product_time_ratio(&built, 64, &slow, repeated_kernel, &ratio, &last_error));
    assert_true(ratio == 1);
}

static float twin_square(const float *embedding, size_t dim)
{
    float sums[4] = {0};
    size_t k = 0;
    for (; k < dim - dim % 4; k++) {
        sums[k % 4] += embedding[k] * embedding[k];
    }
    float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (; k < dim; k++) {
        sum += embedding[k] * embedding[k];
    }
    return sum;
}

static void twin_lookup_forward(const kernel_features *of, bool is_fm, float *weights,
                                float *embeddings)
{
    for (size_t i = 0; i < of->count; i++) {
        const float *value = of->values + of->places[i] * (1 + of->dim);
        weights[i] = value[0] - (is_fm ? 0.5f * twin_square(value + 1, of->dim) : 0);
        memcpy(embeddings + i * of->dim, value + 1, of->dim * sizeof *value);
    }
}

static void twin_lookup_backward(const kernel_features *of, bool is_fm, const float *dweights,
                                 const float *dembeddings)
{
    for (size_t i = 0; i < of->count; i++) {
        float *value = of->values + of->places[i] * (1 + of->dim);
        value[0] = dweights[i];
        for (size_t k = 0; k < of->dim; k++) {
            value[1 + k] = dembeddings[i * of->dim + k] - (is_fm ? dweights[i] * value[1 + k] : 0);
        }
    }
}

static void twin_move(kernel_cells cells, float *features, float *rows, size_t step, size_t width,
                      bool gathers)
{
    for (size_t cell = 0; cell < cells.rows * cells.fields; cell++) {
        const size_t row = cell / cells.fields;
        const size_t feature = cells.refs[cell % cells.fields * cells.stride + row] - cells.first;
        for (size_t k = 0; k < width; k++) {
            float *ends[] = {&features[feature * width + k], &rows[row * step + k]};
            *ends[gathers] += *ends[!gathers];
        }
    }
}

#define ROWS ((size_t)11)
#define VALUES ((size_t)7) /* Few, so that they repeat across rows. */
#define MOST_FIELDS ((size_t)9)

static void lookups_match_their_twins(void **state)
{
    static const uint32_t places[] = {5, 0, 6, 2, 3};
    const size_t count = COUNT_OF(places);
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 8};
    for (size_t i = 0; i < 2 * COUNT_OF(DIMS); i++) {
        const size_t dim = DIMS[i / 2];
        const bool is_fm = i % 2 == 1;
        const size_t floats = VALUES * (1 + dim);
        const kernel_features got = {
            .values = roll_floats(&luck, floats), .places = places, .count = count, .dim = dim};
        kernel_features want = got;
        want.values = copy_of(got.values, floats);
        float *weights[] = {roll_floats(&luck, count), roll_floats(&luck, count)};
        float *embeddings[] = {roll_floats(&luck, count * dim), roll_floats(&luck, count * dim)};
        (is_fm ? kernel->fm_forward : kernel->lookup_forward)(&got, weights[0], embeddings[0]);
        twin_lookup_forward(&want, is_fm, weights[1], embeddings[1]);

        /* The outputs serve as their own gradients. */
        (is_fm ? kernel->fm_backward : kernel->lookup_backward)(&got, weights[0], embeddings[0]);
        twin_lookup_backward(&want, is_fm, weights[1], embeddings[1]);
        EXPECT(consume_equal(weights[0], weights[1], count) &&
                   consume_equal(embeddings[0], embeddings[1], count * dim),
               "forward: dim %zu, fm %d", dim, is_fm);
        EXPECT(consume_equal(got.values, want.values, floats), "backward: dim %zu, fm %d", dim,
               is_fm);
    }
}

static void gather_and_scatter_match_their_twin(void **state)
{
    enum {
        STRIDE = ROWS + 2,
        FIRST = 100,
        FEATURES = VALUES * MOST_FIELDS
    };
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 3};
    uint32_t refs[STRIDE * MOST_FIELDS];
    for (size_t i = 0; i < 280; i++) {
        const size_t width = i / 2;
        const size_t step = width + i % 2 * 3;
        for (size_t cell = 0; cell < COUNT_OF(refs); cell++) {
            refs[cell] = FIRST + (uint32_t)(cell / STRIDE * VALUES + roll_below(&luck, VALUES));
        }
        const kernel_cells cells = {refs, STRIDE, MOST_FIELDS - width / 2 % MOST_FIELDS, ROWS,
                                    FIRST};
        float *features = roll_floats(&luck, FEATURES * width);
        float *rows = roll_floats(&luck, ROWS * step);
        float *twin_features = copy_of(features, FEATURES * width);
        float *twin_rows = copy_of(rows, ROWS * step);
        kernel->gather(cells, features, rows, step, width);
        kernel->scatter(cells, rows, step, features, width);
        twin_move(cells, twin_features, twin_rows, step, width, true);
        twin_move(cells, twin_features, twin_rows, step, width, false);
        EXPECT(consume_equal(rows, twin_rows, ROWS * step), "gather: width %zu", width);
        EXPECT(consume_equal(features, twin_features, FEATURES * width), "scatter: width %zu",
               width);
    }
}

static void loops_over_units_match_their_twins(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 12};
    for (size_t width = 1; width < 70; width++) {
        float *biases = roll_floats(&luck, width);
        float *units = roll_floats(&luck, ROWS * width);
        float *deltas = roll_floats(&luck, ROWS * width);
        float *sum = roll_floats(&luck, width);
        float *twins[] = {copy_of(units, ROWS * width), copy_of(deltas, ROWS * width),
                          zeroed(width, sizeof(float))};
        for (size_t at = 0; at < ROWS * width; at++) {
            twins[0][at] = fmaxf(twins[0][at] + biases[at % width], 0);
            twins[1][at] = twins[0][at] > 0 ? twins[1][at] * 1.5f : 0;
            twins[2][at % width] += twins[1][at];
        }
        kernel->relu_forward(units, biases, ROWS, width);
        kernel->relu_backward(deltas, units, ROWS * width, 1.5f);
        kernel->sum_rows(sum, deltas, ROWS, width);
        EXPECT(consume_equal(units, twins[0], ROWS * width), "relu_forward: width %zu", width);
        EXPECT(consume_equal(deltas, twins[1], ROWS * width), "relu_backward: width %zu", width);
        EXPECT(consume_equal(sum, twins[2], width), "sum_rows: width %zu", width);
        free(biases);
    }
}

static void biases_and_products_match_their_twins(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 13};
    for (size_t width = 1; width < 40; width++) {
        const size_t count = ROWS * width;
        float *a = roll_floats(&luck, count);
        float *b = roll_floats(&luck, count);
        float *got = roll_floats(&luck, count);
        float *want = zeroed(count, sizeof(float));
        for (size_t at = 0; at < count; at++) {
            want[at] = a[at] * b[at] + b[at % width] + a[at] * a[at];
        }
        kernel->multiply_elements(got, a, b, count, false);
        kernel->bias_forward(got, b, ROWS, width);
        kernel->multiply_elements(got, a, a, count, true);
        EXPECT(same_bytes(got, want, count * sizeof *got), "width %zu", width);
        free(got);
        free(want);
        free(a);
        free(b);
    }
}

static void a_cross_layer_matches_its_twin(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 21};
    for (size_t width = 1; width < 40; width++) {
        const size_t step = width + width % 3;
        const size_t count = ROWS * step;
        const bool adds = width % 2 == 0;
        /* Seven matrices: x0, x1, the biases, dy, and then y, dx0 and dx1. Last come dbiases. */
        float *got = roll_floats(&luck, 7 * count + width);
        float *want = copy_of(got, 7 * count + width);
        memset(want + 7 * count, 0, width * sizeof *want);
        for (size_t at = 0; at < ROWS * width; at++) {
            const size_t at0 = at / width * step + at % width;
            const float shifted = got[count + at] + got[2 * count + at % width] + 1;
            const float dy = got[3 * count + at];
            want[4 * count + at] = got[at0] * shifted;
            want[5 * count + at0] = adds ? got[5 * count + at0] + dy * shifted : dy * shifted;
            want[6 * count + at] = adds ? dy * got[at0] : got[6 * count + at] + dy * got[at0];
            want[7 * count + at % width] += dy * got[at0];
        }
        const kernel_cross inputs = {.rows = ROWS,
                                     .width = width,
                                     .x0 = got,
                                     .x0_step = step,
                                     .x1 = got + count,
                                     .biases = got + 2 * count};
        kernel->cross_forward(&inputs, got + 4 * count);
        kernel->cross_backward(&inputs, got + 3 * count,
                               &(kernel_cross_gradients){.dx0 = got + 5 * count,
                                                         .dx1 = got + 6 * count,
                                                         .dbiases = got + 7 * count,
                                                         .adds_to_dx0 = adds,
                                                         .adds_to_dx1 = !adds});
        EXPECT(consume_equal(got, want, 7 * count + width), "width %zu", width);
    }
}

static void many_losses_at_once_are_those_of_one_at_a_time(void **state)
{
    float logits[67] = {0, 1e-30f, 707, -707, 709, -709, 1e30f, -1e30f};
    float labels[COUNT_OF(logits)];
    float dlogits[COUNT_OF(logits)];
    double losses[COUNT_OF(logits)];
    dice luck = {.seed = 22};
    for (size_t i = 0; i < COUNT_OF(logits); i++) {
        logits[i] = i < 8 ? logits[i] : 20 * roll_float(&luck);
        labels[i] = (float)(i % 3) / 2;
    }
    kernel_under_test(state)->logistic_losses(logits, labels, COUNT_OF(logits), dlogits, losses);
    for (size_t i = 0; i < COUNT_OF(logits); i++) {
        const row_loss want = logistic_loss(logits[i], labels[i]);
        EXPECT(dlogits[i] == want.dlogit && losses[i] == want.loss, "logit %g", (double)logits[i]);
    }
}

static void concat_lays_a_rows_features_side_by_side(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    static const uint32_t refs[] = {11, 10, 0, 12, 13, 0};
    const kernel_cells cells = {.refs = refs, .stride = 3, .fields = 2, .rows = 2, .first = 10};
    dice luck = {.seed = 14};
    for (size_t width = 1; width < 40; width++) {
        const size_t step = 2 * width + 1;
        float *features = roll_floats(&luck, 4 * width);
        float *got = roll_floats(&luck, 2 * step);
        float *want = copy_of(got, 2 * step);
        for (size_t cell = 0; cell < 4; cell++) {
            memcpy(want + cell / 2 * step + cell % 2 * width,
                   features + (refs[cell % 2 * 3 + cell / 2] - 10) * width, width * sizeof(float));
        }
        kernel->concat(cells, features, got, step, width);
        EXPECT(consume_equal(got, want, 2 * step), "width %zu", width);
        free(features);
    }
}

static void twin_add(float *to, const float *from, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        to[i] += from[i];
    }
}

static void copying_and_adding_match_their_twins(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 4};
    for (size_t width = 1; width < 70; width++) {
        uint32_t index[ROWS];
        float *from = roll_floats(&luck, ROWS * width);
        float *got = roll_floats(&luck, VALUES * width);
        float *want = copy_of(got, VALUES * width);
        for (size_t i = 0; i < ROWS; i++) {
            index[i] = (uint32_t)roll_below(&luck, VALUES);
            twin_add(want + index[i] * width, from + i * width, width);
        }
        kernel->add_rows(got, index, from, ROWS, width);
        EXPECT(same_bytes(got, want, VALUES * width * sizeof *got), "add_rows: width %zu", width);
        kernel->add(got + 1, from + 3, width - 1);
        twin_add(want + 1, from + 3, width - 1);
        EXPECT(consume_equal(got, want, VALUES * width), "add: %zu floats", width - 1);
        float *copied = roll_floats(&luck, 2 * width);
        kernel->copy_rows(copied, (const float *[]){from + 3, from}, 2, width);
        EXPECT(same_bytes(copied, from + 3, width * sizeof *from) &&
                   same_bytes(copied + width, from, width * sizeof *from),
               "copy_rows: width %zu", width);
        free(copied);
        free(from);
    }
}

static void twin_adagrad(float *row, const float *gradients, size_t width, kernel_rates rates)
{
    for (size_t k = 0; k < width; k++) {
        const float gradient = gradients[k] + rates.l2 * row[k];
        row[width + k] += gradient * gradient;
        row[k] -= rates.rate * gradient / sqrtf(row[width + k]);
    }
}

static void twin_ftrl(float *row, const float *gradients, size_t width, kernel_rates rates)
{
    for (size_t k = 0; k < width; k++) {
        const float before = sqrtf(row[width + k]);
        row[width + k] += gradients[k] * gradients[k];
        const float after = sqrtf(row[width + k]);
        row[2 * width + k] += gradients[k] - (after - before) / rates.rate * row[k];
        const float dual = row[2 * width + k];
        const float l1 = k == 0 ? rates.l1 : 0;
        row[k] =
            fabsf(dual) > l1 ? (copysignf(l1, dual) - dual) / (after / rates.rate + rates.l2) : 0;
    }
}

static void adagrad_and_ftrl_match_their_twins(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    const kernel_rates rates = {.rate = 0.3f, .l1 = 0.6f, .l2 = 0.02f};
    dice luck = {.seed = 5};
    for (size_t i = 0; i < 2 * COUNT_OF(DIMS); i++) {
        const bool is_ftrl = i % 2 == 1;
        const size_t width = 1 + DIMS[i / 2];
        const size_t floats = (is_ftrl ? 3 : 2) * width;
        float *gradients = roll_floats(&luck, ROWS * width);
        float *got[ROWS];
        float *want[ROWS];
        for (size_t row = 0; row < ROWS; row++) {
            got[row] = roll_floats(&luck, floats);
            for (size_t k = 0; k < width; k++) {
                got[row][width + k] += 1.01f;
            }
            want[row] = copy_of(got[row], floats);
            (is_ftrl ? twin_ftrl : twin_adagrad)(want[row], gradients + row * width, width, rates);
        }
        (is_ftrl ? kernel->ftrl : kernel->adagrad)(got, gradients, ROWS, width, rates);
        for (size_t row = 0; row < ROWS; row++) {
            EXPECT(consume_equal(got[row], want[row], floats), "%s: width %zu, row %zu",
                   is_ftrl ? "ftrl" : "adagrad", width, row);
        }
        free(gradients);
    }
}

static void twin_adam(float *weights, float *means, float *squares, const float *gradients,
                      size_t count, kernel_adam step)
{
    for (size_t i = 0; i < count; i++) {
        means[i] += (1 - KERNEL_ADAM_BETA1) * (gradients[i] - means[i]);
        squares[i] += (1 - KERNEL_ADAM_BETA2) * (gradients[i] * gradients[i] - squares[i]);
        weights[i] -= step.rate * means[i] / (sqrtf(squares[i]) + step.epsilon);
    }
}

static void adam_matches_its_twin(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    const kernel_adam step = {.rate = 0.01f, .epsilon = 1e-3f};
    dice luck = {.seed = 6};
    for (size_t count = 0; count < 70; count++) {
        float *gradients = roll_floats(&luck, count);
        float *got = roll_floats(&luck, 3 * count);
        for (size_t i = 0; i < count; i++) {
            got[2 * count + i] += 1;
        }
        float *want = copy_of(got, 3 * count);
        kernel->adam(got, got + count, got + 2 * count, gradients, count, step);
        twin_adam(want, want + count, want + 2 * count, gradients, count, step);
        EXPECT(consume_equal(got, want, 3 * count), "%zu weights", count);
        free(gradients);
    }
}

/* NULL if this processor cannot run it. */
static const cpu_kernel *find_kernel(const char *name)
{
    const cpu_kernel *found;
    return kernel_choose(name, &found, &last_error) == MUSTER_OK ? found : NULL;
}

static void the_widest_kernel_is_chosen_unless_another_is_named(void **state)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    const cpu_kernel *widest = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const cpu_kernel *found = find_kernel(names[i]);
        EXPECT(found != NULL ? strcmp(found->name, names[i]) == 0 : i > 0, "%s", names[i]);
        widest = found != NULL ? found : widest;
    }
    assert_ptr_equal(find_kernel(NULL), widest);
    assert_ptr_equal(find_kernel("auto"), widest);
    EXPECT_FAILURE(kernel_choose("sse", &widest, &last_error), MUSTER_INVALID, "portable");
}

static void the_softmaxs_exponential_is_within_rounding_of_libms(void **state)
{
    for (int step = 0; step <= 60000; step++) {
        const float x = (float)step / -1000;
        EXPECT(is_near(softmax_exp(x) / exp((double)x), 1, 2e-7), "e^%g", (double)x);
    }
    assert_true(softmax_exp(0) == 1 && isnan(softmax_exp(NAN)));
    assert_true(softmax_exp(-INFINITY) == softmax_exp(SOFTMAX_EXP_FLOOR));
}

#define RUN_COUNT ((size_t)6)
#define RUN_ROWS ((size_t)126)

/* Uneven runs, of which two are empty and one is long, and then even ones. */
static const uint32_t RUN_STARTS[RUN_COUNT + 1] = {0, 0, 1, 38, 38, 41, RUN_ROWS};
static const kernel_runs RUNS[] = {{.count = RUN_COUNT, .starts = RUN_STARTS},
                                   {.count = RUN_COUNT, .length = RUN_ROWS / RUN_COUNT}};

static size_t twin_run_start(kernel_runs runs, size_t run)
{
    return runs.starts != NULL ? runs.starts[run] : run * runs.length;
}

static void twin_softmax(const float *x, const float *dy, float *y, float *dx, size_t count)
{
    float most = -INFINITY;
    float sum = 0;
    float mean = 0;
    for (size_t i = 0; i < count; i++) {
        most = fmaxf(most, x[i]);
    }
    const size_t in_lanes = count > 64 ? count / 16 * 16 : 0;
    for (size_t lane = 0; lane < 16; lane++) {
        float part = 0;
        for (size_t i = lane; i < in_lanes; i += 16) {
            part += softmax_exp(x[i] - most);
        }
        sum += part;
    }
    for (size_t i = in_lanes; i < count; i++) {
        sum += softmax_exp(x[i] - most);
    }
    for (size_t i = 0; i < count; i++) {
        y[i] = softmax_exp(x[i] - most) * (1 / sum);
        mean += y[i] * dy[i];
    }
    for (size_t i = 0; i < count; i++) {
        dx[i] += y[i] * (dy[i] - mean);
    }
}

static void softmax_matches_its_twin_even_where_exp_would_overflow(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 21};
    for (size_t r = 0; r < COUNT_OF(RUNS); r++) {
        float x[RUN_ROWS];
        float dy[RUN_ROWS];
        float y[2][RUN_ROWS];
        float dx[2][RUN_ROWS];
        for (size_t i = 0; i < RUN_ROWS; i++) {
            x[i] = 500 + (i % 7 == 0 ? 90.0f : 3.0f) * roll_float(&luck);
            dy[i] = roll_float(&luck);
            dx[0][i] = dx[1][i] = roll_float(&luck);
        }
        for (size_t run = 0; run < RUN_COUNT; run++) {
            const size_t at = twin_run_start(RUNS[r], run);
            twin_softmax(x + at, dy + at, y[0] + at, dx[0] + at,
                         twin_run_start(RUNS[r], run + 1) - at);
        }
        kernel->softmax_forward(RUNS[r], x, y[1]);
        kernel->softmax_backward(RUNS[r], y[1], dy, dx[1]);
        assert_memory_equal(y[1], y[0], sizeof y[0]);
        assert_memory_equal(dx[1], dx[0], sizeof dx[0]);
    }
}

/* Four running sums, and then the floats that are left over. */
static float twin_dot(const float *a, const float *b, size_t width)
{
    float sums[4] = {0};
    for (size_t k = 0; k < width - width % 4; k++) {
        sums[k % 4] += a[k] * b[k];
    }
    float sum = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    for (size_t k = width - width % 4; k < width; k++) {
        sum += a[k] * b[k];
    }
    return sum;
}

static void twin_weighted_sums(kernel_sums of, const float *dy, float *y, float *dweights,
                               float *drows)
{
    for (size_t sum = 0, at = 0; sum < of.runs.count * of.sums; sum++) {
        const size_t end = twin_run_start(of.runs, sum / of.sums + 1);
        for (size_t row = twin_run_start(of.runs, sum / of.sums); row < end; row++, at++) {
            dweights[at] += twin_dot(dy + sum * of.width, of.rows + row * of.width, of.width);
            for (size_t k = 0; k < of.width; k++) {
                y[sum * of.width + k] += of.weights[at] * of.rows[row * of.width + k];
                drows[row * of.width + k] += of.weights[at] * dy[sum * of.width + k];
            }
        }
    }
}

static void weighted_sums_match_their_twin(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    dice luck = {.seed = 22};
    for (size_t i = COUNT_OF(RUNS); i < COUNT_OF(DIMS) * COUNT_OF(RUNS); i++) {
        const size_t width = DIMS[i / COUNT_OF(RUNS)];
        const size_t sums = 1 + i % 3;
        float *weights = roll_floats(&luck, RUN_ROWS * sums);
        float *rows = roll_floats(&luck, RUN_ROWS * width);
        float *dy = roll_floats(&luck, RUN_COUNT * sums * width);
        float *y[] = {zeroed(RUN_COUNT * sums * width, sizeof(float)),
                      copy_of(dy, RUN_COUNT * sums * width)};
        float *dweights[] = {copy_of(weights, RUN_ROWS * sums), copy_of(weights, RUN_ROWS * sums)};
        float *drows[] = {copy_of(rows, RUN_ROWS * width), copy_of(rows, RUN_ROWS * width)};
        const kernel_sums of = {.runs = RUNS[i % COUNT_OF(RUNS)],
                                .sums = sums,
                                .width = width,
                                .weights = weights,
                                .rows = rows};
        twin_weighted_sums(of, dy, y[0], dweights[0], drows[0]);
        kernel->weighted_sums_forward(&of, y[1]);
        kernel->weighted_sums_backward(&of, dy, dweights[1], drows[1]);
        EXPECT(consume_equal(y[1], y[0], RUN_COUNT * sums * width), "width %zu", width);
        EXPECT(consume_equal(dweights[1], dweights[0], RUN_ROWS * sums), "width %zu", width);
        EXPECT(consume_equal(drows[1], drows[0], RUN_ROWS * width), "width %zu", width);
        free(weights);
        free(rows);
        free(dy);
    }
}

static void chosen_rows_and_dot_products_match_their_twins(void **state)
{
    const cpu_kernel *kernel = kernel_under_test(state);
    static const uint32_t numbers[] = {3, 0, 3, 4, 1};
    const size_t count = COUNT_OF(numbers);
    dice luck = {.seed = 23};
    for (size_t d = 1; d < COUNT_OF(DIMS); d++) {
        const size_t width = DIMS[d];
        const kernel_choice chosen = {
            .numbers = numbers, .count = count, .width = width, .step = width + 1};
        float *matrix = roll_floats(&luck, count * chosen.step);
        float *added = roll_floats(&luck, count * width);
        float *rows[] = {copy_of(added, count * width), copy_of(added, count * width)};
        float *sums[] = {copy_of(matrix, count * chosen.step),
                         copy_of(matrix, count * chosen.step)};
        float dots[COUNT_OF(numbers)];
        kernel->dot_rows(dots, matrix, added, count, width);
        kernel->take_chosen(chosen, matrix, rows[1]);
        kernel->add_scaled_rows(rows[1], dots, added, count, width);
        kernel->add_to_chosen(chosen, added, sums[1]);
        for (size_t i = 0; i < count * width; i++) {
            const size_t first = i - i % width;
            const size_t at = numbers[i / width] * chosen.step + i % width;
            rows[0][i] = matrix[at] + twin_dot(matrix + first, added + first, width) * added[i];
            sums[0][at] += added[i];
        }
        EXPECT(consume_equal(rows[1], rows[0], count * width), "width %zu", width);
        EXPECT(consume_equal(sums[1], sums[0], count * chosen.step), "width %zu", width);
        free(matrix);
        free(added);
    }
}

static int test_kernel(const char *name, const cpu_kernel *kernel)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(find_matches_its_twin, (void *)kernel),
        cmocka_unit_test_prestate(cells_in_words_match_their_twins, (void *)kernel),
        cmocka_unit_test_prestate(multiply_matches_its_twin, (void *)kernel),
        cmocka_unit_test_prestate(a_sparse_product_has_the_sums_of_a_full_one, (void *)kernel),
        cmocka_unit_test_prestate(multiply_takes_narrow_matrices, (void *)kernel),
        cmocka_unit_test_prestate(loops_over_units_match_their_twins, (void *)kernel),
        cmocka_unit_test_prestate(biases_and_products_match_their_twins, (void *)kernel),
        cmocka_unit_test_prestate(a_cross_layer_matches_its_twin, (void *)kernel),
        cmocka_unit_test_prestate(a_part_of_a_product_has_the_bytes_of_the_whole, (void *)kernel),
        cmocka_unit_test_prestate(many_losses_at_once_are_those_of_one_at_a_time, (void *)kernel),
        cmocka_unit_test_prestate(concat_lays_a_rows_features_side_by_side, (void *)kernel),
        cmocka_unit_test_prestate(lookups_match_their_twins, (void *)kernel),
        cmocka_unit_test_prestate(gather_and_scatter_match_their_twin, (void *)kernel),
        cmocka_unit_test_prestate(copying_and_adding_match_their_twins, (void *)kernel),
        cmocka_unit_test_prestate(adagrad_and_ftrl_match_their_twins, (void *)kernel),
        cmocka_unit_test_prestate(softmax_matches_its_twin_even_where_exp_would_overflow,
                                  (void *)kernel),
        cmocka_unit_test_prestate(weighted_sums_match_their_twin, (void *)kernel),
        cmocka_unit_test_prestate(chosen_rows_and_dot_products_match_their_twins, (void *)kernel),
        cmocka_unit_test_prestate(adam_matches_its_twin, (void *)kernel),
    };
    print_message("Kernel: %s\n", name);
    return cmocka_run_group_tests_name(name, tests, NULL, NULL);
}

#ifdef __x86_64__
static int test_bf16(const char *name, const cpu_kernel *kernel)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(bf16_multiplies_the_rounded_factors, (void *)kernel),
        cmocka_unit_test_prestate(a_sparse_product_has_the_sums_of_a_full_one, (void *)kernel),
        cmocka_unit_test_prestate(a_part_of_a_product_has_the_bytes_of_the_whole, (void *)kernel),
    };
    return cmocka_run_group_tests_name(name, tests, NULL, NULL);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_widest_kernel_is_chosen_unless_another_is_named),
        cmocka_unit_test(a_kernel_with_slower_products_is_noticed),
        cmocka_unit_test(the_softmaxs_exponential_is_within_rounding_of_libms),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    failures += test_kernel("portable", find_kernel("portable"));
#ifdef __x86_64__
    failures += test_kernel("avx2", find_kernel("avx2"));
    failures += test_kernel("avx512", find_kernel("avx512"));
    failures += test_kernel("avx512 over SIMDe",
                            find_kernel("avx2") != NULL ? &kernel_avx512_emulated : NULL);
    const bool emulates = find_kernel("avx2") != NULL;
    cpu_kernel amx_emulated = {0};
    if (emulates) {
        kernel_take_amx_products_emulated(&amx_emulated);
    }
    failures += test_bf16(KERNEL_BF16, find_kernel(KERNEL_BF16));
    failures +=
        test_bf16(KERNEL_BF16 " over SIMDe", emulates ? &kernel_avx512_bf16_emulated : NULL);
    failures += test_bf16(KERNEL_AMX, find_kernel(KERNEL_AMX));
    failures += test_bf16(KERNEL_AMX ", emulated", emulates ? &amx_emulated : NULL);
#endif
    return failures;
}
