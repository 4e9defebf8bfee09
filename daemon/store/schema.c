#include "daemon/store/schema.h"

/* Any change to this, or to the packed formats, needs a new SCHEMA_VERSION and a migration. */
const char schema_sql[] =
	"CREATE TABLE state (run INTEGER NOT NULL, saved INTEGER NOT NULL,"
	" age_s INTEGER NOT NULL, time_s INTEGER NOT NULL);"
	"INSERT INTO state VALUES (0, 0, 0, 0);"

	"CREATE TABLE epochs (id INTEGER PRIMARY KEY, indexed INTEGER NOT NULL DEFAULT 0);"

	"CREATE TABLE chunks (id INTEGER PRIMARY KEY,"
	" epoch INTEGER NOT NULL REFERENCES epochs ON DELETE CASCADE, data BLOB NOT NULL);"
	"CREATE INDEX chunks_by_epoch ON chunks (epoch);"

	"CREATE TABLE binaries (epoch INTEGER NOT NULL REFERENCES epochs ON DELETE CASCADE,"
	" key INTEGER NOT NULL, build_id TEXT NOT NULL, path TEXT NOT NULL, addresses BLOB,"
	" UNIQUE (epoch, key));"
	"CREATE INDEX binaries_by_key ON binaries (key);"
	"CREATE INDEX binaries_by_build_id ON binaries (build_id);"

	/* The key's columns come first, or SQLite 3.40's quick_check finds NULLs that are not
	   there. */
	"CREATE TABLE mappings (epoch INTEGER NOT NULL REFERENCES epochs ON DELETE CASCADE,"
	" pid INTEGER NOT NULL, start INTEGER NOT NULL, binary INTEGER NOT NULL,"
	" bytes INTEGER NOT NULL, file_offset INTEGER NOT NULL,"
	" PRIMARY KEY (epoch, pid, start, binary)) WITHOUT ROWID;"

	"CREATE TABLE buckets (id INTEGER PRIMARY KEY,"
	" parent INTEGER REFERENCES buckets ON DELETE CASCADE, epoch INTEGER NOT NULL,"
	" event TEXT NOT NULL, unit INTEGER NOT NULL, recording INTEGER NOT NULL,"
	" level INTEGER NOT NULL, first_s INTEGER NOT NULL, last_s INTEGER NOT NULL,"
	" born_s INTEGER NOT NULL, bytes INTEGER NOT NULL, detailed INTEGER NOT NULL,"
	" loose INTEGER NOT NULL DEFAULT 0);"
	"CREATE INDEX buckets_by_parent ON buckets (parent, born_s);"
	"CREATE INDEX buckets_with_detail ON buckets (level, born_s) WHERE detailed;"

	"CREATE TABLE counts (bucket INTEGER PRIMARY KEY REFERENCES buckets ON DELETE CASCADE,"
	" data BLOB NOT NULL);";

int64_t schema_insert_bucket(struct database *database, const struct series *series,
			     const struct bucket *bucket, int64_t born_s, const void *data,
			     size_t bytes)
{
	database_run(database,
		     "INSERT INTO buckets (epoch, event, unit, recording, level, first_s, last_s,"
		     " born_s, bytes, detailed) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		     DB_INT(bucket->epoch), DB_TEXT(series->event), DB_INT(series->unit),
		     DB_INT(series->recording), DB_INT(bucket->level), DB_INT(bucket->first_s),
		     DB_INT(bucket->last_s), DB_INT(born_s), DB_INT(bytes),
		     DB_INT(bucket->level > 0));

	int64_t id = sqlite3_last_insert_rowid(database->handle);

	database_run(database, "INSERT INTO counts VALUES (?, ?)", DB_INT(id),
		     DB_BLOB(data, bytes));
	return id;
}

struct bucket_reader schema_read_bucket(struct database *database, int64_t id,
					const struct bucket *bucket)
{
	sqlite3_stmt *row =
		database_query(database, "SELECT data FROM counts WHERE bucket = ?", DB_INT(id));

	if (!database_next(database, row))
		return bucket_open(bucket, NULL, 0);

	const void *data = sqlite3_column_blob(row, 0);

	return bucket_open(bucket, data, sqlite3_column_bytes(row, 0));
}

void schema_read_dictionary(struct database *database, int64_t epoch, struct dictionary *dictionary)
{
	sqlite3_stmt *row = database_query(
		database, "SELECT data FROM chunks WHERE epoch = ? ORDER BY id", DB_INT(epoch));

	*dictionary = (struct dictionary){ 0 };
	dictionary_init(dictionary);
	while (database_next(database, row)) {
		const void *data = sqlite3_column_blob(row, 0);

		if (dictionary_unpack(dictionary, epoch, data, sqlite3_column_bytes(row, 0)) < 0)
			schema_damaged(database);
	}
}

static int compare_frames(const void *left, const void *right)
{
	const struct stored_frame *a = left, *b = right;

	return COMPARE(a->binary, b->binary) ?: COMPARE(a->address, b->address);
}

void schema_index_epoch(struct database *database, int64_t epoch)
{
	struct dictionary dictionary;

	schema_read_dictionary(database, epoch, &dictionary);
	ARRAY_SORT(dictionary.frames, compare_frames);
	for (size_t i = 0; i < dictionary.frames.count && !database->error;) {
		const struct stored_frame *frames = dictionary.frames.items;
		uint32_t binary = frames[i].binary;
		uint64_t key = dictionary.binaries.items[binary].key, previous = 0;
		blob out = { 0 };

		for (; i < dictionary.frames.count && frames[i].binary == binary; i++) {
			if (frames[i].name)
				continue;
			blob_number(&out, frames[i].address - previous);
			previous = frames[i].address;
		}
		blob_seal(&out, key);
		database_run(database,
			     "UPDATE binaries SET addresses = ? WHERE epoch = ? AND key = ?",
			     DB_BLOB(out.items, out.count), DB_INT(epoch), DB_INT(key));
		free(out.items);
	}
	database_run(database, "UPDATE epochs SET indexed = 1 WHERE id = ?", DB_INT(epoch));
	dictionary_deinit(&dictionary);
}
