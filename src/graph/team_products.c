#include "graph/team_products.h"

#include "graph/team.h"

/* Each part copies all of b, so it needs enough rows to repay that. With this many, a sparse
 * product also skips zeros in every part if it would in the whole. */
#define LEAST_PART_ROWS ((size_t)64)
/* A b with at most so many columns is not copied for a part of TEAM_GRAIN rows. */
#define NARROW_COLUMNS ((size_t)32)
/* Fewer multiplications than this take no longer than handing them to another thread. */
#define LEAST_PART_WORK ((size_t)1 << 17)

/* Some products, whose parts are numbered product by product. */
typedef struct {
    const team_product *products;
    size_t parts[MOST_TEAM_PRODUCTS];
} divided_products;

static void multiply_rows(const team_product *of, range rows)
{
    kernel_matrix a = of->a;
    a.at += rows.begin * a.row_step;
    of->multiply(a, of->b, of->c + rows.begin * of->n, rows.end - rows.begin, of->k, of->n);
}

static void multiply_part(void *context, size_t index, size_t thread)
{
    const divided_products *work = context;
    size_t which = 0;
    while (index >= work->parts[which]) {
        index -= work->parts[which++];
    }
    const team_product *of = &work->products[which];
    multiply_rows(of, team_share((team_part){.index = index, .count = work->parts[which]}, of->m));
}

void team_multiply(const slice_team *with, const team_product *products, size_t count)
{
    assert(count <= MOST_TEAM_PRODUCTS);
    divided_products work = {.products = products};
    size_t parts = 0;
    for (size_t i = 0; with != NULL && i < count; i++) {
        const team_product *of = &products[i];
        const size_t least_rows = of->n <= NARROW_COLUMNS ? TEAM_GRAIN : LEAST_PART_ROWS;
        const size_t most = MIN(of->m / least_rows, of->m * of->k * of->n / LEAST_PART_WORK);
        work.parts[i] = MAX(1, MIN(with->size, most));
        parts += work.parts[i];
    }
    if (parts > count) {
        team_run(with, parts, multiply_part, &work);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        multiply_rows(&products[i], (range){0, products[i].m});
    }
}
