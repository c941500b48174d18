/* A job farm: an evolution strategy that finds the lowest point of Rosenbrock's valley. Each round
 * the chief publishes the best point so far, and each job tries some random steps from it.
 *
 *     cc farm.c $(pkg-config --cflags --libs muster) -o farm
 *     muster run -n 4 --out run -- ./farm
 *     muster worker run --cpu-workers 8 -- ./farm      # more workers, from any machine */
#include <muster/run.h>

#include <stdio.h>

#define ROUNDS 200
#define JOBS 32
#define STEPS 1000

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const muster_status tried = (call);                                                        \
        if (tried != MUSTER_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

typedef struct {
    double x;
    double y;
    double height;
} point;

static point point_at(double x, double y)
{
    return (point){x, y, (1 - x) * (1 - x) + 100 * (y - x * x) * (y - x * x)};
}

/* From -1 to 1, by Knuth's linear congruential generator. */
static double draw(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) / 0x1p52 - 1;
}

/* A job depends on its model and its seed alone, so it does not matter who runs it, or how often.
 */
static point explore(point from, uint64_t seed)
{
    const double reach = 1.0 / (double)(1 << seed % 16);
    point best = from;
    for (int i = 0; i < STEPS; i++) {
        const double x = from.x + reach * draw(&seed);
        const point tried = point_at(x, from.y + reach * draw(&seed));
        best = tried.height < best.height ? tried : best;
    }
    return best;
}

static muster_status work(muster_run *run, muster_error *error)
{
    for (;;) {
        const muster_farm_batch *batch;
        TRY(muster_farm_take(run, 0, &batch, error));
        if (batch == NULL) {
            return MUSTER_OK;
        }
        for (const muster_farm_job *job = batch->jobs; job < batch->jobs + batch->count; job++) {
            const point found = explore(*(const point *)batch->model, *(const uint64_t *)job->data);
            TRY(muster_farm_answer(run, job->id, &found, sizeof found, error));
        }
    }
}

static muster_status lead(muster_run *run, muster_error *error)
{
    point best = point_at(-3, 5);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t ids[JOBS];
        TRY(muster_farm_publish(run, &best, sizeof best, NULL, error));
        for (uint64_t i = 0, seed = round * JOBS; i < JOBS; i++, seed++) {
            TRY(muster_farm_submit(run, &seed, sizeof seed, NULL, &ids[i], error));
        }
        for (size_t i = 0; i < JOBS; i++) {
            muster_farm_result result;
            TRY(muster_farm_collect(run, ids[i], 0, &result, error));
            const point *found = result.bytes.data;
            best = found->height < best.height ? *found : best;
            muster_bytes_free(&result.bytes);
        }
        muster_metric_step(run, round + 1);
        muster_metric_set(run, "height", NULL, best.height);
    }
    printf("lowest at %.4f, %.4f: %a\n", best.x, best.y, best.height);
    return MUSTER_OK;
}

int main(void)
{
    muster_run *run;
    muster_error error;
    muster_status status = muster_run_join(NULL, &run, &error);
    if (status == MUSTER_OK) {
        status = muster_run_rank(run) == 0 ? lead(run, &error) : work(run, &error);
        status = muster_run_finish(run, status == MUSTER_OK ? NULL : error.text, &error);
        muster_run_free(run);
    }
    if (status != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
    }
    return status != MUSTER_OK;
}
