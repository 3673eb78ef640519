// Holds its stream until the CPU sets flags[0], or for `ns` nanoseconds at most.
// It sets flags[1] as it ends.
extern "C" __global__ void gate(volatile int *flags, unsigned long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (!flags[0] && now - start < ns);
    flags[1] = 1;
    __threadfence_system();
}

// Spins for `ns` nanoseconds and reports the longest jump of the clock. The clock jumps when
// the GPU is handed to another process for a time slice.
extern "C" __global__ void longest_pause(unsigned long long *pause, unsigned long long ns) {
    unsigned long long start, last, now, longest = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    for (last = start; last - start < ns; last = now) {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        if (now - last > longest) longest = now - last;
    }
    *pause = longest;
}

extern "C" __global__ void add_one(unsigned char *bytes, size_t size) {
    size_t threads = gridDim.x * (size_t)blockDim.x;
    for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < size; i += threads)
        bytes[i] += 1;
}

extern "C" __global__ void count_others(const unsigned char *bytes, size_t size, unsigned value,
                                        unsigned long long *count) {
    size_t threads = gridDim.x * (size_t)blockDim.x;
    unsigned long long others = 0;
    for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < size; i += threads)
        others += bytes[i] != value;
    if (others) atomicAdd(count, others);
}

// Adds up the bytes of `count` 16-byte pieces, `step` pieces apart, `passes` times over.
// The loads are assembly so that the compiler keeps every pass; .cg goes around the L1 cache.
extern "C" __global__ void sum_pieces(const uint4 *pieces, size_t count, size_t step,
                                      size_t passes, size_t skip_l1, unsigned long long *total) {
    size_t threads = gridDim.x * (size_t)blockDim.x;
    unsigned long long sum = 0;
    for (size_t pass = 0; pass < passes; pass++)
        for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < count; i += threads) {
            unsigned a, b, c, d;
            if (skip_l1)
                asm volatile("ld.global.cg.v4.u32 {%0,%1,%2,%3}, [%4];"
                             : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(pieces + i * step));
            else
                asm volatile("ld.global.ca.v4.u32 {%0,%1,%2,%3}, [%4];"
                             : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "l"(pieces + i * step));
            sum += __vsadu4(a, 0) + __vsadu4(b, 0) + __vsadu4(c, 0) + __vsadu4(d, 0);
        }
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(0xffffffff, sum, lanes);
    if (threadIdx.x % 32 == 0 && sum) atomicAdd(total, sum);
}
