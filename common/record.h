/* The limits of a recording, which the daemon enforces and the client explains. */
#pragma once

#define RECORD_DEFAULT_S 10
#define RECORD_MAX_S 3600
#define RECORD_DEFAULT_HZ 999
#define RECORD_MAX_HZ 20000
