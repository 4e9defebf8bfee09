/* Reads and writes the rows of the names database. */
#include <errno.h>
#include <stdio.h>

#include "daemon/symbols/namedb_private.h"

#define BATCH_BYTES (192 * KIB)
#define ROW_OVERHEAD_BYTES 16

#define COPY_TEXT(field, rows, column)                                                             \
	snprintf(field, sizeof(field), "%s", database_text(rows, column))

static void read_layers(struct database *database, uint64_t key, struct layer *layers)
{
	sqlite3_stmt *rows =
		database_query(database,
			       "SELECT kind, id, richness, stamp, sources, has_dwarf, path"
			       " FROM layers WHERE binary = ? AND kind BETWEEN 0 AND ?",
			       DB_INT(key), DB_INT(LAYER_KINDS - 1));

	while (database_next(database, rows)) {
		struct layer *layer = &layers[(unsigned)sqlite3_column_int(rows, 0) % LAYER_KINDS];

		layer->id = sqlite3_column_int64(rows, 1);
		layer->richness = sqlite3_column_int64(rows, 2);
		layer->stamp = sqlite3_column_int64(rows, 3);
		layer->sources = sqlite3_column_int64(rows, 4);
		layer->has_dwarf = sqlite3_column_int(rows, 5);
		COPY_TEXT(layer->path, rows, 6);
	}
}

void namedb_get(struct namedb *db, uint64_t key, struct entry *entry)
{
	struct database *database = namedb_begin(db);

	*entry = (struct entry){ 0 };
	if (!database)
		return;
	sqlite3_stmt *row =
		database_query(database,
			       "SELECT seen_s, stamp, has_dwarf, link, link_crc, unwind_source,"
			       " unwind_advice, problem FROM binaries WHERE key = ?",
			       DB_INT(key));
	if (database_next(database, row)) {
		entry->seen_s = sqlite3_column_int64(row, 0);
		entry->stamp = sqlite3_column_int64(row, 1);
		entry->has_dwarf = sqlite3_column_int(row, 2);
		COPY_TEXT(entry->link, row, 3);
		entry->link_crc = sqlite3_column_int64(row, 4);
		COPY_TEXT(entry->unwind_source, row, 5);
		COPY_TEXT(entry->unwind_advice, row, 6);
		COPY_TEXT(entry->problem, row, 7);
		read_layers(database, key, entry->layers);
	}
	if (namedb_end(db, false))
		*entry = (struct entry){ 0 };
}

static void ensure_binary(struct database *database, uint64_t key)
{
	database_run(database, "INSERT OR IGNORE INTO binaries (key, seen_s) VALUES (?, ?)",
		     DB_INT(key), DB_INT(time(NULL)));
}

void namedb_put(struct namedb *db, uint64_t key, const struct entry *entry)
{
	struct database *database = namedb_begin(db);

	if (!database)
		return;
	namedb_make_room(db, key, 0, false);
	ensure_binary(database, key);
	database_run(database,
		     "UPDATE binaries SET seen_s = ?, stamp = ?, has_dwarf = ?, link = ?,"
		     " link_crc = ?, unwind_source = ?, unwind_advice = ? WHERE key = ?",
		     DB_INT(entry->seen_s), DB_INT(entry->stamp), DB_INT(entry->has_dwarf),
		     DB_TEXT(entry->link), DB_INT(entry->link_crc), DB_TEXT(entry->unwind_source),
		     DB_TEXT(entry->unwind_advice), DB_INT(key));
	namedb_end(db, true);
}

void namedb_set_problem(struct namedb *db, uint64_t key, const char *problem)
{
	struct database *database = namedb_begin(db);

	if (!database)
		return;
	ensure_binary(database, key);
	database_run(database, "UPDATE binaries SET problem = ? WHERE key = ?", DB_TEXT(problem),
		     DB_INT(key));
	namedb_end(db, true);
}

