/* The entry point of the helper process. */
#pragma once

#define HELPER_UNCONFINED "the helper could not confine itself (seccomp or setrlimit is refused)"

/* Standard input is the daemon's socket. After each task it gets our CPU time so far, in ns. */
__attribute__((noreturn)) void helper_serve(void);
