#include "common/path.h"

#include <string.h>
#include <sys/stat.h>

#include "common/util.h"

void parents_make(const char *path, mode_t mode)
{
	AUTO_FREE char *folder = xstrdup(path);

	for (char *slash = folder; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (!mkdir(folder, mode))
			chmod(folder, mode);
	}
}
