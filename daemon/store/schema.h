/* The tables of profiles.db, which docs/storage.md describes. */
#pragma once

#include <errno.h>

#include "daemon/store/bucket.h"
#include "daemon/store/database.h"
#include "daemon/store/dictionary.h"

#define SCHEMA_FILE "profiles.db"
#define SCHEMA_VERSION 1

extern const char schema_sql[];

/* Returns the bucket's ID. One above level 0 is made as the sum of buckets that still exist. */
int64_t schema_insert_bucket(struct database *database, const struct series *series,
			     const struct bucket *bucket, int64_t born_s, const void *data,
			     size_t bytes);

/* The bytes last until the next call. Missing ones make a reader that has failed. */
struct bucket_reader schema_read_bucket(struct database *database, int64_t id,
					const struct bucket *bucket);

/* Fills an uninitialised dictionary, which needs dictionary_deinit() whatever happens. */
void schema_read_dictionary(struct database *database, int64_t epoch,
			    struct dictionary *dictionary);

/* Lists the addresses of each binary of an epoch that has ended. */
void schema_index_epoch(struct database *database, int64_t epoch);

/* Notes that the content is wrong, unless there has been another error. */
static inline void schema_damaged(struct database *database)
{
	database->error = database->error ?: -EBADMSG;
}
