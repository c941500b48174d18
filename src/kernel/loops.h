/* Defines one kernel. The file for an instruction set defines these primitives and includes this:
 *
 *   KERNEL, KERNEL_NAME        the variable to define, and the name for --kernel
 *   vector, LANES              a vector of floats, and how many it holds
 *   TILE_ROWS, TILE_VECTORS    the block of a matrix product that stays in registers
 *   multiply_add()             a * b + c for vectors
 *   nonzero_bits()             a bit for each float of a vector that is not zero
 *   bytes_equal()              a bit for each byte that equals a given one
 *   bytes_unusual()            a bit for each byte that is NUL or outside ASCII
 *   write_offsets()            `base` plus the place of each set bit, and perhaps more past those
 *
 * With KERNEL_PAIRS, for bf16, it also defines load_some(), pair_along() and pair_across(). */
#include "kernel/kernel.h"

/* Under sanitizers or emulation, unrolled loops would take minutes to compile. */
#ifdef KERNEL_COMPACT
#define INLINE static inline
#define UNROLL(times)
#else
#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(GCC unroll times)
#endif

#include "kernel/loops_find.h"
#include "kernel/loops_multiply.h"
#include "kernel/loops_rows.h"
#include "kernel/loops_scores.h"
#include "kernel/loops_sparse.h"
#include "kernel/loops_units.h"
#include "kernel/loops_words.h"

/* These use the macros of the files above. */
#include "kernel/loops_attention.h"
#include "kernel/loops_features.h"

const cpu_kernel KERNEL = {
    .name = KERNEL_NAME,
    .find = find,
    .hash_names = hash_names,
    .read_counts = read_counts,
    .multiply = multiply,
    .multiply_onto = multiply_onto,
    .multiply_part = multiply_part,
    .multiply_part_onto = multiply_part_onto,
    .multiply_sparse = multiply_sparse,
    .mark_above = mark_above,
    .lookup_forward = lookup_forward,
    .lookup_backward = lookup_backward,
    .fm_forward = fm_forward,
    .fm_backward = fm_backward,
    .gather = gather,
    .scatter = scatter,
    .concat = concat,
    .bias_forward = bias_forward,
    .multiply_elements = multiply_elements,
    .cross_forward = cross_forward,
    .cross_backward = cross_backward,
    .relu_forward = relu_forward,
    .relu_backward = relu_backward,
    .sum_rows = sum_rows,
    .logistic_losses = logistic_losses,
    .dot_rows = dot_rows,
    .add_scaled_rows = add_scaled_rows,
    .take_chosen = take_chosen,
    .add_to_chosen = add_to_chosen,
    .softmax_forward = softmax_forward,
    .softmax_backward = softmax_backward,
    .weighted_sums_forward = weighted_sums_forward,
    .weighted_sums_backward = weighted_sums_backward,
    .copy_rows = copy_rows,
    .add_rows = add_rows,
    .pool = pool,
    .unpool = unpool,
    .add = add,
    .adagrad = adagrad,
    .ftrl = ftrl,
    .average_rows = average_rows,
    .average = average,
    .adam = adam,
};
