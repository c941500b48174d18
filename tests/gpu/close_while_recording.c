/* One thread closes a lane while another records a graph, as two jobs in one process may. */
#include "gpu/module.h"

#include <pthread.h>
#include <time.h>

#define BLOCK_BYTES 256

extern const gpu_module muster_gpu_module;

static void *close_lane(void *lane)
{
    muster_gpu_module.close(lane);
    return NULL;
}

int main(void)
{
    const gpu_module *module = &muster_gpu_module;
    gpu_lane *recording;
    gpu_lane *closing;
    char *block;
    if (module->open(0, &recording) != NULL || module->open(0, &closing) != NULL ||
        module->allocate(recording, GPU_MEMORY_DEVICE, BLOCK_BYTES, &block) != NULL) {
        return 1;
    }
    module->begin_graph(recording);
    pthread_t other;
    if (pthread_create(&other, NULL, close_lane, closing) != 0) {
        return 1;
    }
    /* The other thread should be blocked, so there is no condition to wait for. */
    nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    module->clear(recording, block, BLOCK_BYTES);
    gpu_graph *recorded;
    const char *failure = module->end_graph(recording, &recorded);
    pthread_join(other, NULL);
    return failure != NULL;
}