static int insert_batch(struct namedb_writer *writer, struct database *database)
{
	struct cursor batch = cursor_at(writer->batch.items, writer->batch.count, 0);
	bool is_places = writer->kind == LAYER_KINDS;

	writer->batch.count = 0;
	if (!namedb_make_room(writer->db, writer->key, batch.size,
			      !is_places && writer->kind >= LAYER_DWARF))
		return -EDQUOT;
	writer->db->untidy_bytes += batch.size;
	ensure_binary(database, writer->key);
	if (is_places) {
		database_run(database,
			     "UPDATE binaries SET place_bytes = place_bytes + ? WHERE key = ?",
			     DB_INT(batch.size), DB_INT(writer->key));
	} else if (!writer->layer_id) {
		writer->layer_id = ++writer->db->last_layer_id;
		database_run(database, "INSERT INTO layers (id, binary) VALUES (?, ?)",
			     DB_INT(writer->layer_id), DB_INT(writer->key));
	} else if (!database_run(database, "SELECT 1 FROM layers WHERE id = ?",
				 DB_INT(writer->layer_id))) {
		return -EDQUOT; /* evicted meanwhile */
	}
	while (cursor_left(&batch)) {
		uint64_t address = cursor_u64(&batch), bytes = cursor_uleb(&batch);
		const uint8_t *data = cursor_take(&batch, bytes);

		database_run(database,
			     is_places ? "INSERT OR REPLACE INTO places VALUES (?, ?, ?)"
				       : "INSERT OR REPLACE INTO chunks VALUES (?, ?, ?)",
			     DB_INT(is_places ? writer->key : (uint64_t)writer->layer_id),
			     DB_INT(address), DB_BLOB(data, bytes));
	}
	return 0;
}

int namedb_write(void *context, uint64_t address, const void *data, size_t bytes)
{
	struct namedb_writer *writer = context;
	int64_t quota_bytes = writer->db->quota_bytes;

	writer->bytes += bytes + ROW_OVERHEAD_BYTES;
	if (writer->bytes > (uint64_t)quota_bytes * 2 / 3)
		return -EDQUOT;
	buffer_add(&writer->batch, &address, sizeof(address));
	buffer_add_uleb(&writer->batch, bytes);
	buffer_add(&writer->batch, data, bytes);
	if ((int64_t)writer->batch.count < MIN(BATCH_BYTES, quota_bytes / 8))
		return 0;

	struct database *database = namedb_begin(writer->db);
	if (!database)
		return -EIO;
	int result = insert_batch(writer, database);
	return namedb_end(writer->db, true) ? -EIO : result;
}

static void publish(struct namedb_writer *writer, struct database *database,
		    const struct layer *layer)
{
	database_run(database, "DELETE FROM layers WHERE binary = ? AND kind = ? AND richness <= ?",
		     DB_INT(writer->key), DB_INT(writer->kind), DB_INT(layer->richness));
	database_run(database,
		     "UPDATE OR IGNORE layers SET kind = ?, richness = ?, stamp = ?, sources = ?,"
		     " has_dwarf = ?, path = ?, bytes = ? WHERE id = ?",
		     DB_INT(writer->kind), DB_INT(layer->richness), DB_INT(layer->stamp),
		     DB_INT(layer->sources), DB_INT(layer->has_dwarf), DB_TEXT(layer->path),
		     DB_INT(writer->bytes), DB_INT(writer->layer_id));
	if (writer->kind < LAYER_DWARF)
		database_run(database, "UPDATE binaries SET problem = NULL WHERE key = ?",
			     DB_INT(writer->key));
	/* The new file may know what the last one did not. */
	if (layer->has_dwarf)
		database_run(database, "DELETE FROM places WHERE binary = ? AND data = x''",
			     DB_INT(writer->key));
}

int namedb_finish(struct namedb_writer *writer, const struct layer *layer)
{
	struct database *database = namedb_begin(writer->db);
	int result = -EIO;

	if (database) {
		result = layer || writer->kind == LAYER_KINDS ? insert_batch(writer, database) : 0;
		if (layer && !result)
			publish(writer, database, layer);
		database_run(database, "DELETE FROM layers WHERE id = ? AND kind IS NULL",
			     DB_INT(writer->layer_id));
		if (namedb_end(writer->db, true))
			result = -EIO;
	}
	free(TAKE(writer->batch.items));
	return result;
}

