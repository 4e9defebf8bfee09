/* A recording of waits or counted events: the meter, its rings, /proc and the ledger together. */
#pragma once

#include "daemon/record/recording.h"

struct metering;

int metering_start(const struct recording_spec *spec, struct metering **metering);
void metering_tick(struct metering *metering);
struct recording_totals metering_finish(struct metering *metering);
