// Spins for `ns` nanoseconds of the GPU's own clock.
extern "C" __global__ void busy(unsigned long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while (now - start < ns);
}

// Sets every byte to `value`, sixteen at a time where the address allows.
extern "C" __global__ void fill(unsigned char *bytes, size_t size, unsigned value) {
    size_t thread = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    size_t threads = gridDim.x * (size_t)blockDim.x;
    size_t wide = (size_t)bytes % 16 ? 0 : size / 16;
    unsigned word = value * 0x01010101u;
    for (size_t i = thread; i < wide; i += threads)
        ((uint4 *)bytes)[i] = make_uint4(word, word, word, word);
    for (size_t i = wide * 16 + thread; i < size; i += threads) bytes[i] = value;
}

// Logs the bytes that lie at `count` offsets.
extern "C" __global__ void sample(const volatile unsigned char *bytes, const size_t *offsets,
                                  unsigned char *log, size_t count) {
    for (size_t i = threadIdx.x; i < count; i += blockDim.x) log[i] = bytes[offsets[i]];
}
