//! Internal to emx, with no stable API: Linux's sockets, rings and shared memory.
