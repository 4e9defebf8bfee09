#include <errno.h>

#include "common/log.h"
#include "daemon/symbols/namedb_private.h"

#define VERSION 1
#define WAL_AND_INDEX_BYTES (320 * KIB)
#define MIN_QUOTA_BYTES (128 * KIB)
#define PRUNE_INTERVAL_NS (600 * NS_PER_S)
#define TIDY_BYTES (32 * KIB)

/* A layer's kind is NULL while it is being written. */
static const char schema[] =
	"CREATE TABLE binaries (key INTEGER PRIMARY KEY, seen_s INTEGER NOT NULL, stamp INTEGER,"
	" has_dwarf INTEGER, link TEXT, link_crc INTEGER, unwind_source TEXT, unwind_advice TEXT,"
	" problem TEXT, place_bytes INTEGER NOT NULL DEFAULT 0);"
	"CREATE TABLE layers (id INTEGER PRIMARY KEY,"
	" binary INTEGER NOT NULL REFERENCES binaries ON DELETE CASCADE, kind INTEGER,"
	" richness INTEGER, stamp INTEGER, sources INTEGER, has_dwarf INTEGER, path TEXT,"
	" bytes INTEGER, UNIQUE (binary, kind));"
	"CREATE TABLE chunks (layer INTEGER NOT NULL REFERENCES layers ON DELETE CASCADE,"
	" address INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (layer, address));"
	"CREATE TABLE places (binary INTEGER REFERENCES binaries ON DELETE CASCADE,"
	" address INTEGER, data BLOB NOT NULL, PRIMARY KEY (binary, address)) WITHOUT ROWID;";

static int open_once(struct namedb *db)
{
	CLEANUP(database_close) struct database *database = NULL;
	int result = database_open(db->path, VERSION, schema, &database);

	if (result)
		return result;
	database_run(database, "PRAGMA cache_size = -512");
	int64_t last_id = database_run(database, "SELECT max(id) FROM layers");
	db->last_layer_id = MAX(db->last_layer_id, last_id);
	if (database_run(database, "SELECT count(*) FROM layers WHERE kind IS NULL"))
		database_run(database, "DELETE FROM layers WHERE kind IS NULL");
	db->used_bytes = database_used_bytes(database);
	/* A full disk leaves it readable. */
	if (database_end(database) == -EBADMSG)
		return -EBADMSG;
	db->database = TAKE(database);
	return 0;
}

static void note_error(struct namedb *db, int error)
{
	if (error && error != db->error && error != -EPROTONOSUPPORT)
		log_warning("cannot save names in %s: %s", db->path, strerrordesc_np(-error));
	db->error = error;
}

static void open_database(struct namedb *db)
{
	int result = open_once(db);

	if (result == -EBADMSG)
		result = database_set_aside(db->path) ?: open_once(db);
	note_error(db, result);
}

struct database *namedb_begin(struct namedb *db)
{
	pthread_mutex_lock(&db->lock);
	if (!db->database)
		open_database(db);
	if (!db->database) {
		pthread_mutex_unlock(&db->lock);
		return NULL;
	}
	database_begin(db->database);
	return db->database;
}

int namedb_end(struct namedb *db, bool wrote)
{
	if (wrote)
		db->used_bytes = database_used_bytes(db->database);
	int result = database_end(db->database);

	if (result == -EBADMSG) {
		database_close(TAKE(db->database));
		note_error(db, database_set_aside(db->path));
	} else if (wrote) {
		note_error(db, result);
	}
	pthread_mutex_unlock(&db->lock);
	return result;
}

static bool evict_one(struct database *database, uint64_t spared_key, bool copies_only)
{
	int64_t key =
		database_run(database,
			     "SELECT key FROM layers JOIN binaries ON key = binary"
			     " WHERE kind >= ? AND (key != ? OR NOT ?) ORDER BY seen_s LIMIT 1",
			     DB_INT(LAYER_DWARF), DB_INT(spared_key), DB_INT(copies_only));

	if (key) {
		database_run(database, "DELETE FROM layers WHERE binary = ? AND kind >= ?",
			     DB_INT(key), DB_INT(LAYER_DWARF));
		return true;
	}
	if (copies_only)
		return false;
	/* By age times size, so that a few huge tables cannot push out everybody's names. */
	key = database_run(database,
			   "SELECT key FROM binaries WHERE key != ?"
			   " ORDER BY (max(? - seen_s, 0) + 3600) * (512 + place_bytes +"
			   " (SELECT total(bytes) FROM layers WHERE binary = key)) DESC LIMIT 1",
			   DB_INT(spared_key), DB_INT(time(NULL)));
	if (key)
		database_run(database, "DELETE FROM binaries WHERE key = ?", DB_INT(key));
	else if (database_run(database, "SELECT place_bytes FROM binaries WHERE key = ?",
			      DB_INT(spared_key))) {
		database_run(database, "DELETE FROM places WHERE binary = ?", DB_INT(spared_key));
		database_run(database, "UPDATE binaries SET place_bytes = 0");
		return true;
	}
	return key;
}

