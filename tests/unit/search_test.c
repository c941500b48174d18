/* The search and its index, against a twin that scores every item and sorts them all. */
#include "support.h"

#include "search/inverted_file.h"
#include "search/scan.h"

#include <xxhash.h>

/* How the vectors of a test are drawn. */
typedef enum {
    SPREAD,    /* In all directions. */
    CLUSTERED, /* Near a few hundred directions. */
    TIED,      /* From so few values that many scores are equal. */
    ALL_EQUAL, /* One vector, repeated. */
} vector_kind;

/* The sizes and contents of a test's items and queries. */
typedef struct {
    vector_kind kind; /* Of the items and the queries. */
    size_t items;     /* The number of items. */
    size_t dim;       /* The number of floats in a vector. */
    size_t queries;   /* The number of queries. */
} shape;

/* Items and queries, and the twin's answers. */
typedef struct {
    shape of;                      /* What was asked for. */
    float *vectors;                /* [items][dim] */
    float *query_vectors;          /* [queries][dim] */
    uint32_t *excluded;            /* [queries][2 * items + 1] room for each query's exclusions */
    search_exclusions *exclusions; /* [queries] */
    float *panels;                 /* The vectors of `flat`. */
    catalogue flat;                /* The items, with no index. */
    search_queries queries;        /* A search of `flat`. */
    search_results twin;           /* All the items that each query allows, best first. */
} problem;

static const cpu_kernel *kernel_under_test(void **state)
{
    if (*state == NULL) {
        skip();
        abort();
    }
    return *state;
}

static pool *pool_of(size_t threads)
{
    pool *made = NULL;
    EXPECT_OK(pool_create(threads, &made, &last_error));
    return made;
}

static float *draw_vectors(shape of, size_t count, dice *luck)
{
    float *vectors = zeroed(count * of.dim, sizeof *vectors);
    for (float *vector = vectors; vector < vectors + count * of.dim; vector += of.dim) {
        dice centre = {.seed = roll_below(luck, 200)};
        float square = 0;
        for (size_t i = 0; i < of.dim; i++) {
            vector[i] = of.kind == SPREAD      ? roll_float(luck)
                        : of.kind == CLUSTERED ? roll_float(&centre) + 0.5f * roll_float(luck)
                        : of.kind == TIED      ? (float)roll_below(luck, 2) - 0.5f
                                               : 1;
            square += vector[i] * vector[i];
        }
        for (size_t i = 0; i < of.dim; i++) {
            vector[i] /= sqrtf(square);
        }
    }
    return vectors;
}

/* Leaves out none, some, most or all of the items, with repeats and a number beyond them. */
static search_exclusions draw_exclusions(size_t query, size_t items, uint32_t *room, dice *luck)
{
    static const size_t percents[] = {0, 10, 99, 100, 50};
    const size_t percent = percents[query % COUNT_OF(percents)];
    size_t count = 0;
    for (uint32_t item = 0; item < items; item++) {
        const size_t copies = roll_below(luck, 100) < percent ? 1 + roll_below(luck, 2) : 0;
        for (size_t i = 0; i < copies; i++) {
            room[count++] = item;
        }
    }
    room[count++] = (uint32_t)items;
    return percent > 0 ? (search_exclusions){.items = room, .count = count}
                       : (search_exclusions){0};
}

static search_results room_for(size_t queries, size_t k)
{
    return (search_results){.k = k,
                            .hits = zeroed(queries * k, sizeof(search_hit)),
                            .counts = zeroed(queries, sizeof(uint32_t))};
}

static void results_free(search_results results)
{
    free(results.hits);
    free(results.counts);
}

static int best_first(const void *one, const void *other)
{
    const search_hit *a = one;
    const search_hit *b = other;
    if (a->score != b->score) {
        return a->score > b->score ? -1 : 1;
    }
    return a->item < b->item ? -1 : 1;
}

static float twin_score(const problem *self, size_t query, size_t item)
{
    const bool fuses = strcmp(self->queries.kernel->name, "portable") != 0;
    float sum = 0;
    for (size_t i = 0; i < self->of.dim; i++) {
        const float a = self->query_vectors[query * self->of.dim + i];
        const float b = self->vectors[item * self->of.dim + i];
        sum = fuses ? fmaf(a, b, sum) : a * b + sum;
    }
    return sum;
}

