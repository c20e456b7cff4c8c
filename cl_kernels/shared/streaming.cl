// With STREAMING, an x86 CPU's WRITE passes the caches by wherever the address is aligned, and so
// does not first fetch the line that it replaces. A work-item ends with END_WRITES.

#if STREAMING && defined(__x86_64__)
#undef WRITE
#define WRITE(type, width, value, pointer, aligned)                                                \
    if ((size_t)(pointer) % sizeof(type##width)) VECTOR(type, width, pointer) = (value);           \
    else __builtin_nontemporal_store(value, (__global type##width *)(pointer))
#define END_WRITES __builtin_ia32_sfence()
#else
#define END_WRITES
#endif
