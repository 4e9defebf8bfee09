#include "daemon/store/upkeep.h"

#include <stdio.h>

#include "daemon/store/schema.h"

#define HOUR_S INT64_C(3600)
#define DAY_S (24 * HOUR_S)

/* How long after a period's end its last samples may still arrive. */
#define GRACE_S 10
#define MAX_CHILDREN 256
#define MAX_EXPIRED 64

/* For how long each level but the top is kept: as a rule, and when room is short. */
static const struct {
	int64_t usual_s, least_s;
} keep[BUCKET_LEVELS - 1] = {
	{ 6 * HOUR_S, HOUR_S },
	{ 2 * DAY_S, 6 * HOUR_S },
	{ 7 * DAY_S, DAY_S },
};

struct family {
	struct series series;
	struct bucket parent;
	int64_t born_s, bytes;
	size_t count;
	int64_t ids[MAX_CHILDREN];
	struct bucket children[MAX_CHILDREN];
};

/* Finds buckets of that level, and of one series and epoch, that share a period which is over. */
static void find_family(struct upkeep *upkeep, int level, struct family *family)
{
	int64_t period_s = bucket_resolution_s[level + 1];
	sqlite3_stmt *row = database_query(
		upkeep->database,
		"WITH roots AS MATERIALIZED (SELECT *, first_s / ?2 AS period FROM buckets"
		"  WHERE parent IS NULL AND level = ?1 AND NOT loose AND period NOT BETWEEN ?3 AND "
		"?4)"
		" SELECT id, epoch, event, unit, recording, first_s, last_s, born_s, bytes FROM "
		"roots"
		" WHERE (period, epoch, event, unit, recording) ="
		"  (SELECT period, epoch, event, unit, recording FROM roots LIMIT 1)"
		" ORDER BY first_s",
		DB_INT(level), DB_INT(period_s), DB_INT((upkeep->now_s - GRACE_S) / period_s),
		DB_INT((upkeep->now_s + GRACE_S) / period_s));

	family->count = family->bytes = 0;
	while (family->count < MAX_CHILDREN && database_next(upkeep->database, row)) {
		struct bucket child = { sqlite3_column_int64(row, 1), level,
					sqlite3_column_int64(row, 5),
					sqlite3_column_int64(row, 6) };
		int64_t born_s = sqlite3_column_int64(row, 7);

		family->bytes += sqlite3_column_int(row, 8);
		if (family->count && family->bytes > upkeep->batch_bytes)
			break;
		if (!family->count) {
			snprintf(family->series.event, sizeof(family->series.event), "%s",
				 database_text(row, 2));
			family->series.unit = sqlite3_column_int(row, 3);
			family->series.recording = sqlite3_column_int64(row, 4);
			family->parent = child;
			family->parent.level++;
			family->born_s = born_s;
		}
		family->parent.last_s = MAX(family->parent.last_s, child.last_s);
		family->born_s = MIN(family->born_s, born_s);
		family->ids[family->count] = sqlite3_column_int64(row, 0);
		family->children[family->count++] = child;
	}
	sqlite3_reset(row);
}

static void sum_family(struct database *database, const struct family *family)
{
	AUTO_FREE struct bucket_reader *readers = xcalloc(family->count, sizeof(*readers));
	struct bucket_writer writer = { .bucket = family->parent };

	for (size_t i = 0; i < family->count; i++) {
		readers[i] = schema_read_bucket(database, family->ids[i], &family->children[i]);
		readers[i].cursor.data = xmemdup(readers[i].cursor.data, readers[i].cursor.size);
	}
	if (bucket_merge(&writer, readers, family->count) < 0)
		schema_damaged(database);

	int64_t parent = schema_insert_bucket(database, &family->series, &family->parent,
					      family->born_s, writer.out.items, writer.out.count);

	for (size_t i = 0; i < family->count; i++) {
		database_run(database, "UPDATE buckets SET parent = ? WHERE id = ?", DB_INT(parent),
			     DB_INT(family->ids[i]));
		free((void *)readers[i].cursor.data);
	}
	free(writer.out.items);
}

static bool roll_up(struct upkeep *upkeep)
{
	AUTO_FREE struct family *family = xmalloc(sizeof(*family));

	for (int level = 0; level + 1 < BUCKET_LEVELS; level++) {
		find_family(upkeep, level, family);
		if (family->count) {
			sum_family(upkeep->database, family);
			return true;
		}
	}
	return false;
}