/* Packs the items' vectors and finds the twin's answers, for the vectors as they are now. */
static void solve(problem *self)
{
    catalogue_pack(self->vectors, self->of.items, self->of.dim, NULL, self->panels);
    for (size_t query = 0; query < self->of.queries; query++) {
        bool *is_excluded = zeroed(self->of.items + 1, sizeof *is_excluded);
        for (size_t i = 0; self->queries.exclusions && i < self->exclusions[query].count; i++) {
            is_excluded[self->exclusions[query].items[i]] = true;
        }
        search_hit *hits = self->twin.hits + query * self->twin.k;
        uint32_t count = 0;
        for (uint32_t item = 0; item < self->of.items; item++) {
            const float score = is_excluded[item] ? NAN : twin_score(self, query, item);
            if (!isnan(score)) {
                hits[count++] = (search_hit){.item = item, .score = score};
            }
        }
        qsort(hits, count, sizeof *hits, best_first);
        self->twin.counts[query] = count;
        free(is_excluded);
    }
}

static problem *problem_make(shape of, bool has_exclusions, const cpu_kernel *kernel)
{
    dice luck = {.seed = of.items};
    problem *self = zeroed(1, sizeof *self);
    self->of = of;
    self->vectors = draw_vectors(of, of.items, &luck);
    self->query_vectors = draw_vectors(of, of.queries, &luck);
    self->excluded = zeroed(of.queries * (2 * of.items + 1), sizeof *self->excluded);
    self->exclusions = zeroed(of.queries, sizeof *self->exclusions);
    for (size_t i = 0; has_exclusions && i < of.queries; i++) {
        self->exclusions[i] =
            draw_exclusions(i, of.items, self->excluded + i * (2 * of.items + 1), &luck);
    }
    self->panels = zeroed(catalogue_floats(of.items, of.dim), sizeof *self->panels);
    self->flat = (catalogue){.count = of.items, .dim = of.dim, .panels = self->panels};
    self->queries = (search_queries){.catalogue = &self->flat,
                                     .kernel = kernel,
                                     .count = of.queries,
                                     .vectors = self->query_vectors,
                                     .exclusions = has_exclusions ? self->exclusions : NULL};
    self->twin = room_for(of.queries, of.items);
    solve(self);
    return self;
}

static void problem_free(problem *self)
{
    free(self->vectors);
    free(self->query_vectors);
    free(self->excluded);
    free(self->exclusions);
    free(self->panels);
    results_free(self->twin);
    free(self);
}

static muster_status build_index(const problem *self, size_t threads, uint64_t seed,
                                 inverted_file *out)
{
    const inverted_file_input input = {.vectors = self->vectors,
                                       .count = self->of.items,
                                       .dim = self->of.dim,
                                       .queries = self->query_vectors,
                                       .query_count = self->of.queries,
                                       .exclusions = self->queries.exclusions,
                                       .seed = seed,
                                       .kernel = self->queries.kernel,
                                       .threads = pool_of(threads)};
    const muster_status status = inverted_file_build(&input, out, &last_error);
    pool_free(input.threads);
    return status;
}

static bool same_hits(search_results one, search_results other, size_t query)
{
    return one.counts[query] == MIN(one.k, other.counts[query]) &&
           same_bytes(one.hits + query * one.k, other.hits + query * other.k,
                      one.counts[query] * sizeof(search_hit));
}

/* Searches on one thread, on three, and for each query alone. All three must agree. */
static search_results search_each_way(const search_queries *queries, size_t k)
{
    const search_results together = room_for(queries->count, k);
    const search_results shared = room_for(queries->count, k);
    const search_results alone = room_for(queries->count, k);
    search_top(queries, together);
    pool *threads = pool_of(3);
    EXPECT_OK(search_top_parallel(queries, shared, threads, &last_error));
    pool_free(threads);
    for (size_t i = 0; i < queries->count; i++) {
        const search_queries one = scan_part(queries, i, 1);
        search_top(
            &one, (search_results){.k = k, .hits = alone.hits + i * k, .counts = alone.counts + i});
        EXPECT(same_hits(shared, together, i) && same_hits(alone, together, i),
               "query %zu, top %zu of %zu", i, k, queries->catalogue->count);
    }
    results_free(shared);
    results_free(alone);
    return together;
}

static uint32_t twin_rank(const problem *self, size_t query, uint32_t item)
{
    for (uint32_t i = 0; i < self->twin.counts[query]; i++) {
        if (self->twin.hits[query * self->twin.k + i].item == item) {
            return i + 1;
        }
    }
    return SEARCH_UNRANKED;
}