static struct cursor column_bytes(sqlite3_stmt *row, int column)
{
	const void *data = sqlite3_column_blob(row, column);

	return cursor_at(data, sqlite3_column_bytes(row, column), 0);
}

int namedb_read_layer(struct namedb *db, int64_t layer_id,
		      int (*block)(void *context, uint64_t address, const void *data, size_t bytes),
		      void *context)
{
	struct database *database = namedb_begin(db);
	int result = 0;

	if (!database)
		return -EIO;
	sqlite3_stmt *rows = database_query(
		database, "SELECT address, data FROM chunks WHERE layer = ?", DB_INT(layer_id));
	while (!result && database_next(database, rows)) {
		struct cursor data = column_bytes(rows, 1);

		result = block(context, sqlite3_column_int64(rows, 0), data.data, data.size);
	}
	return namedb_end(db, false) ?: result;
}

static sqlite3_stmt *find_place(struct database *database, uint64_t key, uint64_t address)
{
	sqlite3_stmt *row =
		database_query(database, "SELECT data FROM places WHERE binary = ? AND address = ?",
			       DB_INT(key), DB_INT(address));

	return database_next(database, row) ? row : NULL;
}

size_t namedb_drop_placed(struct namedb *db, uint64_t key, uint64_t *addresses, size_t count)
{
	struct database *database = namedb_begin(db);
	size_t left = 0;

	if (!database)
		return 0;
	for (size_t i = 0; i < count; i++) {
		if (!find_place(database, key, addresses[i]))
			addresses[left++] = addresses[i];
	}
	namedb_end(db, false);
	return left;
}

struct layer_reader {
	int64_t id;
	uint64_t next; /* the first address past the loaded chunk */
	struct chunk_reader chunk;
};

static const char *find_name(struct database *database, struct layer_reader *layer,
			     uint64_t address)
{
	if (!layer->id || address > INT64_MAX)
		return NULL;
	if (address >= layer->next) {
		sqlite3_stmt *row =
			database_query(database,
				       "SELECT address, data FROM chunks WHERE layer = ?"
				       " AND address >= ? ORDER BY address LIMIT 1",
				       DB_INT(layer->id), DB_INT(address));

		if (!database_next(database, row)) {
			layer->id = 0;
			return NULL;
		}
		layer->next = (uint64_t)sqlite3_column_int64(row, 0) + 1;
		struct cursor data = column_bytes(row, 1);
		chunk_reader_load(&layer->chunk, data.data, data.size);
	}
	return chunk_reader_find(&layer->chunk, address);
}

size_t namedb_scan(struct namedb *db, const struct namedb_scan *scan, size_t first)
{
	struct database *database = namedb_begin(db);
	struct layer layers[LAYER_KINDS] = { 0 };
	struct layer_reader readers[LAYER_DWARF] = { 0 };
	size_t index = first;

	if (!database)
		return scan->count;
	read_layers(database, scan->key, layers);
	for (int kind = 0; kind < LAYER_DWARF; kind++)
		readers[kind].id = layers[kind].id;
	for (bool more = true; more && index < scan->count; index++) {
		uint64_t address = scan->addresses[index];
		const char *name = NULL;

		for (int kind = 0; kind < LAYER_DWARF && !name; kind++)
			name = find_name(database, &readers[kind], address);
		sqlite3_stmt *row =
			scan->with_places ? find_place(database, scan->key, address) : NULL;

		more = scan->found(scan->context, index, name,
				   row ? column_bytes(row, 0) : (struct cursor){ 0 });
	}
	namedb_end(db, false);
	for (int kind = 0; kind < LAYER_DWARF; kind++)
		chunk_reader_deinit(&readers[kind].chunk);
	return index;
}
