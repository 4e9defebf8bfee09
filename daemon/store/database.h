/*
 * A SQLite connection, for one thread at a time. As with a cursor, the first error sticks and later
 * statements do nothing, so a caller runs a whole transaction and checks database_end() once.
 *
 * Errors are -EBADMSG for a damaged file, -ENOSPC for a full disk, or another -errno.
 */
#pragma once

#include <sqlite3.h>

#include "common/util.h"

struct database_statement {
	const char *sql;
	sqlite3_stmt *prepared;
};

struct database {
	sqlite3 *handle;
	int error;
	ARRAY(struct database_statement) statements;
};

/* A parameter. Text and blobs are borrowed for as long as the statement runs. */
struct database_value {
	int type;
	int64_t number;
	const void *data;
};

#define DB_INT(value)                                                                              \
	{                                                                                          \
		SQLITE_INTEGER, (int64_t)(value), NULL                                             \
	}
#define DB_TEXT(text)                                                                              \
	{                                                                                          \
		SQLITE_TEXT, -1, (text)                                                            \
	}
#define DB_BLOB(data, bytes)                                                                       \
	{                                                                                          \
		SQLITE_BLOB, (int64_t)(bytes), (data)                                              \
	}

/* The first item keeps the list from being empty, and makes the others count from 1 as in SQL. */
#define DB_VALUES(...) ((const struct database_value[]){ { 0 }, __VA_ARGS__ })

/*
 * Opens a file for writing in WAL mode, and runs `schema` if it is new. A file of a later version
 * is left untouched, with -EPROTONOSUPPORT.
 */
int database_open(const char *path, int version, const char *schema, struct database **database);
int database_open_reader(const char *path, struct database **database);
void database_close(struct database *database);
DEFINE_CLEANUP(struct database *, database_close)

/* Renames a damaged file, to which no connection may be open, to PATH.damaged-N, and logs it. */
int database_set_aside(const char *path);

/* Whether someone has deleted or replaced the file. */
bool database_moved(struct database *database);

void database_begin(struct database *database);

/* Commits, or rolls back after an error. Returns that error and clears it. */
int database_end(struct database *database);

/*
 * Starts a statement, with a value for each parameter; step through it with database_next().
 * It is prepared once and found again by the address of `sql`, which must be a constant.
 */
#define database_query(database, sql, ...)                                                         \
	database_bind(database, sql, DB_VALUES(__VA_ARGS__), ARRAY_SIZE(DB_VALUES(__VA_ARGS__)))
sqlite3_stmt *database_bind(struct database *database, const char *sql,
			    const struct database_value *values, int count);

/* Whether there is another row. database_end() finishes a statement that was left half read. */
bool database_next(struct database *database, sqlite3_stmt *statement);

/* Runs a statement to its end. Returns the first column of its first row, or 0. */
#define database_run(database, ...) database_finish(database, database_query(database, __VA_ARGS__))
int64_t database_finish(struct database *database, sqlite3_stmt *statement);

/* "" for NULL. */
const char *database_text(sqlite3_stmt *statement, int column);

/* The size of the pages in use. */
int64_t database_used_bytes(struct database *database);

/* Outside a transaction: gives free pages and the WAL's space back to the file system. */
int database_shrink(struct database *database);