static void check_ranks(const problem *self, const search_queries *queries)
{
    dice luck = {.seed = 3};
    uint32_t *targets = zeroed(queries->count, sizeof *targets);
    uint32_t *ranks = zeroed(queries->count, sizeof *ranks);
    uint32_t *shared = zeroed(queries->count, sizeof *shared);
    for (size_t i = 0; i < queries->count; i++) {
        targets[i] = i % 7 == 6 ? UINT32_MAX : (uint32_t)roll_below(&luck, self->of.items + 1);
    }
    search_ranks(queries, targets, ranks);
    pool *threads = pool_of(3);
    EXPECT_OK(search_ranks_parallel(queries, targets, shared, threads, &last_error));
    pool_free(threads);
    for (size_t i = 0; i < queries->count; i++) {
        const uint32_t want = twin_rank(self, i, targets[i]);
        EXPECT(ranks[i] == want && shared[i] == want, "query %zu among %zu: rank %u and %u, not %u",
               i, self->of.items, ranks[i], shared[i], want);
    }
    free(targets);
    free(ranks);
    free(shared);
}

/* Checks exact searches and ranks in a catalogue of the problem's items. */
static void check_exact(const problem *self, const catalogue *items)
{
    search_queries queries = self->queries;
    queries.catalogue = items;
    queries.is_exact = true;
    const size_t ks[] = {0, 1, 10, items->count, items->count + 5};
    for (size_t i = 0; i < COUNT_OF(ks); i++) {
        const search_results got = search_each_way(&queries, ks[i]);
        for (size_t query = 0; query < queries.count; query++) {
            EXPECT(same_hits(got, self->twin, query), "query %zu, top %zu of %zu", query, ks[i],
                   items->count);
        }
        results_free(got);
    }
    queries.is_exact = false; /* Ranks are exact whatever this says. */
    check_ranks(self, &queries);
}

/* Checks that a search through the index fills its results with allowed items, in the twin's order
 * and with the twin's scores. Returns its recall. */
static double check_indexed(const problem *self, const catalogue *items, size_t k)
{
    search_queries queries = self->queries;
    queries.catalogue = items;
    const search_results got = search_each_way(&queries, k);
    size_t total = 0;
    size_t found = 0;
    for (size_t query = 0; query < queries.count; query++) {
        assert_int_equal(got.counts[query], MIN(k, self->twin.counts[query]));
        uint32_t last = 0;
        for (size_t i = 0; i < got.counts[query]; i++) {
            const search_hit *hit = got.hits + query * k + i;
            const uint32_t rank = twin_rank(self, query, hit->item);
            EXPECT(
                rank > last && rank != SEARCH_UNRANKED &&
                    same_bytes(hit, self->twin.hits + query * self->twin.k + rank - 1, sizeof *hit),
                "query %zu, hit %zu of %zu", query, i, k);
            last = rank;
            found += rank <= k;
            total++;
        }
    }
    results_free(got);
    return total > 0 ? (double)found / (double)total : 1;
}

static const shape SHAPES[] = {
    {.kind = SPREAD, .items = 1, .dim = 1, .queries = 5},
    {.kind = SPREAD, .items = 31, .dim = 3, .queries = 7},
    {.kind = SPREAD, .items = 32, .dim = 64, .queries = 1},
    {.kind = SPREAD, .items = 33, .dim = 5, .queries = SCAN_BLOCK + 7},
    {.kind = CLUSTERED, .items = 700, .dim = 64, .queries = 15},
    {.kind = TIED, .items = 500, .dim = 4, .queries = 25},
    {.kind = ALL_EQUAL, .items = 100, .dim = 17, .queries = 10},
};

static void marks_match_their_twin(void **state)
{
    static const float values[] = {-INFINITY, -1, -0.0f, 0, 0.5f, INFINITY, NAN};
    float scores[COUNT_OF(values)][KERNEL_MARK_WIDTH];
    dice luck = {.seed = 1};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        for (size_t j = 0; j < KERNEL_MARK_WIDTH; j++) {
            scores[i][j] = values[roll_below(&luck, COUNT_OF(values))];
        }
    }
    uint32_t above[COUNT_OF(values)];
    uint32_t at_least[COUNT_OF(values)];
    kernel_under_test(state)->mark_above((float *)scores, values, COUNT_OF(values), false, above);
    kernel_under_test(state)->mark_above((float *)scores, values, COUNT_OF(values), true, at_least);
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        for (size_t j = 0; j < KERNEL_MARK_WIDTH; j++) {
            assert_int_equal(above[i] >> j & 1, scores[i][j] > values[i]);
            assert_int_equal(at_least[i] >> j & 1, scores[i][j] >= values[i]);
        }
    }
}

