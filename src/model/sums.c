#include "model/sums.h"

#define PARTS 3

typedef struct {
    float *at;
    size_t width;
} strip;

static void list_strips(const sums *self, const shape *of, strip out[PARTS])
{
    out[0] = (strip){self->scalar, 1};
    out[1] = (strip){self->summed, of->dim};
    out[2] = (strip){self->hidden, shape_first_width(of)};
}

void sums_pack(const sums *self, const shape *of, size_t rows, float *restrict packed)
{
    strip strips[PARTS];
    list_strips(self, of, strips);
    for (size_t row = 0; row < rows; row++) {
        for (const strip *next = strips; next < strips + PARTS; packed += next++->width) {
            for (size_t j = 0; j < next->width; j++) {
                packed[j] = next->at[row * next->width + j];
            }
        }
    }
}

static inline void take(const sums *self, const shape *of, size_t rows,
                        const float *restrict packed, bool adds)
{
    strip strips[PARTS];
    list_strips(self, of, strips);
    for (size_t row = 0; row < rows; row++) {
        for (const strip *next = strips; next < strips + PARTS; packed += next++->width) {
            for (size_t j = 0; j < next->width; j++) {
                float *own = &next->at[row * next->width + j];
                *own = adds ? *own + packed[j] : packed[j];
            }
        }
    }
}

void sums_unpack(const sums *self, const shape *of, size_t rows, const float *packed)
{
    take(self, of, rows, packed, false);
}

void sums_add_packed(const sums *self, const shape *of, size_t rows, const float *packed)
{
    take(self, of, rows, packed, true);
}
