#include "daemon/symbols/helper/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/util.h"

#define NOBODY 65534
#define MAX_HEAP_BYTES GIB
#define BACKGROUND_NICE                                                                            \
	5 /* any lower, and an overloaded host would starve it past its deadline                   \
	   */
#define MAX_STACK_BYTES (8 * MIB)

#if defined(__x86_64__)
#define OWN_ARCH AUDIT_ARCH_X86_64
#elif defined(__i386__)
#define OWN_ARCH AUDIT_ARCH_I386
#elif defined(__aarch64__)
#define OWN_ARCH AUDIT_ARCH_AARCH64
#elif defined(__arm__)
#define OWN_ARCH AUDIT_ARCH_ARM
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED 1
#endif
#endif

int sandbox_drop_privileges(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	AUTO_CLOSE int score_fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	/* When memory runs out a helper should go first. Nothing depends on it. */
	if (score_fd >= 0)
		(void)!write(score_fd, "1000", 4);
	/* Root may lack the capability for this, or be the only user of its namespace. */
	if (!geteuid() && !setgroups(0, NULL) && !setresgid(NOBODY, NOBODY, NOBODY))
		(void)!setresuid(NOBODY, NOBODY, NOBODY);
	if (syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0))
		return -errno;
	return 0;
}

static int lower_limit(int resource, rlim_t most)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit))
		return -errno;
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
	return setrlimit(resource, &limit) ? -errno : 0;
}

int sandbox_limit(unsigned seconds, bool background)
{
	/* The daemon may have no right to signal us. Once sealed we cannot put the alarm off. */
	alarm(seconds);
	if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0))
		return -errno;
	if (background)
		(void)!nice(BACKGROUND_NICE);
	int result = lower_limit(RLIMIT_CPU, seconds) ?: lower_limit(RLIMIT_CORE, 0);

	result = result ?: lower_limit(RLIMIT_STACK, MAX_STACK_BYTES);
#ifndef SANITIZED /* whose shadow memory would count */
	result = result ?: lower_limit(RLIMIT_DATA, MAX_HEAP_BYTES);
#endif
	return result;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define PERMIT BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
#define IF_EQUAL(value, statements) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, statements)
#define IF_ANY_BIT(bits, statements) BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, bits, 0, statements)
#define ALLOW(call) IF_EQUAL(SYS_##call, 1), PERMIT

int sandbox_fstat(int fd, struct stat *file)
{
	return syscall(SYS_fstat64, fd, file) ? -errno : 0;
}

int sandbox_seal(int output_fd)
{
	struct sock_filter filter[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCH, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		LOAD(nr),
		ALLOW(brk),
		ALLOW(munmap),
		ALLOW(mremap),
		ALLOW(mprotect),
		ALLOW(madvise),
		ALLOW(pread64),
		ALLOW(exit_group),
		ALLOW(fstat64),
		/* These kinds of memory would escape RLIMIT_DATA. */
		IF_EQUAL(SYS_mmap2, 4),
		LOAD(args[3]),
		IF_ANY_BIT(MAP_SHARED | MAP_GROWSDOWN, 1),
		REFUSE,
		PERMIT,
		IF_EQUAL(SYS_write, 3),
		LOAD(args[0]),
		IF_EQUAL(output_fd, 1),
		PERMIT,
		REFUSE,
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) ? -errno : 0;
}