static void searches_and_ranks_match_the_twin(void **state)
{
    for (size_t i = 0; i < 2 * COUNT_OF(SHAPES); i++) {
        problem *self = problem_make(SHAPES[i / 2], i % 2 == 1, kernel_under_test(state));
        check_exact(self, &self->flat);

        inverted_file index;
        EXPECT_OK(build_index(self, 2, 1, &index));
        const catalogue *items = &index.catalogue;
        EXPECT_OK(catalogue_check(items, catalogue_lengths_of(items), &last_error));
        check_exact(self, items);
        assert_true(check_indexed(self, items, SEARCH_TUNED_K) == index.recall);
        index.catalogue.probes = 1; /* Too few for most of the searches below. */
        check_indexed(self, items, 1);
        check_indexed(self, items, 50);
        assert_true(check_indexed(self, items, items->count + 1) == 1);
        inverted_file_free(&index);
        problem_free(self);
    }
}

static void no_items_or_no_queries_give_no_hits(void **state)
{
    for (size_t count = 0; count < 4; count += 3) {
        const shape of = {.items = count, .dim = 8, .queries = 3 - count};
        problem *self = problem_make(of, true, kernel_under_test(state));
        check_exact(self, &self->flat);
        problem_free(self);
    }
}

static void a_score_that_is_nan_is_never_found(void **state)
{
    const shape of = {.items = 200, .dim = 4, .queries = 40};
    problem *self = problem_make(of, false, kernel_under_test(state));
    self->query_vectors[0] = NAN;
    self->query_vectors[of.dim] = INFINITY;
    memset(self->query_vectors + 2 * of.dim, 0, of.dim * sizeof(float));
    memset(self->vectors, 0, of.dim * sizeof(float));
    solve(self);
    assert_int_equal(self->twin.counts[0], 0);
    assert_int_equal(self->twin.counts[1], of.items - 1);
    inverted_file index;
    EXPECT_OK(build_index(self, 1, 1, &index));
    check_exact(self, &index.catalogue);
    check_indexed(self, &index.catalogue, 10);
    inverted_file_free(&index);

    for (size_t item = 7; item < of.items; item += 3) {
        self->vectors[item * of.dim + 1] = item % 2 == 0 ? NAN : -INFINITY;
    }
    solve(self);
    check_exact(self, &self->flat);
    EXPECT_FAILURE(build_index(self, 1, 1, &index), MUSTER_INVALID, "item 7:");
    inverted_file_free(&index);
    problem_free(self);
}

static uint64_t hash_of(const catalogue *items)
{
    const catalogue_lengths lengths = catalogue_lengths_of(items);
    uint64_t hash = XXH64(items->panels, lengths.panels * sizeof(float), items->probes);
    hash = XXH64(items->centroids, lengths.centroids * sizeof(float), hash);
    hash = XXH64(items->list_starts, lengths.list_starts * sizeof(uint32_t), hash);
    return XXH64(items->items, lengths.items * sizeof(uint32_t), hash);
}

static void the_index_follows_its_seed_and_not_the_threads(void **state)
{
    const shape of = {.kind = CLUSTERED, .items = 30000, .dim = 4, .queries = 3};
    problem *self = problem_make(of, false, kernel_under_test(state));
    inverted_file built[3];
    EXPECT_OK(build_index(self, 1, 1, &built[0]));
    EXPECT_OK(build_index(self, 5, 1, &built[1]));
    EXPECT_OK(build_index(self, 1, 2, &built[2]));
    assert_true(hash_of(&built[0].catalogue) == hash_of(&built[1].catalogue));
    assert_true(hash_of(&built[0].catalogue) != hash_of(&built[2].catalogue));
    for (uint32_t item = 0; item < of.items; item++) {
        float vector[4];
        catalogue_vector(&built[0].catalogue, item, vector);
        assert_memory_equal(vector, self->vectors + item * of.dim, sizeof vector);
    }
    for (size_t i = 0; i < COUNT_OF(built); i++) {
        inverted_file_free(&built[i]);
    }
    problem_free(self);
}

