#include "graph/cut.h"

bool cut_is_complete(const graph *of)
{
    size_t handed_over = 0;
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        handed_over += of->tensors[id].axis != PER_FEATURE && op_is_bottom(tensor_producer(of, id));
    }
    return of->cut_count == handed_over;
}

size_t cut_width(const graph *of)
{
    size_t width = 0;
    for (size_t i = 0; i < of->cut_count; i++) {
        width += of->tensors[of->cuts[i]].width;
    }
    return width;
}

/* `tensors` is the pass's values or its gradients. */
static void pack(const graph_pass *pass, float *const *tensors, float *restrict packed)
{
    const graph *of = pass->graph;
    for (size_t row = 0; row < pass->call.rows; row++) {
        for (size_t i = 0; i < of->cut_count; i++) {
            const size_t width = of->tensors[of->cuts[i]].width;
            const float *own = tensors[of->cuts[i]] + row * width;
            for (size_t j = 0; j < width; j++) {
                *packed++ = own[j];
            }
        }
    }
}

static inline void unpack(const graph_pass *pass, float *const *tensors,
                          const float *restrict packed, bool adds)
{
    const graph *of = pass->graph;
    for (size_t row = 0; row < pass->call.rows; row++) {
        for (size_t i = 0; i < of->cut_count; i++) {
            const size_t width = of->tensors[of->cuts[i]].width;
            float *own = tensors[of->cuts[i]] + row * width;
            for (size_t j = 0; j < width; j++, packed++) {
                own[j] = adds ? own[j] + *packed : *packed;
            }
        }
    }
}

void cut_pack_values(const graph_pass *from, float *packed)
{
    pack(from, from->values, packed);
}

void cut_add_values(const graph_pass *to, const float *packed)
{
    unpack(to, to->values, packed, true);
}

void cut_pack_gradients(const graph_pass *from, float *packed)
{
    pack(from, from->gradients, packed);
}

void cut_unpack_gradients(const graph_pass *to, const float *packed)
{
    unpack(to, to->gradients, packed, false);
}
