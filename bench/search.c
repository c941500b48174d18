/* Times the search on files of raw vectors, for bench/search.py. Prints JSON.
 * Usage: search exact|index ITEMS QUERIES HITS THREADS
 * `exact` searches for all queries at once. `index` builds an index with the first half of the
 * queries as its sample, and then searches for the others one at a time. Both write the top 10 of
 * each query that they timed to HITS, as an array of search_hit. */
#include "base/file.h"
#include "base/machine.h"
#include "search/inverted_file.h"

#include <stdio.h>
#include <time.h>

#define DIM ((size_t)64)

/* What one run of the benchmark holds. */
typedef struct {
    byte_array item_file;   /* The items' vectors. */
    byte_array query_file;  /* The queries' vectors. */
    size_t item_count;      /* The number of vectors in `item_file`. */
    pool *threads;          /* For the exact search and for building the index. */
    float *panels;          /* The vectors of `flat`. */
    catalogue flat;         /* The catalogue of `exact`. */
    inverted_file index;    /* The catalogue of `index`. */
    search_queries queries; /* The queries to time. */
    search_results results; /* Their best items. */
} trial;

/* A reading of both clocks, or the difference between two readings. */
typedef struct {
    double seconds;     /* Elapsed time. */
    double cpu_seconds; /* Processor time, of all threads. */
} clocks;

static clocks clocks_since(clocks start)
{
    return (clocks){.seconds = (double)clock_ns() / 1e9 - start.seconds,
                    .cpu_seconds = (double)clock() / CLOCKS_PER_SEC - start.cpu_seconds};
}

/* Prints a member of the JSON object. */
static void print_clocks(const char *name, clocks taken)
{
    printf("\"%s\": {\"seconds\": %f, \"cpu_seconds\": %f}", name, taken.seconds,
           taken.cpu_seconds);
}

static muster_status time_exact(trial *self, muster_error *error)
{
    self->panels = catalogue_allocate(self->item_count, DIM);
    if (self->panels == NULL) {
        return FAIL_MEMORY(error);
    }
    catalogue_pack((const float *)self->item_file.at, self->item_count, DIM, NULL, self->panels);
    self->flat = (catalogue){.count = self->item_count, .dim = DIM, .panels = self->panels};
    self->queries.catalogue = &self->flat;
    const clocks start = clocks_since((clocks){0});
    TRY(search_top_parallel(&self->queries, self->results, self->threads, error));
    printf("{");
    print_clocks("search", clocks_since(start));
    printf("}\n");
    return MUSTER_OK;
}

static muster_status time_index(trial *self, muster_error *error)
{
    const inverted_file_input input = {.vectors = (const float *)self->item_file.at,
                                       .count = self->item_count,
                                       .dim = DIM,
                                       .queries = self->queries.vectors,
                                       .query_count = self->queries.count / 2,
                                       .kernel = self->queries.kernel,
                                       .threads = self->threads};
    clocks start = clocks_since((clocks){0});
    TRY(inverted_file_build(&input, &self->index, error));
    printf("{");
    print_clocks("build", clocks_since(start));
    printf(", \"lists\": %zu, \"probes\": %zu, \"recall\": %f, \"scanned\": %f, ",
           self->index.catalogue.lists, self->index.catalogue.probes, self->index.recall,
           self->index.scanned);

    self->queries.catalogue = &self->index.catalogue;
    self->queries.vectors += input.query_count * DIM;
    self->queries.count -= input.query_count;
    start = clocks_since((clocks){0});
    for (size_t i = 0; i < self->queries.count; i++) {
        search_queries one = self->queries;
        one.count = 1;
        one.vectors += i * DIM;
        search_top(&one, (search_results){.k = SEARCH_TUNED_K,
                                          .hits = self->results.hits + i * SEARCH_TUNED_K,
                                          .counts = self->results.counts + i});
    }
    print_clocks("search", clocks_since(start));
    printf("}\n");
    return MUSTER_OK;
}

static muster_status measure(trial *self, char **words, muster_error *error)
{
    TRY(file_load(words[1], SIZE_MAX, &self->item_file, error));
    TRY(file_load(words[2], SIZE_MAX, &self->query_file, error));
    self->item_count = self->item_file.count / sizeof(float) / DIM;
    self->queries.count = self->query_file.count / sizeof(float) / DIM;
    self->queries.vectors = (const float *)self->query_file.at;
    const size_t threads = strtoul(words[4], NULL, 10);
    if (self->item_count == 0 || self->queries.count < 2 || threads == 0) {
        return FAIL(error, MUSTER_INVALID, "needs an item, two queries and a thread");
    }
    TRY(kernel_choose(NULL, &self->queries.kernel, error));
    TRY(pool_create(threads, &self->threads, error));
    self->results.k = SEARCH_TUNED_K;
    TRY(ALLOCATE(&self->results.hits, self->queries.count * SEARCH_TUNED_K, error));
    TRY(ALLOCATE(&self->results.counts, self->queries.count, error));
    TRY(strcmp(words[0], "index") == 0 ? time_index(self, error) : time_exact(self, error));
    const span hits = {.data = (const char *)self->results.hits,
                       .size = self->queries.count * SEARCH_TUNED_K * sizeof(search_hit)};
    return file_save(words[3], hits, error);
}

int main(int argc, char **argv)
{
    static trial self;
    muster_error error = {"usage: search exact|index ITEMS QUERIES HITS THREADS"};
    if (argc != 6 || measure(&self, argv + 1, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
