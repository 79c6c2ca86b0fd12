#ifndef LAYERED_CORE_H
#define LAYERED_CORE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The number of usable GPUs; 0 where there is no driver. */
int layered_gpu_count(void);

/* y = a * x + y, on arrays in host memory. Returns NULL, or the CUDA error's text. */
const char *layered_axpy(float a, const float *x, float *y, size_t count, int on_gpu);

#ifdef __cplusplus
}
#endif

#endif
