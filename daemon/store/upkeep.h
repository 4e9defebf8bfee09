/*
 * Roll-ups, retention and the size cap.
 *
 * Buckets form a forest. When a minute, ten minutes or an hour is over, its buckets get a parent
 * that holds their sum, so a long query reads few of them. Growing coarser with age is deleting a
 * bucket's children, which cannot change a total.
 *
 * Age is read from a clock of the store's own, which is never stepped: setting the system's clock
 * decides nothing about what is deleted.
 */
#pragma once

#include "daemon/store/database.h"

struct upkeep {
	struct database *database;
	int64_t now_s; /* CLOCK_REALTIME */
	int64_t age_s; /* the store's clock, as in a bucket's born_s */
	int64_t retention_s;
	int64_t room_bytes;		 /* for the database */
	int64_t batch_bytes;		 /* the most to sum or delete in one step */
	int64_t first_epoch, last_epoch; /* those that are still being saved */

	int64_t next_age_s; /* out: when something will expire, or INT64_MAX */
	uint64_t evicted;   /* in and out: buckets that went early, for lack of room */
};

/* Does one bounded piece of work in a transaction. Returns 1, 0 if none was left, or -errno. */
int upkeep_step(struct upkeep *upkeep);
