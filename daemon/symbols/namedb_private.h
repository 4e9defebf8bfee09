/* Shared by the files that make up the names database. */
#pragma once

#include <pthread.h>

#include "daemon/store/database.h"
#include "daemon/symbols/namedb.h"

struct namedb {
	pthread_mutex_t lock;
	struct store *store;
	char *path;
	int64_t quota_bytes;
	struct database *database; /* NULL while it cannot be opened */
	int64_t last_layer_id;
	int64_t next_prune_ns, prune_interval_ns;
	uint64_t untidy_bytes;
	/* For status, which must not wait for the disk. */
	_Atomic int error;
	_Atomic int64_t used_bytes;
	_Atomic uint64_t evictions;
};

/* Locks and starts a transaction. NULL, with nothing locked, if there is no database. */
struct database *namedb_begin(struct namedb *db);

/* Commits and unlocks. A file that turns out to be damaged is replaced. */
int namedb_end(struct namedb *db, bool wrote);

/* Evicts until that many more bytes fit. Spares one binary's names. */
bool namedb_make_room(struct namedb *db, uint64_t spared_key, size_t bytes, bool copies_only);
