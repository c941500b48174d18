/* The kernel's matrix products, as calls of the including file's multiply_any(). */

static void multiply(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n)
{
    multiply_any(a, b, c, n, m, k, n, false);
}

static void multiply_part(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                          size_t k, size_t n)
{
    multiply_any(a, b, c, step, m, k, n, false);
}

static void multiply_part_onto(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                               size_t k, size_t n)
{
    multiply_any(a, b, c, step, m, k, n, true);
}

static void multiply_onto(kernel_matrix a, kernel_matrix b, float *c, size_t m, size_t k, size_t n)
{
    multiply_any(a, b, c, n, m, k, n, true);
}
