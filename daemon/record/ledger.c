#include "daemon/record/ledger.h"

#include <uthash.h>

/* A skipped wait that is this old is likely to be there still when /proc is read. */
#define LONG_WAIT_NS (20 * NS_PER_MS)

struct account {
	uint64_t task, born_ns, serial;
	pid_t pid, tid;
	int64_t heard_ns;
	struct site *site;			      /* of its last sample */
	bool by_chance;				      /* that sample was picked */
	struct tally sampled, skipped[METER_CLASSES]; /* as far as they have been charged */
	struct tally unplaced[METER_CLASSES];
	struct site *stand_ins[METER_CLASSES];
	uint64_t explained_out_ns, skipped_since_sweep;
	UT_hash_handle hh;
};

/* A thread that was there at the start. */
struct sleeper {
	pid_t pid, tid;
	struct site *site; /* NULL once its first wait is charged */
	int64_t read_ns, cpu_ns;
	bool was_runnable;
	UT_hash_handle hh;
};

static struct account *account_find(const struct ledger *ledger, uint64_t task)
{
	struct account *account;

	HASH_FIND(hh, ledger->accounts, &task, sizeof(task), account);
	return account;
}

static struct sleeper *sleeper_find(const struct ledger *ledger, pid_t tid)
{
	struct sleeper *sleeper;

	HASH_FIND(hh, ledger->sleepers, &tid, sizeof(tid), sleeper);
	return sleeper;
}

static struct sleeper *sleeper_add(struct ledger *ledger, pid_t pid, pid_t tid)
{
	struct sleeper *sleeper = NEW(struct sleeper);

	*sleeper = (struct sleeper){ pid, tid };
	HASH_ADD(hh, ledger->sleepers, tid, sizeof(tid), sleeper);
	return sleeper;
}

static void tally_add(struct tally *total, struct tally more)
{
	total->count += more.count;
	total->sleeping_ns += more.sleeping_ns;
	total->runnable_ns += more.runnable_ns;
}

/* What is new in a reading, which may be older than the last or caught while it was written. */
static struct tally tally_advance(struct tally *seen, struct tally now)
{
	struct tally growth = { 0 };

	if (now.count <= seen->count)
		return growth;
	growth = (struct tally){ now.count - seen->count,
				 MAX((int64_t)(now.sleeping_ns - seen->sleeping_ns), 0),
				 MAX((int64_t)(now.runnable_ns - seen->runnable_ns), 0) };
	tally_add(seen, growth);
	return growth;
}

static void site_replace(struct site **slot, struct site *site)
{
	site_get(site);
	site_put(*slot);
	*slot = site;
}

static void account_place(struct account *account, bool is_last)
{
	for (int class = 0; class < METER_CLASSES; class ++) {
		struct site *stand_in = account->stand_ins[class];

		if (account->unplaced[class].count && (stand_in || is_last))
			site_charge(stand_in ? stand_in : account->site,
				    TAKE_OR(account->unplaced[class], (struct tally){ 0 }),
				    !stand_in);
	}
}

static void account_apply(struct ledger *ledger, struct account *account,
			  const struct meter_thread *reading)
{
	struct tally own = tally_advance(&account->sampled, reading->sampled);

	if (own.count && account->site) {
		site_charge(account->site, own, false);
		if (account->by_chance && reading->sampled_class < METER_CLASSES)
			site_replace(&account->stand_ins[reading->sampled_class], account->site);
	}
	for (int class = 0; class < METER_CLASSES; class ++) {
		struct tally more =
			tally_advance(&account->skipped[class], reading->skipped[class]);

		tally_add(&account->unplaced[class], more);
		ledger->thinned += more.count;
		account->skipped_since_sweep += more.count;
	}
	account_place(account, false);
}

static void account_close(struct ledger *ledger, struct account *account)
{
	account_place(account, true);
	for (int class = 0; class < METER_CLASSES; class ++)
		site_put(account->stand_ins[class]);
	site_put(account->site);
	HASH_DELETE(hh, ledger->accounts, account);
	free(account);
}