/* Takes the children from the bucket that has had them for the longest, for its level. */
static bool coarsen(struct upkeep *upkeep, bool short_of_room)
{
	int64_t chosen = 0;
	double most = 0;

	for (int level = 0; level + 1 < BUCKET_LEVELS; level++) {
		sqlite3_stmt *row =
			database_query(upkeep->database,
				       "SELECT id, ?2 - born_s - (last_s - first_s) FROM buckets"
				       " WHERE detailed AND level = ?1 ORDER BY born_s LIMIT 1",
				       DB_INT(level + 1), DB_INT(upkeep->age_s));

		if (!database_next(upkeep->database, row))
			continue;

		int64_t age_s = sqlite3_column_int64(row, 1);
		double share = (double)age_s / (double)keep[level].usual_s;

		if (age_s > (short_of_room ? keep[level].least_s : keep[level].usual_s) &&
		    share > most) {
			most = share;
			chosen = sqlite3_column_int64(row, 0);
		}
		sqlite3_reset(row);
	}
	if (!chosen)
		return false;
	database_run(upkeep->database, "DELETE FROM buckets WHERE parent = ?", DB_INT(chosen));
	database_run(upkeep->database, "UPDATE buckets SET detailed = 0 WHERE id = ?",
		     DB_INT(chosen));
	return true;
}

/*
 * Deletes the oldest root if it was born by then. Its children take its place, never to be summed
 * again, so that history is worn away in the smallest pieces that it still has.
 */
static bool drop_oldest(struct upkeep *upkeep, int64_t born_s)
{
	int64_t id = database_run(upkeep->database,
				  "SELECT id FROM buckets WHERE parent IS NULL AND born_s <= ?"
				  " ORDER BY born_s LIMIT 1",
				  DB_INT(born_s));

	if (!id)
		return false;
	database_run(upkeep->database,
		     "UPDATE buckets SET parent = NULL, loose = 1 WHERE parent = ?", DB_INT(id));
	database_run(upkeep->database, "DELETE FROM buckets WHERE id = ?", DB_INT(id));
	return true;
}

static bool expire(struct upkeep *upkeep)
{
	int count = 0;

	while (count < MAX_EXPIRED && drop_oldest(upkeep, upkeep->age_s - upkeep->retention_s))
		count++;
	return count;
}

/* With an epoch go its stacks, tasks, binaries and mappings. */
static bool collect_epoch(struct upkeep *upkeep)
{
	int64_t id = database_run(upkeep->database,
				  "SELECT id FROM epochs WHERE id NOT BETWEEN ? AND ? AND id NOT IN"
				  " (SELECT epoch FROM buckets WHERE parent IS NULL) LIMIT 1",
				  DB_INT(upkeep->first_epoch), DB_INT(upkeep->last_epoch));

	if (id)
		database_run(upkeep->database, "DELETE FROM epochs WHERE id = ?", DB_INT(id));
	return id;
}

static bool make_room(struct upkeep *upkeep)
{
	if (database_used_bytes(upkeep->database) <= upkeep->room_bytes)
		return false;
	if (coarsen(upkeep, true))
		return true;
	if (!drop_oldest(upkeep, INT64_MAX))
		return false;
	upkeep->evicted++;
	return true;
}

static bool index_epoch(struct upkeep *upkeep)
{
	int64_t id = database_run(
		upkeep->database,
		"SELECT id FROM epochs WHERE NOT indexed AND id NOT BETWEEN ? AND ? LIMIT 1",
		DB_INT(upkeep->first_epoch), DB_INT(upkeep->last_epoch));

	if (id)
		schema_index_epoch(upkeep->database, id);
	return id;
}

static int64_t next_expiry_s(struct upkeep *upkeep)
{
	sqlite3_stmt *row = database_query(
		upkeep->database,
		"SELECT born_s + ? FROM buckets WHERE parent IS NULL ORDER BY born_s LIMIT 1",
		DB_INT(upkeep->retention_s));

	return database_next(upkeep->database, row) ? sqlite3_column_int64(row, 0) : INT64_MAX;
}

int upkeep_step(struct upkeep *upkeep)
{
	database_begin(upkeep->database);

	/* What frees room comes before what takes it. */
	bool worked = expire(upkeep) || collect_epoch(upkeep) || coarsen(upkeep, false) ||
		      make_room(upkeep) || roll_up(upkeep) || index_epoch(upkeep);

	if (!worked)
		upkeep->next_age_s = next_expiry_s(upkeep);
	return database_end(upkeep->database) ?: worked;
}
