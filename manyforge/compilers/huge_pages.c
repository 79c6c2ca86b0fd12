/* Preloaded into the compilers, which spend a tenth of their time on the faults of small pages. */
#define _GNU_SOURCE
#include <malloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MEGABYTE = 1 << 20 };

void *mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
    void *memory = (void *)syscall(SYS_mmap, at, size, protection, flags, file, offset);
    if (memory != MAP_FAILED && (flags & MAP_ANONYMOUS) && size >= MEGABYTE)
        madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

#if !__GLIBC_PREREQ(2, 34) /* which has no hook for the heap */
static void *grow_heap(ptrdiff_t size) {
    char *start = sbrk(size);
    if (start == (char *)-1) return NULL;
    uintptr_t page = (uintptr_t)start & -(uintptr_t)getpagesize();
    if (size > 0) madvise((void *)page, (uintptr_t)start + size - page, MADV_HUGEPAGE);
    return start;
}

__attribute__((constructor)) static void use_the_heap(void) {
    __morecore = grow_heap;
    mallopt(M_TOP_PAD, 16 * MEGABYTE);
    mallopt(M_MMAP_THRESHOLD, 32 * MEGABYTE);
    mallopt(M_TRIM_THRESHOLD, 256 * MEGABYTE);
}
#endif