static struct tally wait_between(int64_t out_ns, int64_t woke_ns, int64_t in_ns)
{
	in_ns = MAX(in_ns, out_ns);
	woke_ns = CLAMP(woke_ns, out_ns, in_ns);
	return (struct tally){ 1, woke_ns - out_ns, in_ns - woke_ns };
}

static void charge_first_wait(struct ledger *ledger, const struct account *account,
			      const struct meter_thread *reading)
{
	struct sleeper *sleeper = sleeper_find(ledger, account->tid);
	bool woke_unseen = !reading->first_woke_ns && sleeper && !sleeper->was_runnable &&
			   sleeper->read_ns < (int64_t)reading->first_in_ns;
	struct tally wait = wait_between(
		ledger->start_ns, woke_unseen ? reading->first_in_ns : reading->first_woke_ns,
		reading->first_in_ns);

	if (!sleeper && ledger->is_enlisting) {
		sleeper_add(ledger, account->pid, account->tid);
		site_charge(account->site, wait, true);
	} else if (sleeper && sleeper->site) {
		/* A stack that was read after it had run is that of another wait. */
		site_charge(sleeper->site, wait, sleeper->read_ns > (int64_t)reading->first_in_ns);
		site_put(TAKE(sleeper->site));
	}
}

struct site *ledger_sample(struct ledger *ledger, const struct meter_thread *reading, pid_t pid,
			   pid_t tid)
{
	struct account *account = account_find(ledger, reading->task);

	if (account && account->born_ns != reading->born_ns)
		account_close(ledger, TAKE(account));
	if (!account) {
		account = NEW(struct account);
		*account = (struct account){ reading->task, reading->born_ns };
		HASH_ADD(hh, ledger->accounts, task, sizeof(account->task), account);
	}
	account->pid = pid;
	account->tid = tid;
	account->heard_ns = clock_ns(CLOCK_MONOTONIC);
	account_apply(ledger, account, reading);

	/* The reading of an exit is no sample, but may be the first to say whose account it is. */
	bool is_first = !account->site, is_sample = reading->serial > account->serial;
	if (!is_first && !is_sample)
		return NULL;
	site_put(account->site);
	account->site = site_new(ledger->sites);
	account->serial = reading->serial;
	account->by_chance = reading->level;
	ledger->samples += is_sample;
	if (is_first && ledger->counts_waits)
		charge_first_wait(ledger, account, reading);
	if (is_sample && !ledger->counts_waits) {
		site_charge(account->site, (struct tally){ 1 }, false);
		site_replace(&account->stand_ins[0], account->site);
	}
	return account->site;
}

/* The account that the reading is news to, or NULL. */
static struct account *account_of(struct ledger *ledger, const struct meter_thread *reading)
{
	struct account *account = account_find(ledger, reading->task);

	return account && account->born_ns == reading->born_ns && account->serial == reading->serial
		       ? account
		       : NULL;
}

bool ledger_reading(struct ledger *ledger, const struct meter_thread *reading, int64_t read_ns,
		    struct open_wait *wait)
{
	struct account *account = account_find(ledger, reading->task);

	if (account && account->born_ns == reading->born_ns)
		account->heard_ns = MAX(account->heard_ns, read_ns);
	if (!(account = account_of(ledger, reading)))
		return false;
	account_apply(ledger, account, reading);
	if (!reading->out_ns || reading->is_sampled || !reading->is_sleep || reading->woke_ns ||
	    account->explained_out_ns == reading->out_ns ||
	    read_ns - (int64_t)reading->out_ns < LONG_WAIT_NS)
		return false;
	*wait = (struct open_wait){ reading->task, reading->out_ns, account->pid, account->tid };
	return true;
}

