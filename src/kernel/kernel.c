#include "kernel/kernel.h"

#include "base/text.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

extern const cpu_kernel kernel_portable;
extern const cpu_kernel kernel_avx2;
extern const cpu_kernel kernel_avx512;
extern const cpu_kernel kernel_avx512_bf16;

#ifdef __x86_64__
#define CPUID_AMX_BF16 (1u << 22) /* In EDX of leaf 7. */
#define REQUEST_STATE 0x1023      /* Linux's ARCH_REQ_XCOMP_PERM. */
#define TILE_STATE 18             /* Linux's XFEATURE_XTILEDATA. */

/* In avx512_amx.c. Replaces a kernel's name and its matrix products. */
void kernel_take_amx_products(cpu_kernel *self);

static cpu_kernel kernel_amx; /* It has no name if this process cannot run it. */

/* Linux lets a process use the tiles only after it has asked. */
static void prepare_amx(void)
{
    unsigned found[4];
    if (__get_cpuid_count(7, 0, &found[0], &found[1], &found[2], &found[3]) &&
        (found[3] & CPUID_AMX_BF16) != 0 &&
        syscall(SYS_arch_prctl, REQUEST_STATE, TILE_STATE) == 0) {
        kernel_amx = kernel_avx512;
        kernel_take_amx_products(&kernel_amx);
    }
}
#endif

static muster_status choose_bf16(const cpu_kernel *fastest, const cpu_kernel **out,
                                 muster_error *error)
{
#ifdef __x86_64__
    if (fastest == &kernel_avx512 && __builtin_cpu_supports("avx512bf16")) {
        *out = &kernel_avx512_bf16;
        return MUSTER_OK;
    }
#endif
    return FAIL(error, MUSTER_INVALID,
                "--precision bf16 needs a processor with AVX-512 BF16, and this one has none");
}

static muster_status choose_amx(const cpu_kernel *fastest, const cpu_kernel **out,
                                muster_error *error)
{
    const cpu_kernel *rounding; /* The factors are rounded with its instructions. */
    TRY(choose_bf16(fastest, &rounding, error));
#ifdef __x86_64__
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_amx);
    if (kernel_amx.name != NULL) {
        *out = &kernel_amx;
        return MUSTER_OK;
    }
#endif
    return FAIL(error, MUSTER_INVALID,
                "this processor has no AMX, or the system does not allow it");
}

bool kernel_is_bf16(const cpu_kernel *self)
{
    return strcmp(self->name, KERNEL_BF16) == 0 || strcmp(self->name, KERNEL_AMX) == 0;
}

muster_status kernel_choose(const char *name, const cpu_kernel **out, muster_error *error)
{
    const cpu_kernel *usable[3];
    size_t count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi")) {
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
            __builtin_cpu_supports("avx512dq")) {
            usable[count++] = &kernel_avx512;
        }
        usable[count++] = &kernel_avx2;
    }
#endif
    usable[count++] = &kernel_portable;

    if (name != NULL && strcmp(name, KERNEL_BF16) == 0) {
        return choose_bf16(usable[0], out, error);
    }
    if (name != NULL && strcmp(name, KERNEL_AMX) == 0) {
        return choose_amx(usable[0], out, error);
    }
    char offered[64] = "";
    for (size_t i = 0; i < count; i++) {
        if (name == NULL || strcmp(name, "auto") == 0 || strcmp(name, usable[i]->name) == 0) {
            *out = usable[i];
            return MUSTER_OK;
        }
        text_append(offered, sizeof offered, ", %s", usable[i]->name);
    }
    return FAIL(error, MUSTER_INVALID, "this processor cannot run --kernel %s; it offers auto%s",
                name, offered);
}
