#include "daemon/store/database.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"

#define BUSY_TIMEOUT_MS 2000

/* A short WAL keeps the folder small, and each checkpoint bounds what a power cut can take. */
static const char writer_settings[] = "PRAGMA journal_mode = WAL;"
				      "PRAGMA synchronous = NORMAL;"
				      "PRAGMA wal_autocheckpoint = 48;"
				      "PRAGMA journal_size_limit = 200000;"
				      "PRAGMA secure_delete = FAST;"
				      "PRAGMA foreign_keys = ON;"
				      "PRAGMA temp_store = MEMORY;"
				      "PRAGMA cache_size = -1024;";

static const char reader_settings[] = "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -256;";

static int error_from(sqlite3 *handle, int code)
{
	int cause = sqlite3_system_errno(handle);

	switch (code & 0xff) {
	case SQLITE_CORRUPT:
	case SQLITE_NOTADB:
	case SQLITE_ERROR: /* our statements are valid, so the schema is not */
		return -EBADMSG;
	case SQLITE_FULL:
		return -ENOSPC;
	case SQLITE_BUSY:
	case SQLITE_LOCKED:
		return -EBUSY;
	case SQLITE_READONLY:
		return -EROFS;
	case SQLITE_NOMEM:
		return -ENOMEM;
	case SQLITE_CANTOPEN:
	case SQLITE_IOERR:
		return cause == EDQUOT ? -ENOSPC : cause ? -cause : -EIO;
	default:
		return -EIO;
	}
}

static void check(struct database *database, int code)
{
	if (!database->error && code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE)
		database->error = error_from(database->handle, code);
}

static void run_script(struct database *database, const char *sql)
{
	if (!database->error)
		check(database, sqlite3_exec(database->handle, sql, NULL, NULL, NULL));
}

static struct database *database_new(const char *path, int flags)
{
	struct database *database = NEW(struct database);

	check(database,
	      sqlite3_open_v2(path, &database->handle, flags | SQLITE_OPEN_NOMUTEX, NULL));
	if (!database->error)
		sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
	return database;
}

/*
 * Read without SQLite, which would make its own files beside this one. A missing file is created
 * here, closed to others, and those files then get the same mode.
 */
static int64_t header_version(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	struct {
		char magic[60];
		uint32_t user_version;
	} header;

	if (fd < 0 || read_at(fd, &header, sizeof(header), 0) < 0 ||
	    memcmp(header.magic, "SQLite format 3", 16) != 0)
		return 0;
	return (int32_t)be32toh(header.user_version);
}

static void create_schema(struct database *database, int version, const char *schema)
{
	AUTO_FREE char *stamp = xasprintf("PRAGMA user_version = %d", version);

	database_begin(database);
	run_script(database, schema);
	run_script(database, stamp);
	database->error = database_end(database);
	run_script(database, "PRAGMA wal_checkpoint(TRUNCATE)");
}

int database_open(const char *path, int version, const char *schema, struct database **result)
{
	if (header_version(path) > version)
		return -EPROTONOSUPPORT;

	CLEANUP(database_close)
	struct database *database = database_new(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);

	if (database->error)
		return database->error;
	/* Until the file is known to be ours and sound, closing must not write to it. */
	sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);

	int64_t found = database_run(database, "PRAGMA user_version");
	bool empty = !database_run(database, "SELECT count(*) FROM sqlite_schema");

	if (database->error)
		return database->error;
	if (found > version)
		return -EPROTONOSUPPORT;
	if (found != version && !empty)
		return -EBADMSG;
	if (empty)
		run_script(database, "PRAGMA auto_vacuum = INCREMENTAL");
	run_script(database, writer_settings);
	if (empty)
		create_schema(database, version, schema);
	if (database->error)
		return database->error;
	sqlite3_db_config(database->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
	/* Keeping the WAL's index between runs lets a restart on a full disk read the history. */
	sqlite3_file_control(database->handle, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){ 1 });
	*result = TAKE(database);
	return 0;
}

int database_open_reader(const char *path, struct database **result)
{
	CLEANUP(database_close)
	struct database *database = database_new(path, SQLITE_OPEN_READONLY);

	run_script(database, reader_settings);
	if (database->error)
		return database->error;
	*result = TAKE(database);
	return 0;
}