bool namedb_make_room(struct namedb *db, uint64_t spared_key, size_t bytes, bool copies_only)
{
	while (database_used_bytes(db->database) + (int64_t)bytes > db->quota_bytes) {
		if (!evict_one(db->database, spared_key, copies_only))
			return false;
		db->evictions++;
		db->untidy_bytes += TIDY_BYTES;
	}
	return true;
}

struct namedb *namedb_open(const struct config *config, struct store *store)
{
	struct namedb *db = NEW(struct namedb);

	pthread_mutex_init(&db->lock, NULL);
	db->store = store;
	db->path = xasprintf("%s/names.db", config->state_dir);
	db->quota_bytes = MAX(config->max_size_bytes / 4 - WAL_AND_INDEX_BYTES, MIN_QUOTA_BYTES);
	db->prune_interval_ns = CLAMP(config->retention_ns, NS_PER_S, PRUNE_INTERVAL_NS);
	open_database(db);
	if (db->error == -EPROTONOSUPPORT) {
		log_error("%s was written by a later version of profd; use that, or move the file "
			  "away",
			  db->path);
		namedb_close(db);
		return NULL;
	}
	if (db->used_bytes > db->quota_bytes && namedb_begin(db)) {
		namedb_make_room(db, 0, 0, false);
		namedb_end(db, true);
		namedb_tidy(db);
	}
	return db;
}

void namedb_close(struct namedb *db)
{
	database_close(db->database);
	free(db->path);
	free(db);
}

int64_t namedb_quota_bytes(const struct namedb *db)
{
	return db->quota_bytes;
}

static void prune(struct namedb *db)
{
	/* The store learns of a binary a moment after we do. */
	int64_t before_s = time(NULL) - MIN(db->prune_interval_ns / NS_PER_S, 60);
	struct database *database = namedb_begin(db);
	ARRAY(uint64_t) keys = { 0 };
	size_t gone = 0;

	if (!database)
		return;
	sqlite3_stmt *rows = database_query(database, "SELECT key FROM binaries WHERE seen_s < ?",
					    DB_INT(before_s));
	while (database_next(database, rows))
		ARRAY_PUSH(keys, sqlite3_column_int64(rows, 0));
	namedb_end(db, false);

	ARRAY_FOREACH (key, keys) {
		if (!store_has_binary(db->store, *key))
			keys.items[gone++] = *key;
	}
	if (gone && (database = namedb_begin(db))) {
		for (size_t i = 0; i < gone; i++)
			database_run(database, "DELETE FROM binaries WHERE key = ? AND seen_s < ?",
				     DB_INT(keys.items[i]), DB_INT(before_s));
		db->untidy_bytes += TIDY_BYTES;
		namedb_end(db, true);
	}
	free(keys.items);
}

void namedb_tidy(struct namedb *db)
{
	int64_t now_ns = clock_ns(CLOCK_MONOTONIC);

	pthread_mutex_lock(&db->lock);
	bool due = now_ns >= db->next_prune_ns;
	if (due)
		db->next_prune_ns = now_ns + db->prune_interval_ns;
	pthread_mutex_unlock(&db->lock);
	if (due)
		prune(db);

	pthread_mutex_lock(&db->lock);
	if (db->database && db->untidy_bytes >= TIDY_BYTES && !database_shrink(db->database))
		db->untidy_bytes = 0;
	pthread_mutex_unlock(&db->lock);
}

const char *namedb_status(struct namedb *db, json_object *section)
{
	int error = db->error;

	json_set_int(section, "bytes", db->used_bytes);
	json_set_int(section, "max_bytes", db->quota_bytes);
	json_set_int(section, "evictions", db->evictions);
	return error ? strerrordesc_np(-error) : NULL;
}