void ledger_sweep(struct ledger *ledger, int64_t read_ns)
{
	struct account *account, *next;

	ledger->busiest = 0;
	HASH_ITER (hh, ledger->accounts, account, next) {
		uint64_t skipped = TAKE_OR(account->skipped_since_sweep, 0);

		ledger->busiest = MAX(ledger->busiest, skipped);
		if (account->heard_ns < read_ns)
			account_close(ledger, account);
	}
}

static int length_class(int64_t length_ns)
{
	int class = 0;

	while (class < METER_LENGTHS - 1 && length_ns >= METER_LENGTH_BOUND_NS(class))
		class ++;
	return class;
}

struct site *ledger_explain(struct ledger *ledger, const struct open_wait *wait,
			    const struct blocked *blocked)
{
	struct account *account = account_find(ledger, wait->task);

	if (!account || account->tid != wait->tid)
		return NULL;
	account->explained_out_ns = wait->out_ns;
	if (!blocked->kernel_names && !blocked->pc)
		return NULL;

	/* The wait will end in one of these classes. */
	struct site *site = site_new(ledger->sites);
	for (int class = length_class(blocked->read_ns - wait->out_ns); class < METER_LENGTHS;
	     class ++)
		site_replace(&account->stand_ins[class], site);
	site_put(site);
	return site;
}

struct site *ledger_enlist(struct ledger *ledger, const struct blocked *blocked)
{
	if (sleeper_find(ledger, blocked->tid))
		return NULL;
	struct sleeper *sleeper = sleeper_add(ledger, blocked->pid, blocked->tid);

	sleeper->read_ns = blocked->read_ns;
	sleeper->cpu_ns = blocked->cpu_ns;
	sleeper->was_runnable = blocked->is_runnable;
	return sleeper->site = site_new(ledger->sites);
}

struct open_wait *ledger_silent(const struct ledger *ledger, size_t *count)
{
	struct open_wait *waits = xcalloc(HASH_COUNT(ledger->sleepers) + 1, sizeof(*waits));

	*count = 0;
	for (const struct sleeper *sleeper = ledger->sleepers; sleeper; sleeper = sleeper->hh.next)
		if (sleeper->site)
			waits[(*count)++] = (struct open_wait){ .pid = sleeper->pid, sleeper->tid };
	return waits;
}

void ledger_end_wait(struct ledger *ledger, const struct meter_thread *reading, int64_t end_ns)
{
	struct account *account = account_of(ledger, reading);

	if (!account || !reading->out_ns || reading->exited)
		return;
	bool was_preempted = !reading->is_sleep;
	int64_t woke_ns = was_preempted ? 0 : reading->woke_ns ? (int64_t)reading->woke_ns : end_ns;
	struct tally wait = wait_between(reading->out_ns, woke_ns, end_ns);

	if (reading->is_sampled)
		site_charge(account->site, wait, false);
	else
		tally_add(&account->unplaced[length_class(end_ns - reading->out_ns) +
					     (was_preempted ? METER_LENGTHS : 0)],
			  wait);
}

void ledger_end_silent(struct ledger *ledger, const struct blocked *blocked, int64_t end_ns)
{
	struct sleeper *sleeper = sleeper_find(ledger, blocked->tid);

	if (!sleeper || !sleeper->site)
		return;
	/* If it has run at all, it has done so from then on without a break. */
	int64_t in_ns = end_ns - (blocked->cpu_ns - sleeper->cpu_ns);
	if (!sleeper->was_runnable)
		site_charge(sleeper->site, wait_between(ledger->start_ns, in_ns, in_ns), false);
	else if (in_ns == end_ns && end_ns - sleeper->read_ns > LONG_WAIT_NS)
		site_charge(sleeper->site, wait_between(ledger->start_ns, 0, in_ns), false);
}

void ledger_close(struct ledger *ledger)
{
	ledger_sweep(ledger, INT64_MAX);
	for (struct sleeper *sleeper; (sleeper = ledger->sleepers);) {
		HASH_DELETE(hh, ledger->sleepers, sleeper);
		site_put(sleeper->site);
		free(sleeper);
	}
}