void database_close(struct database *database)
{
	if (!database)
		return;
	ARRAY_FOREACH (statement, database->statements)
		sqlite3_finalize(statement->prepared);
	free(database->statements.items);
	sqlite3_close(database->handle);
	free(database);
}

int database_set_aside(const char *path)
{
	AUTO_FREE char *aside = NULL;

	for (unsigned number = 1; !aside || access(aside, F_OK) == 0; number++) {
		free(aside);
		aside = xasprintf("%s.damaged-%u", path, number);
	}

	AUTO_FREE char *wal = xasprintf("%s-wal", path);
	AUTO_FREE char *wal_aside = xasprintf("%s-wal", aside);
	AUTO_FREE char *wal_index = xasprintf("%s-shm", path);

	/* The WAL goes first, so that it can never be applied to the next database. */
	if (rename(wal, wal_aside) < 0 && errno != ENOENT)
		return -errno;
	unlink(wal_index);
	if (rename(path, aside) < 0)
		return -errno;
	log_warning("%s is damaged; it is kept as %s and a new one takes its place", path, aside);
	return 0;
}

bool database_moved(struct database *database)
{
	int moved = 0;

	sqlite3_file_control(database->handle, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
	return moved;
}

void database_begin(struct database *database)
{
	database_run(database, "BEGIN");
}

int database_end(struct database *database)
{
	ARRAY_FOREACH (statement, database->statements)
		sqlite3_reset(statement->prepared);
	if (!sqlite3_get_autocommit(database->handle))
		database_run(database, "COMMIT");
	if (!sqlite3_get_autocommit(database->handle))
		sqlite3_exec(database->handle, "ROLLBACK", NULL, NULL, NULL);
	return TAKE_OR(database->error, 0);
}

static sqlite3_stmt *prepare(struct database *database, const char *sql)
{
	sqlite3_stmt *prepared = NULL;

	ARRAY_FOREACH (statement, database->statements) {
		if (statement->sql == sql) {
			sqlite3_reset(statement->prepared);
			return statement->prepared;
		}
	}
	check(database, sqlite3_prepare_v3(database->handle, sql, -1, SQLITE_PREPARE_PERSISTENT,
					   &prepared, NULL));
	if (prepared)
		ARRAY_PUSH(database->statements, (struct database_statement){ sql, prepared });
	return prepared;
}

sqlite3_stmt *database_bind(struct database *database, const char *sql,
			    const struct database_value *values, int count)
{
	sqlite3_stmt *statement = database->error ? NULL : prepare(database, sql);

	for (int i = 1; statement && i < count; i++) {
		const struct database_value *value = &values[i];

		if (value->type == SQLITE_INTEGER)
			check(database, sqlite3_bind_int64(statement, i, value->number));
		else if (value->type == SQLITE_TEXT)
			check(database, sqlite3_bind_text(statement, i, value->data, -1, NULL));
		else
			check(database, sqlite3_bind_blob64(statement, i, value->data ?: "",
							    value->number, NULL));
	}
	return statement;
}

bool database_next(struct database *database, sqlite3_stmt *statement)
{
	if (database->error)
		return false;

	int code = sqlite3_step(statement);

	check(database, code);
	return code == SQLITE_ROW;
}

int64_t database_finish(struct database *database, sqlite3_stmt *statement)
{
	if (!database_next(database, statement))
		return 0;

	int64_t first = sqlite3_column_int64(statement, 0);

	while (database_next(database, statement))
		;
	return first;
}

const char *database_text(sqlite3_stmt *statement, int column)
{
	return (const char *)sqlite3_column_text(statement, column) ?: "";
}

int64_t database_used_bytes(struct database *database)
{
	int64_t pages = database_run(database, "PRAGMA page_count") -
			database_run(database, "PRAGMA freelist_count");

	return pages * database_run(database, "PRAGMA page_size");
}

int database_shrink(struct database *database)
{
	int64_t before = INT64_MAX, left;

	/* In steps, because every page that moves passes through the WAL. */
	while ((left = database_run(database, "PRAGMA freelist_count")) && left < before) {
		database_run(database, "PRAGMA incremental_vacuum(32)");
		before = left;
	}
	/* A reader may be in the way; it is not worth waiting for. */
	sqlite3_busy_timeout(database->handle, 0);
	database_run(database, "PRAGMA wal_checkpoint(TRUNCATE)");
	sqlite3_busy_timeout(database->handle, BUSY_TIMEOUT_MS);
	return database_end(database);
}
