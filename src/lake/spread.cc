/* Makes room for the nulls among a column's indices. Parquet stores a value only for the rows that
 * have one. */
#include "lake/internal.hh"

#include <array>
#include <bit>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace lake
{
namespace
{

#ifdef __x86_64__
constexpr int LANES = 8;

/* For each set of 8 rows that have values: where each such row finds its own, among the 8 indices
 * that end with the set's last. */
constexpr auto PLACES = [] {
    std::array<std::array<uint8_t, LANES>, 1 << LANES> places = {};
    for (size_t set = 0; set < places.size(); set++) {
        for (size_t row = 0; row < LANES; row++) {
            places[set][row] = static_cast<uint8_t>(LANES - std::popcount(set >> row));
        }
    }
    return places;
}();

/* Does the last rows, 8 at a time, and lowers both counts to what is left. */
[[gnu::target("avx2,popcnt")]] void spread_vectors(int32_t *indices, int64_t &present_left,
                                                   const int16_t *levels, int64_t &rows_left,
                                                   int32_t null)
{
    int64_t present = present_left;
    int64_t rows = rows_left;
    for (; present >= LANES && rows >= LANES; rows -= LANES) {
        const __m256i has_value = _mm256_slli_epi32(
            _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)(levels + rows - LANES))), 31);
        const auto set = static_cast<unsigned>(_mm256_movemask_ps((__m256)has_value));
        const __m256 moved = _mm256_permutevar8x32_ps(
            _mm256_loadu_ps((const float *)(indices + present - LANES)),
            _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)PLACES[set].data())));
        _mm256_storeu_ps(
            (float *)(indices + rows - LANES),
            _mm256_blendv_ps((__m256)_mm256_set1_epi32(null), moved, (__m256)has_value));
        present -= std::popcount(set);
    }
    present_left = present;
    rows_left = rows;
}
#endif

} // namespace

void spread_indices(int32_t *indices, int64_t present, const int16_t *levels, int64_t rows,
                    int32_t null)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        spread_vectors(indices, present, levels, rows, null);
    }
#endif
    while (rows-- > 0) {
        const int32_t has_value = levels[rows] & (present > 0);
        present -= has_value;
        /* A branch would often be missed. */
        indices[rows] = null ^ ((indices[present] ^ null) & -has_value);
    }
}

} // namespace lake
