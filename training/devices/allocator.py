"""Makes the C library keep freed memory, as torch's own allocator does on a GPU.

By default glibc hands large blocks back to the system. Each step then pays a page fault for every 4 KB of its large
tensors, although it needs the same memory as the step before.
"""

import ctypes
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4
NEVER = -1
THREAD_HEAP_BYTES = 64 << 20
"""Ray Train runs the loop in a thread. glibc drops a thread's empty heaps unless the padding is as large as one."""


def keep_freed_memory() -> None:
    """This holds for the whole process, whose memory then stays at its peak."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: NEVER, M_TOP_PAD: THREAD_HEAP_BYTES}.items():
            ctypes.CDLL(None).mallopt(option, value)
