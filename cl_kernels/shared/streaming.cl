// With STREAMING, an x86 CPU's WRITE passes the caches by wherever the address is aligned, and so
// does not first fetch the line that it replaces. A work-item ends with END_WRITES.

#if STREAMING && X86_BITS
#undef WRITE
#define WRITE(type, width, value, pointer, aligned)                                                \
    if ((size_t)(pointer) % sizeof(type##width)) VECTOR(type, width, pointer) = (value);           \
    else __builtin_nontemporal_store(value, (__global type##width *)(pointer))
// By its LLVM name, since Intel's front end has none of x86's built-in functions.
void sfence(void) __asm__("llvm.x86.sse.sfence");
#define END_WRITES sfence()
#else
#define END_WRITES
#endif
