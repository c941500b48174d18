#include "search/kmeans.h"

#include "base/array.h"
#include "base/random.h"
#include "search/search.h"

#include <math.h>
#include <string.h>

#define SAMPLE_PER_CLUSTER ((size_t)40)
#define ROUNDS ((size_t)8)

/* The working arrays of kmeans_fit(). */
typedef struct {
    const kmeans_problem *problem; /* The caller's problem. */
    size_t sample_count;           /* The number of vectors in the sample. */
    float *sample;                 /* [sample_count][dim] */
    double *sums;                  /* [clusters][dim] the sum of each cluster's sampled vectors */
    float *centroids;              /* [clusters][dim] */
    search_hit *hits;              /* [count] the nearest centroid of each vector */
    uint32_t *hit_counts;          /* [count] 1, or 0 if all of a vector's scores overflowed */
} kmeans;

/* Copies `count` of the vectors from[total][dim] to `to`: a random one from each of as many equal
 * ranges, so that none is taken twice. */
static void draw_vectors(const float *from, size_t total, size_t dim, uint64_t stream, float *to,
                         size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const size_t start = i * total / count;
        const size_t end = (i + 1) * total / count;
        const size_t drawn = start + random_below(random_at(stream, i), end - start);
        memcpy(to + i * dim, from + drawn * dim, dim * sizeof *to);
    }
}

/* Packs the centroids into `panels`, and finds the nearest one for each of `count` vectors. */
static muster_status assign(kmeans *self, const float *vectors, size_t count, float *panels,
                            uint32_t *nearest, muster_error *error)
{
    const kmeans_problem *problem = self->problem;
    catalogue_pack(self->centroids, problem->clusters, problem->dim, NULL, panels);
    const catalogue centroids = {.count = problem->clusters, .dim = problem->dim, .panels = panels};
    const search_queries queries = {
        .catalogue = &centroids, .kernel = problem->kernel, .count = count, .vectors = vectors};
    const search_results out = {.k = 1, .hits = self->hits, .counts = self->hit_counts};
    TRY(search_top_parallel(&queries, out, problem->threads, error));
    for (size_t i = 0; i < count; i++) {
        nearest[i] = self->hit_counts[i] > 0 ? self->hits[i].item : 0;
    }
    return MUSTER_OK;
}

/* Moves each centroid to the direction of the sum of its vectors. A centroid with no vectors starts
 * again at a random vector of the sample, which tends to split a large cluster. */
static void move_centroids(kmeans *self, const uint32_t *nearest, uint64_t stream)
{
    const size_t dim = self->problem->dim;
    memset(self->sums, 0, self->problem->clusters * dim * sizeof *self->sums);
    for (size_t i = 0; i < self->sample_count; i++) {
        for (size_t j = 0; j < dim; j++) {
            self->sums[nearest[i] * dim + j] += self->sample[i * dim + j];
        }
    }
    for (size_t cluster = 0; cluster < self->problem->clusters; cluster++) {
        const double *sum = self->sums + cluster * dim;
        float *centroid = self->centroids + cluster * dim;
        double square = 0;
        for (size_t j = 0; j < dim; j++) {
            square += sum[j] * sum[j];
        }
        if (square == 0) {
            draw_vectors(self->sample, self->sample_count, dim, random_at(stream, cluster),
                         centroid, 1);
            continue;
        }
        const double length = sqrt(square);
        for (size_t j = 0; j < dim; j++) {
            centroid[j] = (float)(sum[j] / length);
        }
    }
}

/* Does kmeans_fit(), and leaves the working arrays for it to free. */
static muster_status fit(kmeans *self, float *panels, uint32_t *nearest, muster_error *error)
{
    const kmeans_problem *problem = self->problem;
    const size_t dim = problem->dim;
    TRY(ALLOCATE(&self->sample, self->sample_count * dim, error));
    TRY(ALLOCATE(&self->sums, problem->clusters * dim, error));
    TRY(ALLOCATE(&self->centroids, problem->clusters * dim, error));
    TRY(ALLOCATE(&self->hits, problem->count, error));
    TRY(ALLOCATE(&self->hit_counts, problem->count, error));
    draw_vectors(problem->vectors, problem->count, dim,
                 random_stream(problem->seed, RANDOM_CENTROID, 0), self->sample,
                 self->sample_count);
    draw_vectors(self->sample, self->sample_count, dim,
                 random_stream(problem->seed, RANDOM_CENTROID, 1), self->centroids,
                 problem->clusters);
    for (size_t round = 0; round < ROUNDS; round++) {
        TRY(assign(self, self->sample, self->sample_count, panels, nearest, error));
        move_centroids(self, nearest, random_stream(problem->seed, RANDOM_CENTROID, 2 + round));
    }
    return assign(self, problem->vectors, problem->count, panels, nearest, error);
}

muster_status kmeans_fit(const kmeans_problem *problem, float *centroids, uint32_t *nearest,
                         muster_error *error)
{
    assert(problem->clusters > 0 && problem->clusters <= problem->count);
    kmeans self = {.problem = problem,
                   .sample_count = MIN(problem->count, problem->clusters * SAMPLE_PER_CLUSTER)};
    const unsigned mode = float_mode_enter();
    const muster_status status = fit(&self, centroids, nearest, error);
    float_mode_leave(mode);
    free(self.sample);
    free(self.sums);
    free(self.centroids);
    free(self.hits);
    free(self.hit_counts);
    return status;
}

uint64_t kmeans_bytes(size_t count, size_t dim, size_t clusters)
{
    return (MIN(count, clusters * SAMPLE_PER_CLUSTER) + clusters) * dim * sizeof(float) +
           clusters * dim * sizeof(double) + count * (sizeof(search_hit) + sizeof(uint32_t));
}
