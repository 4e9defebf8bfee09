daemon_sources += files(
  'blocked.c', 'bpf.c', 'events.c', 'ledger.c', 'meter.c', 'meter_code.c', 'metering.c',
  'recording.c', 'sites.c',
)