static void the_index_has_the_fewest_probes_and_says_if_it_is_faster(void **state)
{
    static const vector_kind kinds[] = {CLUSTERED, SPREAD};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const shape of = {.kind = kinds[i], .items = 16000, .dim = 20, .queries = 30};
        problem *self = problem_make(of, false, kernel_under_test(state));
        inverted_file index;
        EXPECT_OK(build_index(self, 2, 1, &index));
        EXPECT(index.is_faster == (kinds[i] == CLUSTERED), "it scans %f", index.scanned);
        assert_true(index.recall >= INVERTED_FILE_RECALL);
        assert_true(check_indexed(self, &index.catalogue, SEARCH_TUNED_K) == index.recall);
        assert_true(index.catalogue.probes > 1);
        index.catalogue.probes--;
        assert_true(check_indexed(self, &index.catalogue, SEARCH_TUNED_K) < INVERTED_FILE_RECALL);
        inverted_file_free(&index);
        problem_free(self);
    }
}

/* Checks that the catalogue `items` is refused while `place` holds `value`. */
#define EXPECT_REFUSED(place, value, words)                                                        \
    do {                                                                                           \
        const __typeof__(place) kept = (place);                                                    \
        (place) = (value);                                                                         \
        EXPECT_FAILURE(catalogue_check(&items, lengths, &last_error), MUSTER_DAMAGED, words);      \
        (place) = kept;                                                                            \
    } while (0)

static void a_damaged_catalogue_is_refused(void **state)
{
    float panels[CATALOGUE_PANEL] = {0};
    float centroids[CATALOGUE_PANEL] = {0};
    uint32_t starts[] = {0, 2, 2, 3};
    uint32_t order[] = {1, 2, 0};
    uint32_t slots[] = {2, 0, 1};
    catalogue items = {.count = 3,
                       .dim = 1,
                       .panels = panels,
                       .lists = 3,
                       .probes = 1,
                       .centroids = centroids,
                       .list_starts = starts,
                       .items = order,
                       .slots = slots};
    catalogue_lengths lengths = catalogue_lengths_of(&items);
    EXPECT_OK(catalogue_check(&items, lengths, &last_error));
    EXPECT_REFUSED(items.count, SIZE_MAX, "cannot have");
    EXPECT_REFUSED(items.dim, 0, "cannot have");
    EXPECT_REFUSED(items.dim, SIZE_MAX / CATALOGUE_PANEL + 2, "cannot have");
    EXPECT_REFUSED(items.lists, SIZE_MAX, "cannot have");
    EXPECT_REFUSED(items.lists, 0, "wrong lengths");
    EXPECT_REFUSED(lengths.panels, 3, "wrong lengths");
    EXPECT_REFUSED(lengths.slots, 2, "wrong lengths");
    EXPECT_REFUSED(items.probes, 0, "probes 0");
    EXPECT_REFUSED(items.probes, 4, "probes 4");
    EXPECT_REFUSED(starts[0], 1, "do not cover");
    EXPECT_REFUSED(starts[1], 9, "do not cover");
    EXPECT_REFUSED(starts[3], 4, "do not cover");
    EXPECT_REFUSED(order[0], 3, "each item once");
    EXPECT_REFUSED(order[0], 2, "each item once");
    EXPECT_REFUSED(slots[0], 7, "each item once");
    EXPECT_REFUSED(centroids[2], NAN, "not finite");
}

int main(void)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    const cpu_kernel *fastest = NULL;
    int failures = kernel_choose(NULL, &fastest, &last_error) != MUSTER_OK;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_damaged_catalogue_is_refused),
        cmocka_unit_test_prestate(the_index_follows_its_seed_and_not_the_threads, (void *)fastest),
        cmocka_unit_test_prestate(the_index_has_the_fewest_probes_and_says_if_it_is_faster,
                                  (void *)fastest),
    };
    failures += cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const cpu_kernel *found = NULL;
        const bool runs = kernel_choose(names[i], &found, &last_error) == MUSTER_OK;
        void *kernel = runs ? (void *)found : NULL;
        const struct CMUnitTest kernel_tests[] = {
            cmocka_unit_test_prestate(marks_match_their_twin, kernel),
            cmocka_unit_test_prestate(searches_and_ranks_match_the_twin, kernel),
            cmocka_unit_test_prestate(no_items_or_no_queries_give_no_hits, kernel),
            cmocka_unit_test_prestate(a_score_that_is_nan_is_never_found, kernel),
        };
        print_message("Kernel: %s\n", names[i]);
        failures += cmocka_run_group_tests_name(names[i], kernel_tests, NULL, NULL);
    }
    return failures;
}
