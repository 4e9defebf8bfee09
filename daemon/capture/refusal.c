#include "daemon/capture/refusal.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

#include "common/log.h"
#include "common/quantity.h"
#include "daemon/capture/ring.h"
#include "daemon/capture/sampler.h"

void refusal_explain(int error, size_t ring_bytes)
{
	int64_t paranoid = read_setting("/proc/sys/kernel/perf_event_paranoid", 2);

	if (error == -EACCES || error == -EPERM)
		log_error("not allowed to sample (kernel.perf_event_paranoid is %d). "
			  "Run profd as root, or give it %s. "
			  "In a container, perf_event_open must be allowed too",
			  (int)paranoid, paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
	else if (error == -ENOMEM)
		log_error("cannot lock %s of memory for each CPU's ring. Give profd CAP_IPC_LOCK, "
			  "raise its limit (ulimit -l), or lower --frequency",
			  size_format(ring_bytes).text);
	else if (error == -ENOENT)
		log_error("the kernel cannot sample that cgroup. The perf_event controller must "
			  "not be mounted as cgroup v1, and starts only with another one: write "
			  "+pids to the root's cgroup.subtree_control. Or leave out --cgroup");
	else
		log_error("the kernel refused to sample: %s. profd needs Linux 5.10 or later, "
			  "built with CONFIG_PERF_EVENTS and CONFIG_CGROUP_PERF",
			  strerror(-error));
}

bool sampler_is_allowed(void)
{
	struct perf_event_attr attr = { PERF_TYPE_SOFTWARE, sizeof(attr), PERF_COUNT_SW_DUMMY };
	AUTO_CLOSE int fd = event_open(&attr, -1, sched_getcpu(), 0);

	if (fd < 0)
		refusal_explain(fd, 0);
	return fd >= 0;
}
