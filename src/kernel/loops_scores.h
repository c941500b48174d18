/* Compares scores with thresholds, a vector at a time. Part of loops.h. */

INLINE uint32_t mark_row(const float *scores, float threshold, bool marks_ties)
{
    uint64_t marks = 0;
    UNROLLED (j, KERNEL_MARK_WIDTH / LANES) {
        const vector part = load_vector(scores + j * LANES);
        const vector passed = marks_ties ? (vector)(part >= threshold) : (vector)(part > threshold);
        marks |= nonzero_bits(passed) << j * LANES;
    }
    return (uint32_t)marks;
}

static void mark_above(const float *scores, const float *thresholds, size_t rows, bool marks_ties,
                       uint32_t *marks)
{
    for (size_t i = 0; i < rows; i++, scores += KERNEL_MARK_WIDTH) {
        marks[i] = marks_ties ? mark_row(scores, thresholds[i], true)
                              : mark_row(scores, thresholds[i], false);
    }
}
